/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One lane of one group on one daemon: the whole protocol, with no I/O and no clock. It reads the
 * local ranks' rings, and moves and combines its share of their blocks. One thread owns a lane.
 */
#pragma once

#include "plan/lane_setup.h"
#include "proto/link/io.h"

struct lane;

/* The lane starts by proving its paths. */
struct lane *lane_create(const struct lane_setup *setup, const struct lane_io *io, uint64_t now_ns);
void lane_destroy(struct lane *lane);

/* Takes a packet that wire_header_of() accepts, and whose group and lane are this one's. */
void lane_receive(struct lane *lane, struct packet *packet, uint64_t now_ns);

/* The caller keeps the packet. False if the lane has no use for it. */
bool lane_receive_from_switch(struct lane *lane, const struct packet *packet, uint64_t now_ns);

/*
 * Does a bounded amount of work, and returns whether there was any. If not, nothing happens until a
 * packet arrives, a rank writes to its rings, the lane is told something, or its deadline passes.
 */
bool lane_poll(struct lane *lane, uint64_t now_ns);

/* When lane_expire() and a poll are due, or NEVER. It can move earlier in any lane_poll(). */
uint64_t lane_deadline(const struct lane *lane);
void lane_expire(struct lane *lane, uint64_t now_ns);

/* Whether every link has carried a full-size packet. */
bool lane_proved(struct lane *lane);

enum collectives_state {
	COLLECTIVES_IDLE,
	COLLECTIVES_JUST_FINISHED, /* in the last poll; only lane 0 tells */
	COLLECTIVES_RUNNING,	   /* every local rank has posted one that is unfinished */
};

enum collectives_state lane_collectives(const struct lane *lane);

/* Whether the peers have everything that this lane sent. */
bool lane_drained(const struct lane *lane);

/* NULL while the lane works. After a fault it halts: it sends nothing and touches no rank. */
const struct fault *lane_fault(const struct lane *lane);

/* Each aggregator that the lane has given up by itself, once. It goes on without them. */
bool lane_take_dead_path(struct lane *lane, struct fault *fault);

/* Lets go of a local rank's memory. */
struct departure lane_detach(struct lane *lane, uint32_t index);

/* A rank, on any host, will take no part from collective finished_ops on. */
void lane_note_departure(struct lane *lane, uint32_t rank, uint32_t finished_ops, uint64_t now_ns);

/* A host has delivered all that it will and needs nothing more, or an aggregator is lost. */
void lane_close_link(struct lane *lane, uint32_t node);

/* One that has been appended to the layout. It gets blocks once the whole team has proved it. */
void lane_add_aggregator(struct lane *lane, uint32_t node, uint64_t now_ns);

/* Tells the local ranks whether they must ring the doorbell. Poll once more before sleeping. */
void lane_set_asleep(struct lane *lane, bool asleep);
