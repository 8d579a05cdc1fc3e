/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Which MAC each address has, and whether two stations claim one. No I/O or clock: ARP packets and
 * the time come in, and requests go out. The control thread owns the entries and decides when to
 * ask; any worker may fill in an answer.
 */
#pragma once

#include "core/error.h"
#include "core/settings.h"
#include "flow/frame.h"

#include <stdatomic.h>

#define MAX_NEIGHBOURS 4096

/* A second station that claims an address. */
struct rival {
	_Atomic uint64_t mac;
	_Atomic uint64_t conflict_until_ns;
};

struct neighbour {
	uint32_t ip;
	_Atomic uint32_t next_hop; /* 0: the entry is free, or its MAC was given */
	/* The MAC, 0 until it is known, under a count of reuses that makes a late answer miss. */
	_Atomic uint64_t binding;
	_Atomic uint64_t heard_ns;
	_Atomic uint64_t changed_ns;
	_Atomic uint64_t asked_ns;
	_Atomic bool ask;
	struct rival rival;
	uint32_t references;
};

struct neighbours {
	const struct station *station;
	struct subnet_address subnet;
	uint32_t gateway;
	bool kernel_answers; /* it shares our address */
	struct rival rival;  /* for our own address */
	uint64_t probed_ns;
	_Atomic bool probe;
	_Atomic bool announce;
	_Atomic bool has_requests;
	_Atomic uint32_t used; /* entries from here on have never been */
	struct neighbour entries[MAX_NEIGHBOURS];
};

/* ---- Control thread ---- */

int neighbours_get(struct neighbours *table, uint32_t ip, uint64_t given_mac,
		   struct neighbour **neighbour, struct error *error);
void neighbour_put(struct neighbour *neighbour);
int neighbour_check(const struct neighbour *neighbour, uint64_t now_ns, struct error *error);

/* Marks the requests that are due. */
void neighbours_refresh(struct neighbours *table, uint64_t now_ns);

/* ---- Any thread ---- */

static inline uint64_t
neighbour_mac(const struct neighbour *neighbour)
{
	return atomic_load_explicit(&neighbour->binding, memory_order_relaxed) & MAC_BROADCAST;
}

/* The rival's MAC while a conflict is recent, else 0. */
uint64_t rival_mac(const struct rival *rival, uint64_t now_ns);

/* When the link has come up: tells of our address and asks for every other. */
void neighbours_restart(struct neighbours *table);

/* Marks a request for a neighbour that a packet was meant for, unless one has just gone out. */
void neighbours_miss(struct neighbours *table, const struct neighbour *neighbour, uint64_t now_ns);

void neighbours_learn(struct neighbours *table, uint32_t ip, uint64_t mac, uint64_t now_ns);

/* Returns true if the packet needs a reply, which it stores. */
bool neighbours_receive(struct neighbours *table, const struct arp *arp, uint64_t now_ns,
			struct arp *reply);

/* Calls send() for each marked request, to be broadcast, and unmarks it. */
void neighbours_send_requests(struct neighbours *table, uint64_t now_ns,
			      void (*send)(void *context, const struct arp *request),
			      void *context);
