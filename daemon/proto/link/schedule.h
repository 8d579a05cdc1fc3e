/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Decides which queued packets go out. The links of one path take turns in its window. The links of
 * one lane send a train each, starting after this node, so that no two hosts aim at one receiver.
 */
#pragma once

#include "proto/link/link_state.h"

/* Puts the link in its path's line, or takes it out, according to what it has to send. */
void schedule_update(struct link *link);

/* Returns whether anything was sent, and lowers the set's flush_ns to when more can be. */
bool schedule_send(struct link_set *set);
