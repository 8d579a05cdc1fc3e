/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One lane of one group on one daemon: the whole protocol, with no I/O and no clock. It reads the
 * local ranks' rings, and moves and combines its share of their blocks. One thread owns a lane.
 */
#pragma once

#include "core/lane_setup.h"
#include "proto/io.h"

struct lane;

/* Once, before any lane. Returns the name of the arithmetic kernels that it chose. */
const char *protocol_init(void);

/* NULL if out of memory. The lane starts by proving its paths. */
struct lane *lane_create(const struct lane_setup *setup, const struct lane_io *io, uint64_t now_ns);
void lane_destroy(struct lane *lane);

/* Takes a packet that wire_header_of() accepts, and whose group and lane are this one's. */
void lane_receive(struct lane *lane, struct packet *packet, uint64_t now_ns);

/* Takes a packet from the group's switch to the port of this lane's SwitchML thread. */
void lane_receive_from_switch(struct lane *lane, struct packet *packet, uint64_t now_ns);

/*
 * Does a bounded amount of work, and returns whether there was any. If not, nothing happens until a
 * packet arrives, a rank writes to its rings, the lane is told something, or its deadline passes.
 */
bool lane_poll(struct lane *lane, uint64_t now_ns);

/* When lane_expire() is due, or NEVER. It can move earlier in any lane_poll(). */
uint64_t lane_deadline(const struct lane *lane);
void lane_expire(struct lane *lane, uint64_t now_ns);

/* Whether every link has carried a full-size packet. */
bool lane_proved(struct lane *lane);

/* Whether the peers have everything that this lane sent. */
bool lane_drained(const struct lane *lane);

/* NULL while the lane works. After a fault it halts: it sends nothing and touches no rank. */
const struct fault *lane_fault(const struct lane *lane);

/* Lets go of a local rank's memory. */
struct departure lane_detach(struct lane *lane, uint32_t index);

/* A rank, on any host, will take no part from collective finished_ops on. */
void lane_note_departure(struct lane *lane, uint32_t rank, uint32_t finished_ops, uint64_t now_ns);

/* A node has delivered all that it will, and needs nothing more. */
void lane_close_link(struct lane *lane, uint32_t node);

/* Tells the local ranks whether they must ring the doorbell. Poll once more before sleeping. */
void lane_set_asleep(struct lane *lane, bool asleep);
