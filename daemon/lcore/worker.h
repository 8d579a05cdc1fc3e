/* SPDX-License-Identifier: Apache-2.0 */
/* One lcore's private state. */
#pragma once

#include "flow/compat.h" /* first: it settles the names that DPDK also defines */

#include "core/echo.h"
#include "core/lcores.h"
#include "flow/port.h"
#include "proto/lane.h"
#include "proto/wire.h"

#include <rte_timer.h>
#include <sys/queue.h>

#define LANE_BUCKETS 256

struct running_lane {
	LIST_ENTRY(running_lane) all;
	LIST_ENTRY(running_lane) bucket;
	struct worker *worker;
	struct lane_handle *handle;
	struct lane *lane;
	bool proving;
	bool draining;
	bool faulted;
};

LIST_HEAD(lane_list, running_lane);

struct worker {
	const struct settings *settings;
	struct lcores *lcores;
	struct lcore *shared;
	struct port_worker *port; /* NULL without a port */
	struct lane_list lanes;
	struct lane_list buckets[LANE_BUCKETS]; /* by group id and lane */
	struct running_lane
		*switchml_threads[IPC_MAX_LANES]; /* of the newest group with a switch */
	LIST_HEAD(, echo) echoes;
	uint64_t now_ns;
	uint64_t active_ns;	/* when there last was work */
	struct rte_timer timer; /* the only one, set to the earliest of the lanes' deadlines */
	uint64_t timer_ns;
	uint64_t yielded_ns;
	bool asleep; /* as the ranks have been told */
};

/* loop.c: the lcore's main function. */
int worker_run(void *argument);

/* lanes.c */
bool worker_take_messages(struct worker *worker);
void worker_deliver(struct worker *worker, struct packet *packet);
uint16_t worker_source_port(uint64_t group, uint32_t lane, uint32_t flow);

/* Tells the control thread of any change in the lane's state. */
void worker_report(struct running_lane *running);

/* echo.c. Receiving says if the packet was an echo's; polling returns the next deadline. */
void echo_start(struct worker *worker, struct echo *echo);
bool echoes_receive(struct worker *worker, const struct wire_header *header, uint32_t bytes);
uint64_t echoes_poll(struct worker *worker);
