/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Like the original, it has one anonymous barrier, in which callers that have gone stay counted,
 * and matches broadcasts by their order alone.
 */
#include "tools/switchml/controller.h"

#include "tools/switchml/grpc_server.h"
#include "util/util.h"

#include <event2/listener.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

struct broadcast {
	TAILQ_ENTRY(broadcast) link;
	uint32_t joined; /* a bit for each rank */
	bool has_value;
	uint64_t value;
};

struct waiter {
	LIST_ENTRY(waiter) link;
	int32_t call;
	const struct broadcast *broadcast; /* NULL: in the barrier */
};

struct client {
	LIST_ENTRY(client) link;
	struct controller *controller;
	struct grpc_server *grpc;
	LIST_HEAD(, waiter) waiters;
};

struct controller {
	struct evconnlistener *listener;
	struct switch_model *model;
	enum controller_mood mood;
	LIST_HEAD(, client) clients;
	TAILQ_HEAD(, broadcast) broadcasts;
	uint64_t in_barrier;
	controller_observer *observer;
	void *observer_context;
};

static void *
allocate(size_t bytes)
{
	void *memory = calloc(1, bytes);

	if (memory == NULL)
		abort();
	return memory;
}

static void
wait_for(struct client *client, int32_t call, const struct broadcast *broadcast)
{
	struct waiter *waiter = allocate(sizeof(*waiter));

	waiter->call = call;
	waiter->broadcast = broadcast;
	LIST_INSERT_HEAD(&client->waiters, waiter, link);
}

static void
release(struct controller *controller, const struct broadcast *broadcast)
{
	struct rpc_message response = {0};
	struct client *client;
	struct waiter *waiter, *next;

	if (broadcast != NULL)
		response.fields[BROADCAST_VALUE] = broadcast->value;
	LIST_FOREACH (client, &controller->clients, link) {
		LIST_FOREACH_SAFE (waiter, &client->waiters, link, next) {
			if (waiter->broadcast != broadcast)
				continue;
			grpc_answer(client->grpc, waiter->call, &response);
			LIST_REMOVE(waiter, link);
			free(waiter);
		}
	}
}

static void
serve_barrier(struct client *client, int32_t call, const uint64_t *fields)
{
	struct controller *controller = client->controller;

	wait_for(client, call, NULL);
	if (++controller->in_barrier >= fields[BARRIER_WORKERS]) {
		controller->in_barrier = 0;
		release(controller, NULL);
	}
}

static void
serve_broadcast(struct client *client, int32_t call, const uint64_t *fields)
{
	struct controller *controller = client->controller;
	uint64_t rank = fields[BROADCAST_RANK];
	uint64_t workers = fields[BROADCAST_WORKERS];
	struct broadcast *broadcast;

	if (workers > SWITCHML_MAX_WORKERS || rank >= workers ||
	    fields[BROADCAST_ROOT] >= workers) {
		grpc_refuse(client->grpc, call, GRPC_INVALID_ARGUMENT);
		return;
	}
	TAILQ_FOREACH (broadcast, &controller->broadcasts, link)
		if (!(broadcast->joined >> rank & 1))
			break;
	if (broadcast == NULL) {
		broadcast = allocate(sizeof(*broadcast));
		TAILQ_INSERT_TAIL(&controller->broadcasts, broadcast, link);
	}
	broadcast->joined |= UINT32_C(1) << rank;
	if (rank == fields[BROADCAST_ROOT]) {
		broadcast->has_value = true;
		broadcast->value = fields[BROADCAST_VALUE];
	}
	wait_for(client, call, broadcast);
	if (!broadcast->has_value)
		return;
	release(controller, broadcast);
	if ((uint64_t)__builtin_popcount(broadcast->joined) >= workers) {
		TAILQ_REMOVE(&controller->broadcasts, broadcast, link);
		free(broadcast);
	}
}

static void
serve_udp_session(struct client *client, int32_t call, const uint64_t *fields)
{
	struct controller *controller = client->controller;
	const struct switchml_address *own = switch_model_address(controller->model);
	struct switchml_address worker = {.ip = (uint32_t)fields[SESSION_IP]};
	struct rpc_message response = {0}; /* a refusal */

	if (controller->mood != CONTROLLER_REFUSES && fields[SESSION_RANK] < SWITCHML_MAX_WORKERS &&
	    fields[SESSION_WORKERS] <= SWITCHML_MAX_WORKERS) {
		rpc_to_mac(fields[SESSION_MAC], worker.mac);
		switch_model_add_worker(controller->model, fields[SESSION_RANK],
					fields[SESSION_WORKERS], &worker);
		response.fields[SESSION_ID] = fields[SESSION_ID];
		response.fields[SESSION_SWITCH_MAC] = rpc_from_mac(own->mac);
		response.fields[SESSION_SWITCH_IP] = own->ip;
	}
	grpc_answer(client->grpc, call, &response);
}

static void
on_request(void *context, int32_t call, const char *method, const struct rpc_message *request)
{
	struct client *client = context;
	const struct controller *controller = client->controller;

	if (controller->observer != NULL && request != NULL)
		controller->observer(controller->observer_context, method, request);
	if (controller->mood == CONTROLLER_MUTE)
		return;
	if (request == NULL)
		grpc_refuse(client->grpc, call, GRPC_INVALID_ARGUMENT);
	else if (strcmp(method, RPC_BARRIER) == 0)
		serve_barrier(client, call, request->fields);
	else if (strcmp(method, RPC_BROADCAST) == 0)
		serve_broadcast(client, call, request->fields);
	else if (strcmp(method, RPC_UDP_SESSION) == 0)
		serve_udp_session(client, call, request->fields);
	else
		grpc_refuse(client->grpc, call, GRPC_UNIMPLEMENTED);
}

static void
drop_client(void *context)
{
	struct client *client = context;
	struct waiter *waiter, *next;

	LIST_FOREACH_SAFE (waiter, &client->waiters, link, next)
		free(waiter);
	grpc_server_close(client->grpc);
	LIST_REMOVE(client, link);
	free(client);
}

static void
on_connection(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer,
	      int peer_bytes, void *argument)
{
	static const struct grpc_service service = {on_request, drop_client};
	struct controller *controller = argument;
	struct client *client = allocate(sizeof(*client));

	client->controller = controller;
	client->grpc = grpc_accept(evconnlistener_get_base(listener), fd, &service, client);
	LIST_INSERT_HEAD(&controller->clients, client, link);
}

struct controller *
controller_create(struct event_base *base, struct sockaddr_in *address, struct switch_model *model,
		  enum controller_mood mood)
{
	struct controller *controller = allocate(sizeof(*controller));
	socklen_t address_bytes = sizeof(*address);

	controller->model = model;
	controller->mood = mood;
	TAILQ_INIT(&controller->broadcasts);
	controller->listener = evconnlistener_new_bind(
		base, on_connection, controller, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_REUSEABLE, -1,
		(struct sockaddr *)address, sizeof(*address));
	if (controller->listener == NULL) {
		free(controller);
		return NULL;
	}
	getsockname(evconnlistener_get_fd(controller->listener), (struct sockaddr *)address,
		    &address_bytes);
	return controller;
}

void
controller_destroy(struct controller *controller)
{
	struct broadcast *next_broadcast;
	struct client *client, *next;

	LIST_FOREACH_SAFE (client, &controller->clients, link, next)
		drop_client(client);
	for (struct broadcast *broadcast = TAILQ_FIRST(&controller->broadcasts); broadcast != NULL;
	     broadcast = next_broadcast) {
		next_broadcast = TAILQ_NEXT(broadcast, link);
		free(broadcast);
	}
	evconnlistener_free(controller->listener);
	free(controller);
}

void
controller_observe(struct controller *controller, controller_observer *observer, void *context)
{
	controller->observer = observer;
	controller->observer_context = context;
}
