/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The lcores' use of memif's rings, which the driver sets up. The driver would copy each frame into
 * a ring and out again. Here a large datagram is lent instead: its packet points into the ring, and
 * its slot goes back to the sender once the packet is freed. Slots go back in order, so the loan of
 * a packet that is kept for long ends during a later receive.
 */
#pragma once

#include "flow/inet/inet.h"

/* One connection's shared memory, mapped apart from the driver so that packets can outlive it. */
struct memif_memory;

/* A ring as the client announces it. */
struct __attribute__((packed)) memif_ring_place {
	uint16_t flags;
	uint16_t queue;
	uint16_t region;
	uint32_t offset;
	uint8_t order;
};

/* The receiving end of one queue, across connections. Zero to begin with; one lcore uses it. */
struct memif_reader {
	alignas(RTE_CACHE_LINE_SIZE) struct memif_memory *memory;
	struct rte_mbuf **lent; /* by slot; each holds a reference */
	uint16_t size;
	uint16_t oldest;      /* the first slot that has not gone back */
	uint16_t next;	      /* the first that has not been read */
	uint64_t returned_ns; /* when `oldest` last moved, or nothing was lent */
};

struct memif_memory *memif_memory_create(bool is_server);
void memif_memory_release(struct memif_memory *memory);

/* These follow the client's handshake. They return false for what cannot be used. */
bool memif_memory_add_region(struct memif_memory *memory, uint16_t index, uint64_t bytes, int fd);
bool memif_memory_add_ring(struct memif_memory *memory, const struct memif_ring_place *place);

/* As rte_eth_rx_burst(), from the ring of that number in the current connection's memory. */
uint16_t memif_receive(struct memif_reader *reader, struct memif_memory *memory, uint16_t number,
		       struct port_queue *queue, struct rte_mbuf **frames, uint16_t room);

/* Ends all loans, and lets go of the memory. */
void memif_reader_reset(struct memif_reader *reader);

/* False if the other end wants interrupts or has short slots, as smld never does. */
bool memif_can_send(const struct memif_memory *memory, uint16_t number);

/* As a port's send_burst(). It gathers external payloads. */
int memif_send(const struct memif_memory *memory, uint16_t number, struct rte_mbuf **frames,
	       uint16_t count);
