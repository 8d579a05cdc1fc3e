/* SPDX-License-Identifier: Apache-2.0 */
#include "core/switchml_shape.h"

#include "core/switchml_wire.h"

#include <errno.h>

int
switchml_shape_check(const struct switchml_shape *shape, struct error *error)
{
	bool large = shape->packet_elements == SWITCHML_LARGE_ELEMENTS;

	if (!large && shape->packet_elements != SWITCHML_SMALL_ELEMENTS)
		return error_set(error, -EINVAL,
				 "A SwitchML packet cannot hold %u elements; set "
				 "switchml.packet_elements to 64 or 256.",
				 shape->packet_elements);
	if (shape->workers == 0 || shape->workers > SWITCHML_MAX_WORKERS)
		return error_set(error, -E2BIG, "A SwitchML switch serves 1 to %d hosts, not %u.",
				 SWITCHML_MAX_WORKERS, shape->workers);
	if (large && shape->workers > SWITCHML_MAX_WORKERS_LARGE)
		return error_set(
			error, -E2BIG,
			"With 256 elements a packet a SwitchML switch serves %d hosts, not "
			"%u; set switchml.packet_elements to 64.",
			SWITCHML_MAX_WORKERS_LARGE, shape->workers);
	if (shape->threads == 0 || shape->window == 0 ||
	    shape->window > switchml_widest_window(shape->threads))
		return error_set(
			error, -EINVAL,
			"%u threads with %u packets each do not fit a SwitchML switch; set "
			"switchml.max_outstanding_packets between switchml.threads and %d.",
			shape->threads, shape->window, SWITCHML_SLOTS / 2);
	return 0;
}

uint64_t
switchml_lookahead_bytes(const struct switchml_shape *shape)
{
	/* The packet with a block's values carries the exponent of the block one window on. */
	return ((uint64_t)shape->window + 1) * shape->packet_elements * sizeof(float);
}
