/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Which MAC each address has, and whether two hosts claim one. No I/O or clock: ARP packets and
 * the time come in, and requests go out. Any thread may call; a MAC may be read without the lock.
 *
 * Every request is a broadcast that tells all hosts its sender's MAC. The table keeps what it
 * overhears, and asks for a few addresses at a time, so n hosts need about n requests, not n * n.
 */
#pragma once

#include "flow/inet/frame.h"

#include <pthread.h>

#define MAX_NEIGHBOURS 4096

struct neighbour {
	uint32_t ip;	      /* 0 if the MAC was given */
	_Atomic uint64_t mac; /* 0 until it is known */
	uint32_t references;  /* 0: only overheard, and free to be reused */
	uint32_t unanswered;  /* requests */
	uint64_t heard_ns;
	uint64_t changed_ns;
	uint64_t due_ns;    /* of the next request */
	uint64_t other_mac; /* which had the address before, or has it too */
	uint64_t conflict_until_ns;
};

struct neighbours {
	pthread_mutex_t lock;
	const struct local_address *local;
	struct subnet_address subnet;
	uint32_t gateway;
	bool kernel_answers;	 /* it shares our address */
	bool announces;		 /* with the next probe */
	struct neighbour self;	 /* its heard_ns is when the last probe went out */
	_Atomic uint64_t due_ns; /* when to call neighbours_send_requests() */
	_Atomic uint32_t used;	 /* later entries have never been used */
	struct neighbour entries[MAX_NEIGHBOURS];
};

/* Finds the next hop to an address. given_mac is 0 unless it is known without ARP. */
int neighbours_get(struct neighbours *table, uint32_t ip, uint64_t given_mac, uint64_t now_ns,
		   struct neighbour **neighbour, struct error *error);
void neighbours_put(struct neighbours *table, struct neighbour *neighbour);

/* 0 if exactly one host has the neighbour's address, which may be table->self. */
int neighbours_check(struct neighbours *table, const struct neighbour *neighbour, uint64_t now_ns,
		     struct error *error);

/* When the link has come up: announces our address and asks for every other. */
void neighbours_restart(struct neighbours *table);

/* Returns true if the packet needs a reply. */
bool neighbours_receive(struct neighbours *table, const struct arp *arp, uint64_t now_ns);

/* Calls send() for up to `most` of the requests that are due, each to be broadcast. */
void neighbours_send_requests(struct neighbours *table, uint64_t now_ns, uint32_t most,
			      void (*send)(void *context, const struct arp *request),
			      void *context);
