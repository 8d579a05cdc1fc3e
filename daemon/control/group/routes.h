/* SPDX-License-Identifier: Apache-2.0 */
/* The transports' paths that a group's lanes send on. Each call takes the array of all lanes. */
#pragma once

#include "control/self.h"
#include "plan/failure.h"

/* Fails unless at least one rail has a route to each node. routes_close() must follow anyway. */
int routes_open(const struct self *self, struct lane_handle *lanes, struct failure *failure);
void routes_close(const struct self *self, struct lane_handle *lanes);

/* The same for one node. */
int routes_add(const struct self *self, struct lane_handle *lanes, uint32_t node,
	       struct failure *failure);

/* Probes can get through although two hosts answer for one address. This finds that out. */
int routes_check(const struct self *self, const struct lane_handle *lanes, struct failure *failure);

/* What the transport holds against one lane's route, or NULL. */
const char *routes_complaint(const struct self *self, const struct lane_handle *lane, uint32_t node,
			     struct error *error);
