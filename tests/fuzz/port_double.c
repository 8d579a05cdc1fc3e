/* SPDX-License-Identifier: Apache-2.0 */
/* A port that carries nothing, and counts the neighbours that the control thread holds. */
#include "world.h"

#include <errno.h>

void
port_maintain(struct port *port)
{
}

void
port_get_stats(struct port *port, struct port_stats *stats)
{
	*stats = (struct port_stats){0};
}

void
port_get_worker_stats(struct port *port, uint32_t worker, struct port_stats *stats)
{
	port_get_stats(port, stats);
}

void
port_get_info(struct port *port, struct port_info *info)
{
	*info = (struct port_info){.steering = "single",
				   .ip = port->ip,
				   .mtu = 1500,
				   .link_up = true,
				   .buffer_bytes = 2048,
				   .buffers_to_lend = 400};
}

int
port_neighbour_get(struct port *port, uint32_t ip, const uint8_t *mac, struct neighbour **neighbour,
		   struct error *error)
{
	if (ip >> 24 != port->ip >> 24) {
		return error_set(error, -ENETUNREACH, "No route.");
	}
	port->neighbours++;
	*neighbour = (struct neighbour *)port;
	return 0;
}

void
port_neighbour_put(struct port *port, struct neighbour *neighbour)
{
	REQUIRE(neighbour == (struct neighbour *)port && port->neighbours-- > 0);
}

int
port_neighbour_check(struct port *port, const struct neighbour *neighbour, struct error *error)
{
	REQUIRE(neighbour == (struct neighbour *)port);
	return 0;
}

int
port_capture_start(struct port *port, uint32_t snap_bytes, struct error *error)
{
	if (port->capturing) {
		return error_set(error, -EBUSY, "A capture is running.");
	}
	port->capturing = true;
	return 0;
}

uint32_t
port_capture_drain(struct port *port, uint32_t max_frames, port_frame_fn *take, void *context)
{
	REQUIRE(port->capturing);
	return 0;
}

uint64_t
port_capture_dropped(struct port *port)
{
	return 0;
}

void
port_capture_stop(struct port *port)
{
	port->capturing = false;
}
