/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A NIC for LD_PRELOAD. It replaces the ethdev and rte_flow calls on a net_null port, refuses what
 * the model named by $DOUBLE_MODEL refuses, and moves real frames through the kernel's eth0,
 * steered by the rules that it accepted. Creating the file $DOUBLE_RESET makes it demand a reset.
 * $DOUBLE_FAULT lists defects that it then hides, for `smlctl selftest` to find. Misuse that would
 * crash or wedge real hardware aborts.
 */
#pragma once

#include "flow/compat.h"
#include "models.h"

#include <pthread.h>
#include <rte_timer.h>
#include <stdatomic.h>

#define DOUBLE_INTERFACE "eth0"
#define MAX_QUEUES 64
#define MAX_RULES 128

/* A field that is zero matches anything. All are in network order. */
struct match {
	uint16_t ether_type;
	uint16_t vlan;
	uint32_t address;
	uint8_t protocol;
	uint16_t port;
};

struct rte_flow {
	struct match match;
	uint16_t queue;
};

struct queue {
	struct rte_ring *frames;
	struct rte_mempool *pool;
	int interrupt_fd;
	_Atomic bool interrupt_enabled;
	_Atomic bool holds_frames;
	struct rte_epoll_event event;
};

struct nic {
	const struct model *model;
	const char *fault;
	int socket;
	struct rte_ether_addr mac;
	pthread_t wire_thread;
	_Atomic bool closing;
	_Atomic bool is_started;
	_Atomic bool is_wedged; /* until it is reset */

	pthread_mutex_t lock; /* between the wire thread and the calls that change the rest */
	struct rte_eth_conf conf;
	uint16_t queue_count;
	struct queue queues[MAX_QUEUES];
	bool is_isolated;
	struct rte_flow rules[MAX_RULES];
	uint32_t rule_count;
	uint16_t vlan_filter;
	rte_eth_dev_cb_fn callbacks[RTE_ETH_EVENT_MAX];
	void *callback_context;
	struct rte_timer watchdog;
};

extern struct nic nic;

#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition))                                                                  \
			rte_panic("the NIC double requires %s\n", #condition);                     \
	} while (0)

static inline bool
nic_has(enum trait trait)
{
	return (nic.model->traits & trait) != 0;
}

static inline bool
nic_suffers(const char *fault)
{
	return nic.fault != NULL && strstr(nic.fault, fault) != NULL;
}

/* double_ethdev.c */
void nic_fail(void);
struct queue *nic_interrupt_of(uint16_t queue_id);

/* double_wire.c */
void wire_open(void);
void wire_close(void);
void wire_set_burst_functions(uint16_t port_id);

/* double_flow.c: the queue for a frame, or -1 to drop it. */
int steer(const struct match *frame, uint32_t hash);
