/* SPDX-License-Identifier: Apache-2.0 */
#include "controller.h"

#include "switchml/session.h"
#include "util/alloc.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>

struct switchml_session {
	switchml_session_done *done;
	void *context;
	LIST_ENTRY(switchml_session) entry;
};

static LIST_HEAD(, switchml_session) g_sessions;

struct switchml_session *
switchml_session_start(struct event_base *base, const struct switchml_session_request *request,
		       switchml_session_done *done, void *context)
{
	struct switchml_session *session = must_alloc(1, sizeof(*session));

	*session = (struct switchml_session){done, .context = context};
	LIST_INSERT_HEAD(&g_sessions, session, entry);
	return session;
}

void
switchml_session_cancel(struct switchml_session *session)
{
	LIST_REMOVE(session, entry);
	free(session);
}

void
controller_refuse_one(void)
{
	static const struct error refusal = {-ECONNREFUSED, "The controller refuses."};
	struct switchml_session *session = LIST_FIRST(&g_sessions);

	if (session != NULL) {
		struct switchml_session ended = *session;

		switchml_session_cancel(session);
		ended.done(ended.context, NULL, &refusal);
	}
}
