/* SPDX-License-Identifier: Apache-2.0 */
/* A client's life: sml_connect(), sml_disconnect(), and what a fork() does to it. */
#include "libsmlclient/client.h"
#include "libsmlclient/environment.h"
#include "libsmlclient/leave.h"
#include "libsmlclient/private.h"

#include <poll.h>
#include <stdlib.h>

#define PRIVATE_PATIENCE_NS (10 * NS_PER_S)
#define PRIVATE_RETRY_MS 5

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

static int
greet(struct sml_client *client)
{
	struct exchange hello = {
		.request = {.type = IPC_HELLO, .hello = {IPC_VERSION_MIN, IPC_VERSION}}};
	const char *seal = environment("SML_SEAL");
	int rc = connection_call(&client->connection, &hello);

	if (rc != 0) {
		return rc;
	}
	client->connection.silence_limit_ns = hello.reply.hello.silence_ms * NS_PER_MS;
	client->shared_cores = hello.reply.hello.shared_cores != 0;
	client->features = hello.reply.hello.features;
	client->links = hello.reply.hello.links;
	client->host_tag = hello.reply.hello.host_tag;
	copy_text(client->address, sizeof(client->address), hello.reply.hello.address);
	lock_clients();
	client->heap.fd = hello.fds[0];
	client->doorbell_fd = hello.fds[1];
	if (client->doorbell_fd < 0) {
		rc = fail(-EMFILE, "The daemon's descriptors did not arrive; raise 'ulimit -n'.");
	} else if (seal != NULL && strcmp(seal, "0") != 0 && !(client->features & IPC_SEALS)) {
		rc = fail(-ECONNREFUSED,
			  "SML_SEAL is set, but the daemon does not seal. Set control.seal "
			  "in its configuration, or SML_DAEMON=private.");
	} else {
		rc = heap_init(&client->heap, &client->connection, hello.fds[0], &hello.reply);
	}
	unlock_clients();
	return rc;
}

/* -EAGAIN if a private daemon that another process started has just ended. */
static int
connect_to(const char *path, bool is_private, sml_client **client)
{
	struct sml_client *made = malloc(sizeof(*made));
	struct private_start start = {0};
	int rc;

	if (made == NULL) {
		return fail_no_memory();
	}
	*made = (struct sml_client){
		.heap.fd = -1, .doorbell_fd = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
	pool_init(&made->pool, &made->heap);
	lock_clients();
	rc = connection_init(&made->connection, path);
	if (rc != 0) {
		unlock_clients();
		free(made);
		return rc;
	}
	LIST_INSERT_HEAD(&g_clients, made, entry);
	rc = is_private ? private_dial(&made->connection, &start) : 0;
	unlock_clients();
	rc = is_private ? rc : connection_dial(&made->connection);
	rc = rc != 0 ? rc : greet(made);
	rc = private_finish(&start, rc, made->connection.hung);
	if (is_private && rc == -ECONNRESET && start.launcher == 0 && !made->connection.hung) {
		rc = -EAGAIN;
	}
	if (rc != 0) {
		sml_disconnect(made);
		return rc;
	}
	*client = made;
	return 0;
}

int
sml_connect(const char *socket_path, sml_client **client)
{
	uint64_t deadline_ns = clock_now_ns() + PRIVATE_PATIENCE_NS;
	char name[PRIVATE_NAME_BYTES];
	int rc;

	if (client == NULL) {
		return fail_null("client");
	}
	*client = NULL;
	if (socket_path == NULL && (private_choose(&socket_path) != 0 ||
				    (socket_path == NULL && private_name(name) != 0))) {
		return -EINVAL;
	}
	if (socket_path != NULL) {
		return connect_to(socket_path, false, client);
	}
	while ((rc = connect_to(name, true, client)) == -EAGAIN && clock_now_ns() < deadline_ns) {
		poll(NULL, 0, PRIVATE_RETRY_MS);
	}
	return rc == -EAGAIN ? -ECONNREFUSED : rc;
}

void
sml_disconnect(sml_client *client)
{
	/* In a forked child, any lock may be held by a thread that does not exist there. */
	if (client == NULL || client->inherited) {
		return;
	}
	while (!LIST_EMPTY(&client->groups)) {
		leave_and_free(LIST_FIRST(&client->groups));
	}
	pool_destroy(&client->pool);
	lock_clients();
	LIST_REMOVE(client, entry);
	close_descriptors(client);
	heap_destroy(&client->heap);
	unlock_clients();
	free(client);
}
