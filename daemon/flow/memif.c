/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/memif.h"

#include "flow/compat.h"
#include "flow/driver_sockets.h"

#include <fcntl.h>
#include <poll.h>
#include <rte_alarm.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define MAX_SOCKETS 8
#define HANDSHAKE_POLL_US 1000
#define RECONNECT_MS 50

struct memif_guard {
	uint16_t port_id;
	const struct devargs *devargs;
	struct gate *gate;
	void (*on_connect)(void *);
	void *context;
	bool is_started;
	int stop_fd;
	int never_ready_fd;
	_Atomic bool stopping;
	sem_t stopped;
};

static bool
has_name(int fd, int (*get_name)(int, __SOCKADDR_ARG, socklen_t *), const struct devargs *devargs)
{
	struct sockaddr_un address = {0};
	socklen_t bytes = sizeof(address);
	size_t skip = devargs->memif.is_file ? 0 : 1;

	return get_name(fd, (struct sockaddr *)&address, &bytes) == 0 &&
	       address.sun_family == AF_UNIX &&
	       strncmp(address.sun_path + skip, devargs->memif.socket,
		       sizeof(address.sun_path) - skip) == 0;
}

static bool
is_control_socket(int fd, const void *wanted)
{
	const struct devargs *devargs = wanted;

	return has_name(fd, devargs->memif.is_server ? getsockname : getpeername, devargs);
}

/* Until one of the sockets has something for the driver, or the guard is stopped. */
static void
wait_for_news(const struct memif_guard *guard, const int *sockets, uint32_t count, int timeout_ms)
{
	struct pollfd watched[MAX_SOCKETS + 1] = {{.fd = guard->stop_fd, .events = POLLIN}};

	for (uint32_t i = 0; i < count; i++)
		watched[i + 1] = (struct pollfd){.fd = sockets[i], .events = POLLIN};
	while (poll(watched, count + 1, timeout_ms) < 0 && errno == EINTR)
		continue;
}

static bool
is_connected(const struct memif_guard *guard)
{
	struct rte_eth_link link = {0};

	return rte_eth_link_get_nowait(guard->port_id, &link) == 0 && link.link_status;
}

/* Starting is what makes a client connect, and it fails while there is no server. */
static void
restart(struct memif_guard *guard)
{
	if (guard->is_started)
		rte_eth_dev_stop(guard->port_id);
	guard->is_started = rte_eth_dev_start(guard->port_id) == 0;
	if (!guard->is_started)
		wait_for_news(guard, NULL, 0, RECONNECT_MS);
}

static void
run(void *argument)
{
	struct memif_guard *guard = argument;
	int sockets[MAX_SOCKETS];
	uint32_t count =
		driver_sockets_find(is_control_socket, guard->devargs, sockets, MAX_SOCKETS);

	if (atomic_load(&guard->stopping)) {
		if (count == 0) {
			rte_eth_dev_stop(guard->port_id);
			sem_post(&guard->stopped);
			return;
		}
		/* The driver would go on accepting connections for a device that it has freed. */
		for (uint32_t i = 0; i < count; i++)
			dup3(guard->never_ready_fd, sockets[i], O_CLOEXEC);
	} else if (!guard->is_started || (count == 0 && !is_connected(guard))) {
		restart(guard);
	} else if (count > 0 && is_connected(guard)) {
		gate_open(guard->gate);
		guard->on_connect(guard->context);
		wait_for_news(guard, sockets, count, -1);
		gate_shut(guard->gate);
	} else {
		wait_for_news(guard, sockets, count, RECONNECT_MS);
	}
	while (rte_eal_alarm_set(HANDSHAKE_POLL_US, run, guard) != 0)
		wait_for_news(guard, NULL, 0, RECONNECT_MS);
}

static void
guard_free(struct memif_guard *guard)
{
	close(guard->stop_fd);
	close(guard->never_ready_fd);
	sem_destroy(&guard->stopped);
	free(guard);
}

struct memif_guard *
memif_guard_start(uint16_t port_id, const struct devargs *devargs, struct gate *gate,
		  void (*on_connect)(void *), void *context)
{
	struct memif_guard *guard = malloc(sizeof(*guard));

	if (guard == NULL)
		return NULL;
	*guard = (struct memif_guard){
		.port_id = port_id,
		.devargs = devargs,
		.gate = gate,
		.on_connect = on_connect,
		.context = context,
		.stop_fd = eventfd(0, EFD_CLOEXEC),
		.never_ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
	};
	sem_init(&guard->stopped, 0, 0);
	if (guard->stop_fd >= 0 && guard->never_ready_fd >= 0 &&
	    access("/proc/self/fd", R_OK) == 0 && rte_eal_alarm_set(1, run, guard) == 0)
		return guard;
	guard_free(guard);
	return NULL;
}

void
memif_guard_stop(struct memif_guard *guard)
{
	atomic_store(&guard->stopping, true);
	eventfd_write(guard->stop_fd, 1);
	while (sem_wait(&guard->stopped) != 0)
		continue;
	/* Waits for the callback to return. */
	rte_eal_alarm_cancel(run, guard);
	guard_free(guard);
}
