/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A lane's SwitchML thread. It walks the admitted collectives beside the lane's roles, and sums its
 * slice of each one that the switch takes. Lane 0 still compares the calls over the links.
 */
#pragma once

#include "core/packet.h"
#include "ipc/call.h"

struct lane;
struct switchml_lane;

/* Sets lane->switchml if the lane runs a thread. False if out of memory. */
bool switchml_lane_create(struct lane *lane);
void switchml_lane_destroy(struct switchml_lane *self);

/* The same answer on every lane of every host. */
bool switchml_lane_takes(const struct lane *lane, const struct call *call);

/* The caller keeps the packet. */
void switchml_lane_receive(struct switchml_lane *self, const struct packet *packet);

/* Returns whether a collective has moved; resends do not count. */
bool switchml_lane_poll(struct switchml_lane *self);

/* As in struct ipc_lane. */
uint64_t switchml_lane_position(const struct switchml_lane *self);

uint64_t switchml_lane_deadline(const struct switchml_lane *self);
void switchml_lane_expire(struct switchml_lane *self);
