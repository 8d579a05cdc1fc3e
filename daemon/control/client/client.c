/* SPDX-License-Identifier: Apache-2.0 */
#include "control/client/client.h"

#include <stdio.h>

void
client_add(struct clients *clients, struct client *client)
{
	client->clients = clients;
	client->references = 1;
	LIST_INSERT_HEAD(&clients->all, client, entry);
}

void
client_request(struct client *client, const struct ipc_request *request, uint64_t now_ns)
{
	const struct client_events *events = &client->clients->events;
	struct error error;

	client->clients->self->now_ns = now_ns;
	if (events->request(events->context, client, request, &error) != 0) {
		client_answer(client, request->id, &error);
	}
}

void
client_close(struct client *client, const char *how, uint64_t now_ns)
{
	struct clients *clients = client->clients;

	if (client->closed) {
		return;
	}
	clients->self->now_ns = now_ns;
	client->closed = true;
	clients->io->close(client);
	clients->events.closed(clients->events.context, client, how);
	client_put(client);
}

void
client_put(struct client *client)
{
	if (--client->references == 0) {
		LIST_REMOVE(client, entry);
		client->clients->io->free(client);
	}
}

void
client_answer(struct client *client, uint32_t id, const struct error *error)
{
	struct ipc_reply reply;

	ipc_reply_init(&reply, id);
	if (error != NULL) {
		reply.error = error->code;
		snprintf(reply.error_text, sizeof(reply.error_text), "%s", error->text);
	}
	client->clients->io->reply(client, &reply, NULL, 0);
}

struct user_usage
client_user_usage(const struct client *client)
{
	struct user_usage usage = {0};
	const struct client *other;

	LIST_FOREACH (other, &client->clients->all, entry) {
		if (other->uid == client->uid) {
			usage.connections++;
			usage.groups += other->member_count;
			usage.heap_bytes += other->heap.charged_bytes;
		}
	}
	return usage;
}
