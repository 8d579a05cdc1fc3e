/* SPDX-License-Identifier: Apache-2.0 */
/* What all workers of a SwitchML session must agree on, since the protocol negotiates nothing. */
#pragma once

#include "core/error.h"

struct switchml_shape {
	uint32_t workers;	  /* N */
	uint32_t threads;	  /* T */
	uint32_t window;	  /* W: max_outstanding_packets / T */
	uint32_t packet_elements; /* K */
};

/* 0 if a switch can serve this shape; otherwise explains. */
int switchml_shape_check(const struct switchml_shape *shape, struct error *error);

/* A slice advances as long as this much input, from its first undelivered element, is readable. */
uint64_t switchml_lookahead_bytes(const struct switchml_shape *shape);

/* A thread's jobs use W slots from here on. Stock workers leave the next W unused. */
static inline uint32_t
switchml_first_slot(const struct switchml_shape *shape, uint32_t thread)
{
	return 2 * shape->window * thread;
}
