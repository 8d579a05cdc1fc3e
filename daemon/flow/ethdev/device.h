/* SPDX-License-Identifier: Apache-2.0 */
/* One ethdev: what its driver can do, and its queues, offloads and interrupts. */
#pragma once

#include "flow/ethdev/devargs.h"
#include "flow/port.h"

#define DEVICE_MAX_QUEUES (2 * SETTINGS_MAX_LCORES)

/* What a driver's capabilities do not tell. */
enum quirk {
	QUIRK_ISOLATES_ONCE_STARTED = 1 << 0, /* an earlier call succeeds and does nothing */
	QUIRK_NO_RULE_TO_QUEUE_0 = 1 << 1,
	QUIRK_POWER_OF_TWO_QUEUES = 1 << 2,
	QUIRK_SPREADS_WITHOUT_RSS = 1 << 3,
	QUIRK_IGNORES_MTU = 1 << 4,   /* refuses one above 1500, and passes any frame */
	QUIRK_SLOW_OFFLOADS = 1 << 5, /* they are software, and slower than ours */
	QUIRK_INCORRUPTIBLE = 1 << 6, /* frames never leave memory, so need no checksum */
	QUIRK_FED_BY_KERNEL = 1 << 7, /* a queue is a descriptor that can be polled */
	QUIRK_BIFURCATED = 1 << 8,    /* the kernel keeps an interface, whose MTU the driver sets */
	QUIRK_NEEDS_PSEUDO_SUM =
		1 << 9, /* in UDP's checksum, and has no tx_prepare to put it there */
	QUIRK_BAD_INTERRUPTS = 1 << 10, /* they are offered, but must not be used */
	QUIRK_SMALL_BUFFERS = 1 << 11,	/* fills only part of an mbuf, and cannot chain them */
};

/* Lcore n sends on queue n % queues, and polls each queue q where q % pollers == n. */
struct queue_plan {
	uint16_t queues;
	uint16_t pollers;
	bool rss;
};

struct device {
	const struct port *port;
	struct devargs args;
	uint16_t id;
	struct rte_eth_dev_info info;
	unsigned quirks;
	char interface[IFNAMSIZ]; /* the kernel's, on a bifurcated device; else "" */
	uint32_t interface_mtu;	  /* as it was found; 0 without one */
	bool leaves_arp_to_kernel;
	struct queue_plan plan;
	bool is_started;
	bool is_isolated;
	bool offloads_checksum; /* UDP's, when sending */
	bool has_interrupts;
	uint16_t queues_without_interrupts; /* a number for which they were tried in vain */
};

/* Probes a virtual device, or finds the hardware that the EAL probed, and owns its port. */
int device_find(struct device *device, struct error *error);

/* What the device is configured with. It may exceed the port's. */
uint32_t device_mtu(const struct device *device);

/* Once it is stopped. */
void device_close(struct device *device);

/* How many queues to use when `wanted` would be ideal. */
uint16_t device_fit_queues(const struct device *device, uint32_t wanted);
uint64_t device_rss_types(const struct device *device);

/* Stops, configures and starts the device. A memif is started later, by its relay. */
int device_start(struct device *device, struct queue_plan plan, struct error *error);
