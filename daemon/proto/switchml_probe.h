/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A full-size request on a slot that jobs never use. The first answer proves that every worker
 * reaches the switch and has the same shape. From then on the switch answers each repeat by itself,
 * which tells a live session with a late worker from a dead one. Stock workers send no probe.
 */
#pragma once

#include "core/packet.h"
#include "core/switchml_shape.h"

enum switchml_probe_verdict {
	SWITCHML_PROBE_UNRELATED,
	SWITCHML_PROBE_RIGHT,
	SWITCHML_PROBE_WRONG
};

void switchml_probe_write(const struct switchml_shape *shape, uint32_t thread,
			  struct packet *packet);
enum switchml_probe_verdict switchml_probe_judge(const struct switchml_shape *shape,
						 uint32_t thread, const struct packet *packet);
