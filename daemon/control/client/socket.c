/* SPDX-License-Identifier: Apache-2.0 */
#include "control/client/socket.h"

#include "control/client/links.h"
#include "control/client/memory.h"
#include "control/peer/identity.h"
#include "ipc/clock.h"
#include "ipc/socket.h"
#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HOW_EXITED "exited or was killed"
#define RESEND_US 10000

struct queued_reply {
	struct ipc_reply reply;
	int fds[IPC_MAX_FDS];
	size_t fd_count;
};

#define SOCKET_OF(pointer) CONTAINER_OF(pointer, struct client_socket, client)

struct client_socket {
	struct client client;
	int fd;
	int doorbell_fd;
	struct heap_memory memory;
	struct event *readable, *writable, *resend;
	struct event *exited;	  /* notices a death even while a forked child holds the socket */
	struct evbuffer *replies; /* of struct queued_reply */
};

/*
 * Requests are not read while replies wait, which bounds the queue. A reply that can never be sent
 * ends the connection, since the client would otherwise wait for it.
 */
static void
send_replies(evutil_socket_t fd, short events, void *argument)
{
	struct client_socket *socket = argument;
	bool is_open = !socket->client.closed;
	struct queued_reply queued;

	while (evbuffer_copyout(socket->replies, &queued, sizeof(queued)) > 0) {
		int status = ipc_send(socket->fd, &queued.reply, sizeof(queued.reply), queued.fds,
				      queued.fd_count);
		/* The kernel lacks memory or room for descriptors. No event ends that. */
		bool is_short = status == -ENOBUFS || status == -ENOMEM || status == -ETOOMANYREFS;

		if (is_open && is_short) {
			log_warning("Cannot answer process %d yet: %s.", socket->client.pid,
				    strerror(-status));
		}
		if (is_open && (is_short || status == -EAGAIN)) {
			event_del(socket->readable);
			event_add(is_short ? socket->resend : socket->writable,
				  is_short ? &(struct timeval){.tv_usec = RESEND_US} : NULL);
			return;
		}
		if (status != 0) {
			shutdown(socket->fd, SHUT_RDWR);
		}
		for (size_t i = 0; i < queued.fd_count; i++) {
			close(queued.fds[i]);
		}
		evbuffer_drain(socket->replies, sizeof(queued));
	}
	if (is_open) {
		event_add(socket->readable, NULL);
	}
}

static void
queue_reply(struct client *client, const struct ipc_reply *reply, const int *fds, size_t fd_count)
{
	struct queued_reply queued = {.fd_count = fd_count};

	memcpy(&queued.reply, reply, sizeof(*reply));
	for (size_t i = 0; i < fd_count; i++) {
		queued.fds[i] = fds[i];
	}
	evbuffer_add(SOCKET_OF(client)->replies, &queued, sizeof(queued));
	send_replies(-1, 0, SOCKET_OF(client));
}

static struct ipc_rings *
create_rings(struct client *client, int *fd)
{
	struct mapping mapping = {0};

	*fd = shared_memory_create("sml-rings", sizeof(struct ipc_rings), false, &mapping);
	return (struct ipc_rings *)mapping.base;
}

static void
free_rings(struct client *client, struct ipc_rings *rings, int fd)
{
	munmap(rings, sizeof(*rings));
	if (fd >= 0) {
		close(fd);
	}
}

static int
watch_doorbell(const struct client_socket *socket, int operation)
{
	const struct lcores *lcores = socket->client.clients->self->lcores;
	struct epoll_event event = {.events = EPOLLIN | EPOLLET};
	int status = 0;

	for (uint32_t i = 0; i < lcores->count; i++) {
		status |= epoll_ctl(lcores->lcore[i].epoll_fd, operation, socket->doorbell_fd,
				    &event);
	}
	return status;
}

static void
stop_listening(struct client *client)
{
	struct client_socket *socket = SOCKET_OF(client);

	event_del(socket->readable);
	event_del(socket->writable);
	event_del(socket->resend);
	if (socket->exited != NULL) {
		int pid_fd = event_get_fd(socket->exited);

		event_free(socket->exited);
		close(pid_fd);
	}
	if (socket->doorbell_fd >= 0) {
		watch_doorbell(socket, EPOLL_CTL_DEL);
		close(socket->doorbell_fd);
	}
	send_replies(socket->fd, 0, socket);
}

static void
free_client(struct client *client)
{
	struct client_socket *socket = SOCKET_OF(client);

	heap_close(&socket->memory);
	evbuffer_free(socket->replies);
	event_free(socket->readable);
	event_free(socket->writable);
	event_free(socket->resend);
	close(socket->fd);
	free(socket);
}

/* Creates the heap and the doorbell. Returns false with errno set. */
static bool
open_shared(struct client_socket *socket, int fds[IPC_MAX_FDS])
{
	if (socket->doorbell_fd >= 0) { /* from a greeting that failed */
		watch_doorbell(socket, EPOLL_CTL_DEL);
	} else {
		socket->doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	}
	if (socket->doorbell_fd < 0 || watch_doorbell(socket, EPOLL_CTL_ADD) != 0) {
		return false;
	}
	fds[1] = fcntl(socket->doorbell_fd, F_DUPFD_CLOEXEC, 0);
	fds[0] = fds[1] < 0 ? -1 : heap_open(&socket->memory);
	if (fds[0] < 0 && fds[1] >= 0) {
		close(fds[1]);
	}
	return fds[0] >= 0;
}

static int
take_hello(struct client *client, const struct ipc_request *request, struct error *error)
{
	struct self *self = client->clients->self;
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
	if (heap_size(self->settings) <
	    MIN(self->settings->limits.heap_mib_per_client * MIB, IPC_HEAP_GRANULE)) {
		return error_set(error, -ENOMEM,
				 "The daemon's 'ulimit -f' leaves no room for a heap. Raise it to "
				 "the shared memory that a rank needs.");
	}
	if (!open_shared(SOCKET_OF(client), fds)) {
		return error_set(
			error, -ENOMEM,
			"The daemon cannot create another heap: %s. Close some clients, or %s.",
			strerror(errno),
			errno == EMFILE || errno == ENFILE ? "raise its 'ulimit -n'"
							   : "lower limits.heap_mib_per_client");
	}
	identity_refresh(self);
	ipc_reply_init(&reply, request->id);
	reply.hello.version = MIN(request->hello.version_max, IPC_VERSION);
	reply.hello.silence_ms = self_silence_ms(self);
	reply.hello.heap_bytes = SOCKET_OF(client)->memory.mapping.bytes;
	reply.hello.features = IPC_CAN_RELEASE | IPC_HAS_RACKS |
			       (self->settings->is_private ? IPC_IS_PRIVATE : 0) |
			       (self->settings->control.seal ? IPC_SEALS : 0) |
			       (identity_follows_routes(self->settings) ? IPC_ANY_ADDRESS : 0);
	reply.hello.host_tag = self->info.host_tag;
	links_describe(self, &reply.hello.links);
	reply.hello.shared_cores = self->settings->lcores.shared;
	snprintf(reply.hello.address, sizeof(reply.hello.address), "%s", self->info.address);
	queue_reply(client, &reply, fds, IPC_MAX_FDS);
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
	case IPC_TRIM:
	case IPC_RELEASE:
		return heap_request(&SOCKET_OF(client)->memory, request, error);
	default:
		client_request(client, request, clock_now_ns());
		return 0;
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
		client_close(client, HOW_EXITED, clock_now_ns());
	} else if (request.type == IPC_HELLO ? (size_t)length < hello_bytes
					     : (size_t)length != sizeof(request)) {
		client->clients->self->counters.clients_dropped++;
		log_warning("Dropped process %d: it sent a malformed request.", client->pid);
		client_close(client, "sent its daemon a malformed request", clock_now_ns());
	} else if (take_request(client, &request, &error) != 0) {
		client_answer(client, request.id, &error);
	}
}

static void
on_exited(evutil_socket_t fd, short events, void *client)
{
	client_close(client, HOW_EXITED, clock_now_ns());
}

void
client_server_accept(void *context, int fd, const struct sockaddr *address)
{
	const struct client_server *server = context;
	struct self *self = server->clients->self;
	uint32_t allowed = self->settings->limits.connections_per_user;
	struct client_socket *socket = must_alloc(1, sizeof(*socket));
	struct ucred credentials = ipc_credentials(fd);
	struct client *client = &socket->client;
	struct error error;
	int pid_fd;

	*socket = (struct client_socket){
		.client = {.uid = credentials.uid, .pid = credentials.pid},
		.fd = fd,
		.doorbell_fd = -1,
		.memory = {.client = client, .base = server->base},
		.readable = event_new(server->base, fd, EV_READ | EV_PERSIST, on_readable, client),
		.writable = event_new(server->base, fd, EV_WRITE, send_replies, socket),
		.resend = evtimer_new(server->base, send_replies, socket),
		.replies = must_have(evbuffer_new()),
	};
	client_add(server->clients, client);
	if (client_user_usage(client).connections > allowed) {
		self->counters.clients_refused++;
		error_set(&error, -ENOMEM,
			  "User %u already has %u connections to the daemon. Close some, or raise "
			  "limits.connections_per_user.",
			  client->uid, allowed);
		client_answer(client, 0, &error);
		client_close(client, HOW_EXITED, clock_now_ns());
		return;
	}
	self->counters.clients_accepted++;
	event_add(socket->readable, NULL);
	/* This fails for a process outside our PID namespace; the socket's end then has to do. */
	pid_fd = (int)syscall(SYS_pidfd_open, client->pid, 0);
	if (pid_fd >= 0) {
		socket->exited = event_new(server->base, pid_fd, EV_READ, on_exited, client);
		event_add(socket->exited, NULL);
	}
}

void
client_server_init(struct client_server *server, struct event_base *base, struct clients *clients)
{
	static const struct client_io io = {queue_reply, create_rings,	 free_rings,
					    ipc_wake,	 stop_listening, free_client};

	*server = (struct client_server){base, clients};
	clients->io = &io;
}
