/* SPDX-License-Identifier: Apache-2.0 */
#include "lcore/workers.h"

#include "lcore/worker.h"

#include <errno.h>
#include <rte_cycles.h>
#include <rte_launch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int
watch(const struct lcore *lcore, int fd, uint32_t events)
{
	struct epoll_event event = {.events = events};

	return epoll_ctl(lcore->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0 ? 0 : -errno;
}

static int
open_descriptors(const struct worker *worker)
{
	struct lcore *lcore = worker->shared;
	int status = mailbox_open(&lcore->inbox);

	if (status != 0) {
		return status;
	}
	lcore->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (lcore->epoll_fd < 0) {
		return -errno;
	}
	status = watch(lcore, lcore->inbox.event_fd, EPOLLIN | EPOLLET);
	if (status == 0 && worker->port != NULL) {
		status = watch(lcore, port_wake_fd(worker->port), EPOLLIN);
	}
	return status;
}

static int
start_worker(const struct settings *settings, struct port *port, struct lcores *lcores)
{
	struct worker *worker = calloc(1, sizeof(*worker));
	uint32_t index = lcores->count;
	int status;

	if (worker == NULL) {
		return -ENOMEM;
	}
	worker->settings = settings;
	worker->lcores = lcores;
	worker->shared = &lcores->lcore[index];
	worker->port = port == NULL ? NULL : port_get_worker(port, index);
	status = open_descriptors(worker);
	if (status == 0) {
		status = rte_eal_remote_launch(worker_run, worker, index + 1);
	}
	if (status != 0) {
		free(worker);
	}
	return status;
}

int
workers_start(const struct settings *settings, struct port *port, struct lcores *lcores,
	      struct error *error)
{
	int status;

	memset(lcores, 0, sizeof(*lcores));
	lcores->kernels = protocol_init();
	lcores->tsc_hz = rte_get_tsc_hz();
	status = rte_timer_subsystem_init();
	if (status == 0 || status == -EALREADY) {
		status = mailbox_open(&lcores->to_control);
	}
	while (status == 0 && lcores->count < settings->lcores.count) {
		status = start_worker(settings, port, lcores);
		lcores->count += status == 0;
	}
	if (status != 0) {
		workers_stop(lcores);
		return error_set(error, status, "Cannot start the worker lcores: %s.",
				 strerror(-status));
	}
	return 0;
}

void
workers_stop(struct lcores *lcores)
{
	lcores->stopping = true;
	for (uint32_t index = 0; index < lcores->count; index++) {
		struct lcore *lcore = &lcores->lcore[index];

		eventfd_write(lcore->inbox.event_fd, 1);
		rte_eal_wait_lcore(index + 1);
		mailbox_close(&lcore->inbox);
		close(lcore->epoll_fd);
	}
	if (lcores->to_control.event_fd > 0) {
		mailbox_close(&lcores->to_control);
	}
	rte_timer_subsystem_finalize();
}
