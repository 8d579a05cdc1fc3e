/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/routes.h"

#include "plan/lane_end.h"

#include <errno.h>

static struct transport *
transport_of(const struct self *self, const struct lane_handle *lane)
{
	return self->lcores->rails[lane->rail].transport;
}

static int
blame(const struct group_layout *layout, uint32_t node, struct failure *failure)
{
	failure->kind = FAILURE_NO_ROUTE;
	failure->node = node;
	failure_describe(failure, layout, failure->error.text, NULL);
	return failure->error.code;
}

/* Returns whether the lane has a path. */
static bool
open_route(const struct self *self, struct lane_handle *lanes, uint32_t index, uint32_t node,
	   struct error *error)
{
	const struct group_layout *layout = lanes->setup.layout;
	struct transport *transport = transport_of(self, &lanes[index]);
	struct lane_end end = group_lane_end(layout, node, index);
	struct lane_route *route = &lanes[index].routes[node];
	uint32_t first = 0;

	while (!group_lanes_share_path(layout, node, first, index)) {
		first++;
	}
	*route = (struct lane_route){lanes[first].routes[node].path, end.slot, first != index};
	if (first == index &&
	    transport->ops->open_path(transport, end.endpoint, NULL, &route->path, error) != 0) {
		route->path = NULL;
	}
	return route->path != NULL;
}

int
routes_add(const struct self *self, struct lane_handle *lanes, uint32_t node,
	   struct failure *failure)
{
	const struct group_layout *layout = lanes->setup.layout;
	bool any = false;

	for (uint32_t index = 0; index < layout->lanes; index++) {
		any |= open_route(self, lanes, index, node, &failure->error);
	}
	return any ? 0 : blame(layout, node, failure);
}

int
routes_open(const struct self *self, struct lane_handle *lanes, struct failure *failure)
{
	const struct group_layout *layout = lanes->setup.layout;

	for (uint32_t node = 0; node < layout->nodes; node++) {
		if (group_has_link(layout, node) && routes_add(self, lanes, node, failure) != 0) {
			return failure->error.code;
		}
	}
	return 0;
}

void
routes_close(const struct self *self, struct lane_handle *lanes)
{
	const struct group_layout *layout = lanes->setup.layout;

	for (struct lane_handle *lane = lanes; lane < lanes + layout->lanes; lane++) {
		struct transport *transport = transport_of(self, lane);

		for (uint32_t node = 0; lane->routes != NULL && node < layout->nodes; node++) {
			struct lane_route *route = &lane->routes[node];

			if (route->path != NULL && !route->is_shared) {
				transport->ops->close_path(transport, route->path);
			}
			route->path = NULL;
		}
	}
}

const char *
routes_complaint(const struct self *self, const struct lane_handle *lane, uint32_t node,
		 struct error *error)
{
	struct transport *transport = transport_of(self, lane);
	const struct path *path = lane->routes[node].path;

	return path != NULL && transport->ops->check_path(transport, path, error) != 0 ? error->text
										       : NULL;
}

/* The lanes of a rail that is merely down go by another. */
static bool
reaches(const struct self *self, const struct lane_handle *lanes, uint32_t node,
	struct error *error)
{
	bool any = false;

	for (const struct lane_handle *lane = lanes; lane < lanes + lanes->setup.layout->lanes;
	     lane++) {
		if (lane->routes[node].path == NULL || lane->routes[node].is_shared) {
			continue;
		}
		if (routes_complaint(self, lane, node, error) == NULL) {
			any = true;
		} else if (error->code == -EADDRINUSE) {
			return false;
		}
	}
	return any;
}

int
routes_check(const struct self *self, const struct lane_handle *lanes, struct failure *failure)
{
	const struct group_layout *layout = lanes->setup.layout;

	for (uint32_t node = 0; node < layout->nodes; node++) {
		if (group_has_link(layout, node) && !reaches(self, lanes, node, &failure->error)) {
			return blame(layout, node, failure);
		}
	}
	return 0;
}
