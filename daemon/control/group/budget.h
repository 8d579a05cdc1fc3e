/* SPDX-License-Identifier: Apache-2.0 */
/* Limits what each user's groups may borrow of an lcore's packet buffers. */
#pragma once

#include "control/self.h"

#include <sys/queue.h>
#include <sys/types.h>

/* Of one user, or of all the groups that this daemon aggregates for. */
struct buffer_account {
	struct buffer_share queue[SETTINGS_MAX_PORTS][SETTINGS_MAX_LCORES];
	LIST_ENTRY(buffer_account) entry;
	uid_t user;
	bool aggregates;
	uint32_t groups;
};

struct reservation {
	uid_t user;
	uint32_t window;		/* packets, for lane 0 */
	struct buffer_account *account; /* NULL until reserved, and once released */
};

/* Starts zeroed. */
struct buffer_budget {
	LIST_HEAD(, buffer_account) accounts;
};

/* For a group with more than one node. The caller has set the reservation's user. */
int budget_reserve(struct buffer_budget *budget, const struct self *self,
		   const struct group_layout *layout, struct reservation *reservation,
		   struct error *error);
void budget_release(struct reservation *reservation);

/* Of a lane in such a group, in packets. */
uint32_t budget_window(const struct self *self, const struct group_layout *layout, uint32_t lane);

/* A rail's buffers that are lent now, on the lcore that has lent most. */
uint64_t budget_lent(const struct buffer_budget *budget, uint32_t rail);
