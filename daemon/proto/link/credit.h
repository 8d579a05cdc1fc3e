/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Lends an lcore's buffers to the streams that have work, and takes them back when it stops.
 *
 * Every stream always has BASE_CREDIT, so the oldest operation of every group can advance. That
 * credit reserves nothing: if the pool is short when it is used, the packet is kept on the heap.
 */
#pragma once

#include "proto/link/link_state.h"

/* A stream is short of credit, at either end. Collectives need all links, so all get more. */
void credit_warm(struct link *link, enum stream_id stream);

/* Moves the link's credit up with its streams' heads, as far as its share of the pool allows. */
void credit_grant(struct link *link);

/* Whether the peer may be waiting for credit that it has not been sure to hear of. */
bool credit_is_owed(const struct link *link);

/* When the lane will have been idle for long enough to lose its credit, or NEVER. */
uint64_t credit_idle_time(const struct link_set *set);

/* Returns whether credit was taken back. If so, the next packet must have a new number. */
bool credit_take_back(struct link *link);

/* Settles with the pool once the link's packets are gone. */
void credit_return(struct link *link);
