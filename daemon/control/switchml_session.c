/* SPDX-License-Identifier: Apache-2.0 */
/* No call is ever repeated: the controller counts each Barrier that reaches it. */
#include "control/switchml_session.h"

#include "control/resolve.h"
#include "control/switchml_grpc.h"
#include "core/switchml_wire.h"
#include "core/util.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>

#define STEPS 4

enum method { METHOD_BROADCAST, METHOD_BARRIER, METHOD_UDP_SESSION };

static const char *const methods[] = {RPC_BROADCAST, RPC_BARRIER, RPC_UDP_SESSION};

/* Rank 0's UdpSession resets the switch, so the others register after it. */
static const enum method root_calls[STEPS] = {METHOD_BROADCAST, METHOD_UDP_SESSION, METHOD_BARRIER,
					      METHOD_BARRIER};
static const enum method other_calls[STEPS] = {METHOD_BROADCAST, METHOD_BARRIER, METHOD_UDP_SESSION,
					       METHOD_BARRIER};

struct switchml_session {
	struct switchml_session_request request;
	struct event_base *base;
	struct event *timer;
	struct resolution *resolution;
	struct grpc *grpc;
	uint32_t step;
	struct switchml_address switch_address; /* zero if refused */
	switchml_session_done *done;
	void *context;
	char controller[];
};

void
switchml_session_cancel(struct switchml_session *session)
{
	if (session->timer != NULL)
		event_free(session->timer);
	if (session->resolution != NULL)
		resolve_cancel(session->resolution);
	if (session->grpc != NULL)
		grpc_close(session->grpc);
	free(session);
}

static void
finish(struct switchml_session *session, const struct error *error)
{
	struct switchml_address address = session->switch_address;
	switchml_session_done *done = session->done;
	void *context = session->context;

	switchml_session_cancel(session);
	done(context, error == NULL ? &address : NULL, error);
}

static enum method
current_method(const struct switchml_session *session)
{
	return (session->request.rank == 0 ? root_calls : other_calls)[session->step];
}

static const char *
current_method_name(const struct switchml_session *session)
{
	return strrchr(methods[current_method(session)], '/') + 1;
}

static void
make_call(struct switchml_session *session)
{
	const struct switchml_session_request *request = &session->request;
	struct rpc_message message = {0};

	switch (current_method(session)) {
	case METHOD_BROADCAST:
		message.fields[BROADCAST_VALUE] = request->rank == 0 ? request->session_id : 0;
		message.fields[BROADCAST_RANK] = request->rank;
		message.fields[BROADCAST_WORKERS] = request->workers;
		break;
	case METHOD_BARRIER:
		message.fields[BARRIER_WORKERS] = request->workers;
		break;
	case METHOD_UDP_SESSION:
		message.fields[SESSION_ID] = request->session_id;
		message.fields[SESSION_RANK] = request->rank;
		message.fields[SESSION_WORKERS] = request->workers;
		message.fields[SESSION_MAC] = rpc_from_mac(request->address.mac);
		message.fields[SESSION_IP] = request->address.ip;
		message.fields[SESSION_SIZE] = switchml_size_code(request->packet_elements);
		break;
	}
	grpc_call(session->grpc, methods[current_method(session)], &message);
}

static void
conclude(struct switchml_session *session)
{
	const uint8_t *mac = session->request.address.mac;
	struct error error;

	if (session->switch_address.ip != 0 && rpc_from_mac(session->switch_address.mac) != 0) {
		finish(session, NULL);
		return;
	}
	error_set(&error, -ECONNREFUSED,
		  "The SwitchML controller at %s refused this host; list its MAC address, "
		  "%02x:%02x:%02x:%02x:%02x:%02x, in the controller's ports.yaml.",
		  session->controller, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]);
	finish(session, &error);
}

static void
on_response(void *context, struct grpc *grpc, const struct grpc_event *event)
{
	struct switchml_session *session = context;
	const uint64_t *fields = event->message.fields;
	struct error error;

	if (event->failure != NULL) {
		error_set(&error, -EPROTO,
			  "The SwitchML controller at %s failed %s (%s); see its log, or check "
			  "switchml.controller.",
			  session->controller, current_method_name(session), event->failure);
		finish(session, &error);
		return;
	}
	if (current_method(session) == METHOD_BROADCAST)
		session->request.session_id = fields[BROADCAST_VALUE];
	/* A refused host still makes the remaining calls, or the others would stay in a Barrier. */
	if (current_method(session) == METHOD_UDP_SESSION) {
		rpc_to_mac(fields[SESSION_SWITCH_MAC], session->switch_address.mac);
		session->switch_address.ip = (uint32_t)fields[SESSION_SWITCH_IP];
	}
	if (++session->step < STEPS)
		make_call(session);
	else
		conclude(session);
}

static void
on_broken(void *context, struct grpc *grpc, const char *reason)
{
	struct switchml_session *session = context;
	struct error error;

	error_set(&error, -EHOSTUNREACH,
		  "Cannot use the SwitchML controller at %s (%s); start it, or check "
		  "switchml.controller.",
		  session->controller, reason);
	finish(session, &error);
}

static void
on_resolved(void *context, const struct sockaddr_in *address, const struct error *failure)
{
	static const struct grpc_handlers handlers = {on_response, on_broken};
	struct switchml_session *session = context;
	struct error error;

	session->resolution = NULL;
	if (failure != NULL) {
		error_set(&error, failure->code, "%s Check switchml.controller.", failure->text);
		finish(session, &error);
		return;
	}
	session->grpc = grpc_connect(session->base, address, &handlers, session);
	if (session->grpc == NULL)
		on_broken(session, NULL, strerror(errno));
	else
		make_call(session);
}

static void
on_timeout(evutil_socket_t fd, short events, void *argument)
{
	struct switchml_session *session = argument;
	struct error error;

	error_set(&error, -ETIMEDOUT,
		  "The SwitchML controller at %s did not answer %s within %u ms; check that all %u "
		  "workers reach it, and run its reset_workers command before the next try.",
		  session->controller, current_method_name(session), session->request.timeout_ms,
		  session->request.workers);
	finish(session, &error);
}

struct switchml_session *
switchml_session_start(struct event_base *base, const struct switchml_session_request *request,
		       switchml_session_done *done, void *context)
{
	const struct timeval timeout = {request->timeout_ms / 1000,
					request->timeout_ms % 1000 * 1000L};
	size_t name_bytes = strlen(request->controller) + 1;
	struct switchml_session *session = calloc(1, sizeof(*session) + name_bytes);

	if (session == NULL)
		return NULL;
	session->request = *request;
	session->request.controller = memcpy(session->controller, request->controller, name_bytes);
	session->base = base;
	session->done = done;
	session->context = context;
	session->timer = evtimer_new(base, on_timeout, session);
	session->resolution = resolve_start(base, session->controller, SWITCHML_CONTROLLER_PORT,
					    on_resolved, session);
	if (session->timer == NULL || session->resolution == NULL ||
	    evtimer_add(session->timer, &timeout) != 0) {
		switchml_session_cancel(session);
		return NULL;
	}
	return session;
}
