/* SPDX-License-Identifier: Apache-2.0 */
/* One ethdev: what its driver can do, and its queues, offloads and interrupts. */
#pragma once

#include "flow/frame.h"
#include "flow/pool.h"

#define DEVICE_MAX_QUEUES (2 * SETTINGS_MAX_LCORES)

/* What a driver's capabilities do not tell. */
enum quirk {
	QUIRK_ISOLATES_ONCE_STARTED = 1 << 0, /* an earlier call succeeds and does nothing */
	QUIRK_NO_RULE_TO_QUEUE_0 = 1 << 1,
	QUIRK_POWER_OF_TWO_QUEUES = 1 << 2,
	QUIRK_SPREADS_WITHOUT_RSS = 1 << 3,
	QUIRK_IGNORES_MTU = 1 << 4,	     /* refuses one above 1500, and passes any frame */
	QUIRK_SLOW_OFFLOADS = 1 << 5,	     /* they are software, and slower than ours */
	QUIRK_INCORRUPTIBLE = 1 << 6,	     /* frames never leave memory */
	QUIRK_FED_BY_KERNEL = 1 << 7,	     /* a queue is a descriptor that can be polled */
	QUIRK_LEAVES_KERNEL_A_COPY = 1 << 8, /* so it needs no isolation to share a NIC */
};

/* Worker w sends on queue w if there is one, and polls each queue q where q % pollers == w. */
struct queue_plan {
	uint16_t queues;
	uint16_t pollers;
	bool rss;
};

struct device {
	const struct settings *settings;
	const struct devargs *devargs;
	const struct pool *pool;
	uint16_t id;
	struct rte_eth_dev_info info;
	unsigned quirks;
	struct queue_plan plan;
	bool offloads_checksum; /* UDP's, when sending */
	bool has_interrupts;
	bool refused_interrupts;
};

/* Probes a virtual device, or finds the hardware that the EAL probed. */
int device_find(struct device *device, struct error *error);

/* How many queues to use when `wanted` would be ideal. */
uint16_t device_fit_queues(const struct device *device, uint32_t wanted);
uint64_t device_rss_types(const struct device *device);

/* Configures the stopped device, and starts it unless it is a memif, which its guard starts. */
int device_start(struct device *device, struct queue_plan plan, struct error *error);
void device_stop(struct device *device);
