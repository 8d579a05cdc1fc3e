/* SPDX-License-Identifier: Apache-2.0 */
#include "control/client.h"

#include "control/identity.h"
#include "control/member.h"
#include "control/shared_memory.h"
#include "core/util.h"
#include "ipc/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HOW_EXITED "exited or was killed"

struct queued_reply {
	STAILQ_ENTRY(queued_reply) entry;
	struct ipc_reply reply;
	int fds[IPC_MAX_FDS];
	size_t fd_count;
};

struct user_usage
client_user_usage(const struct client *client)
{
	struct user_usage usage = {0};
	const struct client *other;

	LIST_FOREACH (other, &client->control->clients, entry) {
		if (other->credentials.uid == client->credentials.uid) {
			usage.connections++;
			usage.groups += other->member_count;
			usage.heap_bytes += other->heap.limit;
		}
	}
	return usage;
}

static void
drop_first_reply(struct client *client)
{
	struct queued_reply *queued = STAILQ_FIRST(&client->replies);

	STAILQ_REMOVE_HEAD(&client->replies, entry);
	for (size_t i = 0; i < queued->fd_count; i++) {
		close(queued->fds[i]);
	}
	free(queued);
}

/* A client that does not read its replies is not listened to, which bounds the queue. */
static void
send_replies(evutil_socket_t fd, short events, void *argument)
{
	struct client *client = argument;

	while (!STAILQ_EMPTY(&client->replies)) {
		const struct queued_reply *queued = STAILQ_FIRST(&client->replies);

		if (ipc_send(client->fd, &queued->reply, sizeof(queued->reply), queued->fds,
			     queued->fd_count) == -EAGAIN &&
		    !client->closed) {
			event_del(client->readable);
			event_add(client->writable, NULL);
			return;
		}
		drop_first_reply(client);
	}
	if (!client->closed) {
		event_add(client->readable, NULL);
	}
}

void
client_reply(struct client *client, const struct ipc_reply *reply, const int *fds, size_t fd_count)
{
	struct queued_reply *queued = control_alloc(1, sizeof(*queued));

	memcpy(&queued->reply, reply, sizeof(*reply));
	for (; queued->fd_count < fd_count; queued->fd_count++) {
		queued->fds[queued->fd_count] = fds[queued->fd_count];
	}
	STAILQ_INSERT_TAIL(&client->replies, queued, entry);
	send_replies(client->fd, 0, client);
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
	client_reply(client, &reply, NULL, 0);
}

static int
watch_doorbell(const struct client *client, int operation)
{
	const struct lcores *lcores = client->control->lcores;
	struct epoll_event event = {.events = EPOLLIN | EPOLLET};
	int status = 0;

	for (uint32_t i = 0; i < lcores->count; i++) {
		status |= epoll_ctl(lcores->lcore[i].epoll_fd, operation, client->doorbell_fd,
				    &event);
	}
	return status;
}

void
client_put(struct client *client)
{
	if (--client->references > 0) {
		return;
	}
	LIST_REMOVE(client, entry);
	if (client->heap.base != NULL) {
		munmap(client->heap.base, client->heap.bytes);
	}
	event_free(client->readable);
	event_free(client->writable);
	close(client->fd);
	free(client);
}

void
client_close(struct client *client, const char *how)
{
	if (client->closed) {
		return;
	}
	client->closed = true;
	event_del(client->readable);
	event_del(client->writable);
	if (client->exited != NULL) {
		int pid_fd = event_get_fd(client->exited);

		event_free(client->exited);
		close(pid_fd);
	}
	if (client->doorbell_fd >= 0) {
		watch_doorbell(client, EPOLL_CTL_DEL);
		close(client->doorbell_fd);
	}
	send_replies(client->fd, 0, client);
	members_end(client, how);
	client_put(client);
}

/* Creates the heap and the doorbell. Returns 0, or -1 with errno set. */
static int
open_shared(struct client *client, int fds[IPC_MAX_FDS])
{
	uint64_t bytes = client->control->settings->limits.heap_mib_per_client * MIB;

	if (client->doorbell_fd < 0) {
		client->doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	}
	if (client->doorbell_fd < 0 || watch_doorbell(client, EPOLL_CTL_ADD) != 0) {
		return -1;
	}
	fds[1] = fcntl(client->doorbell_fd, F_DUPFD_CLOEXEC, 0);
	if (fds[1] < 0) {
		return -1;
	}
	client->heap.base = shared_memory_create("sml-heap", bytes, &fds[0]);
	if (client->heap.base == NULL) {
		close(fds[1]);
		return -1;
	}
	client->heap.bytes = bytes;
	return 0;
}

static int
take_hello(struct client *client, const struct ipc_request *request, struct error *error)
{
	struct control *control = client->control;
	struct ipc_reply reply;
	int fds[IPC_MAX_FDS];

	if (request->hello.version_min > IPC_VERSION ||
	    request->hello.version_max < IPC_VERSION_MIN) {
		return error_set(
			error, -EPROTONOSUPPORT,
			"The library speaks versions %u to %u, but the daemon %d to %d. Upgrade "
			"the older one.",
			request->hello.version_min, request->hello.version_max, IPC_VERSION_MIN,
			IPC_VERSION);
	}
	if (open_shared(client, fds) != 0) {
		return error_set(
			error, -ENOMEM,
			"The daemon cannot create another heap: %s. Close some clients, or lower "
			"limits.heap_mib_per_client.",
			strerror(errno));
	}
	identity_refresh(control);
	ipc_reply_init(&reply, request->id);
	reply.hello.version = MIN(request->hello.version_max, IPC_VERSION);
	reply.hello.silence_ms = control_silence_ms(control);
	reply.hello.heap_bytes = client->heap.bytes;
	reply.hello.shared_cores = control->settings->lcores.shared;
	snprintf(reply.hello.address, sizeof(reply.hello.address), "%s", control->self.address);
	client_reply(client, &reply, fds, IPC_MAX_FDS);
	return 0;
}

static int
take_commit(struct client *client, const struct ipc_request *request, struct error *error)
{
	uint64_t quota = client->control->settings->limits.heap_mib_per_user * MIB;
	uint64_t offset = request->range.offset, bytes = request->range.bytes;
	struct heap *heap = &client->heap;

	if (bytes > IPC_MAX_COMMIT_BYTES || offset > heap->bytes || bytes > heap->bytes - offset) {
		return error_set(error, -ENOMEM,
				 "The heap is full at %" PRIu64
				 " MiB. Free some memory, or raise limits.heap_mib_per_client.",
				 heap->bytes / MIB);
	}
	if (offset + bytes > heap->limit) {
		if (client_user_usage(client).heap_bytes + (offset + bytes - heap->limit) > quota) {
			return error_set(
				error, -ENOMEM,
				"The heaps of user %u are full at %" PRIu64
				" MiB. Free some memory, or raise limits.heap_mib_per_user.",
				client->credentials.uid, quota / MIB);
		}
		heap->limit = offset + bytes;
	}
	shared_memory_prefault(heap->base + offset, bytes);
	client_answer(client, request->id, NULL);
	return 0;
}

/* On success the request has been answered, or will be. */
static int
take_request(struct client *client, const struct ipc_request *request, struct error *error)
{
	if ((request->type == IPC_HELLO) != (client->heap.base == NULL)) {
		return error_set(error, -EPROTO,
				 "A connection must start with exactly one greeting.");
	}
	switch (request->type) {
	case IPC_HELLO:
		return take_hello(client, request, error);
	case IPC_COMMIT:
		return take_commit(client, request, error);
	case IPC_TRIM:
		client->heap.limit = MIN(client->heap.limit, request->range.offset);
		client_answer(client, request->id, NULL);
		return 0;
	case IPC_JOIN:
		return member_join(client, request, error);
	case IPC_LEAVE:
	case IPC_ABORT:
	case IPC_SURVIVORS:
		return member_request(client, request, error);
	default:
		return error_set(error, -EOPNOTSUPP,
				 "The daemon does not know request %u. Upgrade it.", request->type);
	}
}

/* One message a turn, so that a flood gets no more attention than any other client. */
static void
on_readable(evutil_socket_t fd, short events, void *argument)
{
	struct client *client = argument;
	struct ipc_request request = {0};
	ssize_t length = ipc_receive(fd, &request, sizeof(request), NULL);
	size_t hello_bytes = offsetof(struct ipc_request, hello) + sizeof(request.hello);
	struct error error;

	if (length == -EAGAIN) {
		return;
	}
	if (length <= 0) {
		client_close(client, HOW_EXITED);
	} else if (request.type == IPC_HELLO ? (size_t)length < hello_bytes
					     : (size_t)length != sizeof(request)) {
		client->control->counters.clients_dropped++;
		log_warning("Dropped process %d: it sent a malformed request.",
			    client->credentials.pid);
		client_close(client, "sent its daemon a malformed request");
	} else if (take_request(client, &request, &error) != 0) {
		client_answer(client, request.id, &error);
	}
}

static void
on_exited(evutil_socket_t fd, short events, void *argument)
{
	client_close(argument, HOW_EXITED);
}

void
client_accept(struct control *control, int fd, const struct sockaddr *address)
{
	uint32_t allowed = control->settings->limits.connections_per_user;
	struct client *client = control_alloc(1, sizeof(*client));
	socklen_t length = sizeof(client->credentials);
	struct error error;
	int pid_fd;

	*client = (struct client){
		.control = control,
		.credentials.uid = (uid_t)-1,
		.fd = fd,
		.doorbell_fd = -1,
		.readable = event_new(control->base, fd, EV_READ | EV_PERSIST, on_readable, client),
		.writable = event_new(control->base, fd, EV_WRITE, send_replies, client),
		.references = 1,
	};
	STAILQ_INIT(&client->replies);
	LIST_INSERT_HEAD(&control->clients, client, entry);
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client->credentials, &length);
	if (client_user_usage(client).connections > allowed) {
		control->counters.clients_refused++;
		error_set(&error, -ENOMEM,
			  "User %u already has %u connections to the daemon. Close some, or raise "
			  "limits.connections_per_user.",
			  client->credentials.uid, allowed);
		client_answer(client, 0, &error);
		client_close(client, HOW_EXITED);
		return;
	}
	control->counters.clients_accepted++;
	event_add(client->readable, NULL);
	/* This fails for a process outside our PID namespace; the socket's end then has to do. */
	pid_fd = (int)syscall(SYS_pidfd_open, client->credentials.pid, 0);
	if (pid_fd >= 0) {
		client->exited = event_new(control->base, pid_fd, EV_READ, on_exited, client);
		event_add(client->exited, NULL);
	}
}
