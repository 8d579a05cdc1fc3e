/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/ethdev/memif.h"

#include "flow/ethdev/memif_ring.h"
#include "util/alloc.h"

#include <poll.h>
#include <pthread.h>
#include <rte_random.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECONNECT_MS 50
#define DISCONNECT_MS 1000
#define MESSAGE_BYTES 128
#define MESSAGE_ADD_REGION 4
#define MESSAGE_ADD_RING 5
#define MESSAGE_CONNECT 6 /* it and the later types, CONNECTED and DISCONNECT, end a handshake */

struct __attribute__((packed)) message {
	uint16_t type;
	union {
		struct __attribute__((packed)) {
			uint16_t index;
			uint64_t bytes;
		} region;
		struct memif_ring_place ring;
		uint8_t room[MESSAGE_BYTES - sizeof(uint16_t)];
	};
};

struct memif_relay {
	struct inet_port *inet;
	uint16_t id;
	const struct devargs *args;
	int listener; /* for the peer; -1 in a client */
	int stop_fd;
	pthread_t thread;
	struct memif_memory *memory; /* changes only while the port is paused */
	struct memif_reader readers[MEMIF_QUEUES];
};

/* A server's two sockets are side by side and equally protected. A client may not write there. */
void
memif_redirect(struct devargs *devargs)
{
	size_t used = strlen(devargs->text);

	if (!devargs->memif.is_server)
		snprintf(devargs->memif.driver_socket, SOCKET_PATH_BYTES, "smld-memif-%d-%" PRIx64,
			 getpid(), rte_rand());
	/* The driver takes the last value of a repeated argument. */
	snprintf(devargs->text + used, sizeof(devargs->text) - used, ",socket=%s%s",
		 devargs->memif.driver_socket,
		 devargs->memif.is_server ? "" : ",socket-abstract=yes");
}

/* A socket that listens on the path or is connected to it, or a negative errno. */
static int
open_socket(const char *path, bool is_file, bool listens)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const struct sockaddr *name = (const struct sockaddr *)&address;
	socklen_t bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path) + 1);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int result;

	memcpy(address.sun_path + !is_file, path, strlen(path));
	if (fd >= 0 && (listens ? bind(fd, name, bytes) == 0 && listen(fd, 8) == 0
				: connect(fd, name, bytes) == 0))
		return fd;
	result = -errno;
	close(fd);
	return result;
}

int
memif_clear_socket(const char *path, struct error *error)
{
	struct stat status;
	int fd;

	if (lstat(path, &status) != 0)
		return 0;
	if (!S_ISSOCK(status.st_mode))
		return error_set(error, -EEXIST,
				 "%s is not a socket; give port.device another socket= path", path);
	fd = open_socket(path, true, false);
	close(fd);
	if (fd != -ECONNREFUSED)
		return error_set(error, -EBUSY,
				 "the memif socket %s is held by another server; stop it, or give "
				 "one end role=client",
				 path);
	unlink(path);
	return 0;
}

/* Starting is what makes a client's driver connect. Any process could, so the caller is checked. */
static int
connect_client_driver(const struct memif_relay *relay)
{
	int listener = open_socket(relay->args->memif.driver_socket, false, true);
	struct ucred caller;
	socklen_t bytes = sizeof(caller);
	int fd = -1;

	rte_eth_dev_stop(relay->id);
	if (listener >= 0 && rte_eth_dev_start(relay->id) == 0)
		fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	close(listener);
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &bytes) == 0 && caller.pid == getpid())
		return fd;
	close(fd);
	return -1;
}

/* Notes where the client's rings are. False if the message is impossible. */
static bool
learn(struct memif_relay *relay, const struct message *message, int fd)
{
	if (!relay->args->memif.copies)
		return true;
	if (message->type == MESSAGE_ADD_REGION)
		return memif_memory_add_region(relay->memory, message->region.index,
					       message->region.bytes, fd);
	return message->type != MESSAGE_ADD_RING ||
	       memif_memory_add_ring(relay->memory, &message->ring);
}

/* Passes on one message and the descriptor in it. Returns its type, or -1 if either end is gone. */
static int
forward(struct memif_relay *relay, int from, int to)
{
	alignas(struct cmsghdr) char control[CMSG_LEN(sizeof(int))];
	struct message content;
	struct iovec vector = {&content, sizeof(content)};
	struct msghdr message = {.msg_iov = &vector,
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = sizeof(control)};
	ssize_t bytes = recvmsg(from, &message, MSG_CMSG_CLOEXEC);
	bool passed;
	int fd = -1;

	if (bytes >= 0 && message.msg_controllen == sizeof(control))
		memcpy(&fd, CMSG_DATA((struct cmsghdr *)control), sizeof(fd));
	passed = bytes == MESSAGE_BYTES && learn(relay, &content, fd) &&
		 sendmsg(to, &message, MSG_NOSIGNAL) == bytes;
	if (fd >= 0)
		close(fd);
	return passed ? content.type : -1;
}

/* Returns when either end goes, or the relay is stopped. */
static void
relay_connection(struct memif_relay *relay, int peer, int driver)
{
	bool handshake_ended = false;

	for (;;) {
		struct pollfd fds[] = {
			{relay->stop_fd, POLLIN, 0}, {driver, POLLIN, 0}, {peer, POLLIN, 0}};
		bool awaits_link = handshake_ended && !relay->inet->port.is_running;
		struct rte_eth_link link;

		poll(fds, RTE_DIM(fds), awaits_link ? 1 : -1);
		/* After the handshake the peer has nothing to say but that it is going. */
		if (fds[0].revents != 0 ||
		    (fds[1].revents != 0 && forward(relay, driver, peer) < 0) ||
		    (fds[2].revents != 0 && handshake_ended))
			return;
		if (fds[2].revents != 0) {
			int type = forward(relay, peer, driver);

			if (type < 0)
				return;
			handshake_ended = type >= MESSAGE_CONNECT;
		} else if (awaits_link && rte_eth_link_get_nowait(relay->id, &link) == 0 &&
			   link.link_status) {
			relay->inet->port.is_running = true;
			inet_announce(relay->inet);
		}
	}
}

static void *
run(void *argument)
{
	struct memif_relay *relay = argument;
	struct pollfd fds[] = {{relay->stop_fd, POLLIN, 0}, {relay->listener, POLLIN, 0}};
	bool is_file = relay->args->memif.is_file;
	bool is_server = relay->listener >= 0;

	while (fds[0].revents == 0) {
		int peer = is_server ? accept4(relay->listener, NULL, NULL,
					       SOCK_NONBLOCK | SOCK_CLOEXEC)
				     : open_socket(relay->args->memif.socket, is_file, false);
		/* A listener stays readable while descriptors run out, so then a timer is used. */
		bool awaits_client = is_server && (peer >= 0 || errno == EAGAIN);

		if (peer >= 0) {
			int driver = is_server ? open_socket(relay->args->memif.driver_socket,
							     is_file, false)
					       : connect_client_driver(relay);

			if (driver >= 0) {
				relay->memory = memif_memory_create(is_server);
				relay_connection(relay, peer, driver);
				port_pause(&relay->inet->port);
				memif_memory_release(relay->memory);
				/* The driver closes its end once it has unmapped the rings. */
				shutdown(driver, SHUT_WR);
				poll(&(struct pollfd){driver, POLLRDHUP, 0}, 1, DISCONNECT_MS);
				close(driver);
			}
			close(peer);
		}
		poll(fds, awaits_client ? 2 : 1, awaits_client ? -1 : RECONNECT_MS);
	}
	return NULL;
}

uint16_t
memif_relay_receive(struct memif_relay *relay, uint16_t number, struct port_queue *queue,
		    struct rte_mbuf **frames, uint16_t room)
{
	return memif_receive(&relay->readers[number], relay->memory, number, queue, frames, room);
}

int
memif_relay_send(struct memif_relay *relay, uint16_t number, struct rte_mbuf **frames,
		 uint16_t count)
{
	if (memif_can_send(relay->memory, number))
		return memif_send(relay->memory, number, frames, count);
	for (uint16_t i = 0; i < count; i++)
		frame_gather(frames[i]);
	return rte_eth_tx_burst(relay->id, number, frames, count);
}

void
memif_relay_let_go(struct memif_relay *relay, uint16_t number)
{
	memif_reader_reset(&relay->readers[number]);
}

static void
free_relay(struct memif_relay *relay)
{
	if (relay->listener >= 0 && relay->args->memif.is_file)
		unlink(relay->args->memif.socket);
	close(relay->listener);
	close(relay->stop_fd);
	for (uint16_t number = 0; number < MEMIF_QUEUES; number++)
		memif_relay_let_go(relay, number);
	free(relay);
}

int
memif_relay_start(struct inet_port *inet, const struct device *device, struct memif_relay **started,
		  struct error *error)
{
	const struct devargs *devargs = &device->args;
	struct memif_relay *relay =
		must_have(aligned_alloc(alignof(struct memif_relay), sizeof(*relay)));
	int stop_fd = eventfd(0, EFD_CLOEXEC);
	int result = stop_fd < 0 ? -errno : 0;

	*relay = (struct memif_relay){.inet = inet,
				      .id = device->id,
				      .args = devargs,
				      .listener = -1,
				      .stop_fd = stop_fd};
	*started = relay; /* before its thread lets the lcores in */
	if (result == 0 && devargs->memif.is_server) {
		relay->listener = open_socket(devargs->memif.socket, devargs->memif.is_file, true);
		result = relay->listener < 0 ? relay->listener : rte_eth_dev_start(device->id);
	}
	if (result == 0)
		result = -pthread_create(&relay->thread, NULL, run, relay);
	if (result != 0) {
		*started = NULL;
		free_relay(relay);
		return error_set(error, result,
				 "cannot use the memif socket %s: %s; check socket= in port.device",
				 devargs->memif.socket, strerror(-result));
	}
	return 0;
}

void
memif_relay_stop(struct memif_relay *relay)
{
	eventfd_write(relay->stop_fd, 1);
	pthread_join(relay->thread, NULL);
	free_relay(relay);
}
