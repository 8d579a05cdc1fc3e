/* SPDX-License-Identifier: Apache-2.0 */
/* No call is ever repeated: the controller counts each Barrier that reaches it. */
#include "switchml/session.h"

#include "control/peer/resolve.h"
#include "switchml/grpc.h"
#include "switchml/wire.h"
#include "util/alloc.h"
#include "util/text.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>

enum method { METHOD_BROADCAST, METHOD_BARRIER, METHOD_UDP_SESSION, METHOD_NONE };

static const char *const methods[] = {RPC_BROADCAST, RPC_BARRIER, RPC_UDP_SESSION};

/* Rank 0's UdpSession resets the switch, so the others register after it. */
static const enum method root_calls[] = {METHOD_BROADCAST, METHOD_UDP_SESSION, METHOD_BARRIER,
					 METHOD_BARRIER, METHOD_NONE};
static const enum method other_calls[] = {METHOD_BROADCAST, METHOD_BARRIER, METHOD_UDP_SESSION,
					  METHOD_BARRIER, METHOD_NONE};

struct switchml_session {
	struct switchml_session_request request;
	struct event_base *base;
	struct event *timer;
	struct resolution *resolution;
	struct grpc *grpc;
	const enum method *call;		/* the current one, in root_calls or other_calls */
	struct switchml_address switch_address; /* zero if refused */
	struct error error;
	switchml_session_done *done;
	void *context;
};

void
switchml_session_cancel(struct switchml_session *session)
{
	event_free(session->timer);
	if (session->resolution != NULL)
		resolve_cancel(session->resolution);
	if (session->grpc != NULL)
		grpc_close(session->grpc);
	free(session);
}

/* Frees the session, and reports session->error or the switch's address. */
static void
finish(struct switchml_session *session, int status)
{
	const struct switchml_session ended = *session;

	switchml_session_cancel(session);
	ended.done(ended.context, status == 0 ? &ended.switch_address : NULL,
		   status == 0 ? NULL : &ended.error);
}

#define FAIL(session, ...) finish(session, error_set(&(session)->error, __VA_ARGS__))

static void
make_call(struct switchml_session *session)
{
	const struct switchml_session_request *request = &session->request;
	const struct rpc_message messages[] = {
		[METHOD_BROADCAST].fields = {[BROADCAST_VALUE] =
						     request->rank == 0 ? request->session_id : 0,
					     [BROADCAST_RANK] = request->rank,
					     [BROADCAST_WORKERS] = request->workers},
		[METHOD_BARRIER].fields = {[BARRIER_WORKERS] = request->workers},
		[METHOD_UDP_SESSION].fields = {[SESSION_ID] = request->session_id,
					       [SESSION_RANK] = request->rank,
					       [SESSION_WORKERS] = request->workers,
					       [SESSION_MAC] = rpc_from_mac(request->address.mac),
					       [SESSION_IP] = request->address.ip,
					       [SESSION_SIZE] = switchml_size_code(
						       request->packet_elements)},
	};

	grpc_call(session->grpc, methods[*session->call], &messages[*session->call]);
}

static void
on_response(void *context, const struct rpc_message *response, const char *failure)
{
	struct switchml_session *session = context;
	const uint8_t *mac = session->request.address.mac;
	const uint64_t *fields = response->fields;

	if (failure != NULL) {
		FAIL(session, -EPROTO,
		     "The SwitchML controller at %s failed %s (%s); see its log, or check "
		     "switchml.controller.",
		     session->request.controller, strrchr(methods[*session->call], '/') + 1,
		     failure);
		return;
	}
	if (*session->call == METHOD_BROADCAST)
		session->request.session_id = fields[BROADCAST_VALUE];
	/* A refused host still makes the remaining calls, or the others would stay in a Barrier. */
	if (*session->call == METHOD_UDP_SESSION) {
		rpc_to_mac(fields[SESSION_SWITCH_MAC], session->switch_address.mac);
		session->switch_address.ip = (uint32_t)fields[SESSION_SWITCH_IP];
	}
	if (*++session->call != METHOD_NONE)
		make_call(session);
	else if (session->switch_address.ip != 0 && rpc_from_mac(session->switch_address.mac) != 0)
		finish(session, 0);
	else
		FAIL(session, -ECONNREFUSED,
		     "The SwitchML controller at %s refused this host; list its MAC address, "
		     "%s, in the controller's ports.yaml.",
		     session->request.controller, text_of_mac(mac, (char[MAC_TEXT_BYTES]){0}));
}

static void
on_broken(void *context, const char *reason)
{
	struct switchml_session *session = context;

	FAIL(session, -EHOSTUNREACH,
	     "Cannot use the SwitchML controller at %s (%s); start it, or check "
	     "switchml.controller.",
	     session->request.controller, reason);
}

static void
on_resolved(void *context, const union socket_address *address, const struct error *failure)
{
	static const struct grpc_handlers handlers = {on_response, on_broken};
	struct switchml_session *session = context;

	session->resolution = NULL;
	if (failure != NULL) {
		FAIL(session, failure->code, "%s Check switchml.controller.", failure->text);
		return;
	}
	if (address->any.sa_family != AF_INET) {
		FAIL(session, -EHOSTUNREACH, "%s has no IPv4 address. Check switchml.controller.",
		     session->request.controller);
		return;
	}
	session->grpc = grpc_connect(session->base, &address->in, &handlers, session);
	if (session->grpc == NULL)
		on_broken(session, strerror(errno));
	else
		make_call(session);
}

static void
on_timeout(evutil_socket_t fd, short events, void *argument)
{
	struct switchml_session *session = argument;

	FAIL(session, -ETIMEDOUT,
	     "The SwitchML controller at %s did not answer %s within %u ms; check that all %u "
	     "workers reach it, and run its reset_workers command before the next try.",
	     session->request.controller, strrchr(methods[*session->call], '/') + 1,
	     session->request.timeout_ms, session->request.workers);
}

struct switchml_session *
switchml_session_start(struct event_base *base, const struct switchml_session_request *request,
		       switchml_session_done *done, void *context)
{
	const struct timeval timeout = {request->timeout_ms / 1000,
					request->timeout_ms % 1000 * 1000L};
	struct switchml_session *session = must_alloc(1, sizeof(*session));

	session->request = *request;
	session->call = request->rank == 0 ? root_calls : other_calls;
	session->base = base;
	session->done = done;
	session->context = context;
	session->timer = must_have(evtimer_new(base, on_timeout, session));
	session->resolution = resolve_start(base, request->controller, SWITCHML_CONTROLLER_PORT,
					    on_resolved, session);
	if (session->resolution == NULL || evtimer_add(session->timer, &timeout) != 0) {
		switchml_session_cancel(session);
		return NULL;
	}
	return session;
}
