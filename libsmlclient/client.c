/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/client.h"

#include "libsmlclient/group.h"

#include <stdlib.h>

/* Held across fork(), so that a child knows of every socket that it has to close. */
static pthread_mutex_t g_clients_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, sml_client) g_clients;

static void
lock_clients(void)
{
	pthread_mutex_lock(&g_clients_lock);
}

static void
unlock_clients(void)
{
	pthread_mutex_unlock(&g_clients_lock);
}

static void
close_descriptors(struct sml_client *client)
{
	close(client->connection.fd);
	if (client->doorbell_fd >= 0) {
		close(client->doorbell_fd);
	}
}

/* A child that kept the socket open would hide its parent's death from the daemon. */
static void
disown_clients(void)
{
	struct sml_client *client;

	LIST_FOREACH (client, &g_clients, entry) {
		if (!client->inherited) {
			client->inherited = true;
			close_descriptors(client);
			heap_disown(&client->heap);
		}
	}
	unlock_clients();
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(lock_clients, unlock_clients, disown_clients);
}

const char *
sml_version(void)
{
	return SML_VERSION;
}

const char *
environment(const char *name)
{
	const char *value = getenv(name);

	return value != NULL && value[0] != '\0' ? value : NULL;
}

int
client_check(const struct sml_client *client)
{
	if (client == NULL) {
		return fail_null("client");
	}
	if (client->inherited) {
		return fail(-EINVAL,
			    "This handle was made before fork() and belongs to the parent; "
			    "call sml_connect() in the child.");
	}
	return 0;
}

static int
greet(struct sml_client *client)
{
	struct exchange hello = {
		.request = {.type = IPC_HELLO, .hello = {IPC_VERSION_MIN, IPC_VERSION}}};
	int rc = connection_call(&client->connection, &hello);

	if (rc != 0) {
		return rc;
	}
	client->connection.silence_limit_ns = hello.reply.hello.silence_ms * NS_PER_MS;
	client->shared_cores = hello.reply.hello.shared_cores != 0;
	copy_text(client->address, sizeof(client->address), hello.reply.hello.address);
	lock_clients();
	client->heap.fd = hello.fds[0];
	client->doorbell_fd = hello.fds[1];
	if (client->doorbell_fd < 0) {
		rc = fail(-EMFILE, "The daemon's descriptors did not arrive; raise 'ulimit -n'.");
	} else {
		rc = heap_init(&client->heap, &client->connection, hello.fds[0],
			       hello.reply.hello.heap_bytes);
	}
	unlock_clients();
	return rc;
}

int
sml_connect(const char *socket_path, sml_client **client)
{
	struct sml_client *made;
	int rc;

	if (client == NULL) {
		return fail_null("client");
	}
	*client = NULL;
	if (socket_path == NULL) {
		socket_path = environment("SML_SOCKET");
	}
	made = malloc(sizeof(*made));
	if (made == NULL) {
		return fail_no_memory();
	}
	*made = (struct sml_client){
		.heap.fd = -1, .doorbell_fd = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
	pool_init(&made->pool, &made->heap);
	lock_clients();
	rc = connection_init(&made->connection,
			     socket_path != NULL ? socket_path : IPC_DEFAULT_SOCKET);
	if (rc == 0) {
		LIST_INSERT_HEAD(&g_clients, made, entry);
	}
	unlock_clients();
	if (rc != 0) {
		free(made);
		return rc;
	}
	rc = connection_dial(&made->connection);
	if (rc == 0) {
		rc = greet(made);
	}
	if (rc != 0) {
		sml_disconnect(made);
		return rc;
	}
	*client = made;
	return 0;
}

void
sml_disconnect(sml_client *client)
{
	/* In a forked child, any lock may be held by a thread that does not exist there. */
	if (client == NULL || client->inherited) {
		return;
	}
	while (!LIST_EMPTY(&client->groups)) {
		group_discard(LIST_FIRST(&client->groups));
	}
	pool_destroy(&client->pool);
	lock_clients();
	LIST_REMOVE(client, entry);
	close_descriptors(client);
	heap_destroy(&client->heap);
	unlock_clients();
	free(client);
}

int
sml_alloc(sml_client *client, size_t bytes, void **buffer)
{
	struct heap_block *block;
	int rc;

	if (buffer == NULL) {
		return fail_null("buffer");
	}
	*buffer = NULL;
	rc = client_check(client);
	if (rc == 0) {
		rc = heap_alloc(&client->heap, bytes, true, &block);
	}
	if (rc == 0) {
		*buffer = client->heap.base + block->extent.offset;
	}
	return rc;
}

int
sml_free(sml_client *client, void *buffer)
{
	int rc = client_check(client);

	return rc != 0 || buffer == NULL ? rc : heap_free_public(&client->heap, buffer);
}
