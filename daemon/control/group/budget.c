/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/budget.h"

#include "plan/lane_end.h"
#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <stdlib.h>

/* An owner sends a result to all its peers at once, from the half that is for sending. */
#define BUFFERS_PER_NODE 3

/* For each of a rail's queues. */
static uint32_t
limit_of(const struct self *self, uint32_t rail, bool aggregates)
{
	uint64_t budget_bytes = self->settings->aggregator.budget_mib * MIB;
	uint32_t queues = MAX(self->lcores->count, self->lcores->rail_count);
	struct transport_info nic = self_rail_info(self, rail);

	if (!aggregates) {
		return nic.buffers_reservable / 2 * 3 / 4;
	}
	return budget_bytes == 0
		       ? UINT32_MAX
		       : (uint32_t)MIN(budget_bytes / nic.buffer_bytes / queues, UINT32_MAX);
}

static struct buffer_account *
open_account(struct buffer_budget *budget, const struct self *self, uid_t user, bool aggregates)
{
	struct buffer_account *account;

	LIST_FOREACH (account, &budget->accounts, entry) {
		if (account->aggregates == aggregates && account->user == user) {
			return account;
		}
	}
	account = must_alloc(1, sizeof(*account));
	account->user = user;
	account->aggregates = aggregates;
	for (uint32_t rail = 0; rail < self->lcores->rail_count; rail++) {
		uint32_t limit = limit_of(self, rail, aggregates);

		for (uint32_t i = 0; i < SETTINGS_MAX_LCORES; i++) {
			account->queue[rail][i].limit = limit;
		}
	}
	LIST_INSERT_HEAD(&budget->accounts, account, entry);
	return account;
}

/* A window whose links' credits, which are powers of two, fit into a lane's socket together. */
static uint32_t
socket_window(const struct group_layout *layout, uint32_t receive_bytes)
{
	uint32_t peers = MAX(layout->nodes - 1, 1), credit = 1;

	while (2 * credit * peers <= receive_bytes / layout->block_bytes) {
		credit *= 2;
	}
	return credit * peers;
}

uint32_t
budget_window(const struct self *self, const struct group_layout *layout, uint32_t lane)
{
	struct lane_end end = group_lane_end(layout, layout->self, lane);
	uint32_t lanes_per_queue = howmany(end.lanes, self->lcores->rails[end.rail].lcores.count);
	uint32_t window =
		self->settings->memory.window_kib * KIB / lanes_per_queue / layout->block_bytes;
	uint32_t receive_bytes = self_rail_info(self, end.rail).receive_bytes;

	/* Lanes beyond a port's number of sockets share them. */
	receive_bytes /= howmany(end.lanes, IPC_MAX_LANES);
	return receive_bytes > 0 ? MIN(window, socket_window(layout, receive_bytes)) : window;
}

int
budget_reserve(struct buffer_budget *budget, const struct self *self,
	       const struct group_layout *layout, struct reservation *reservation,
	       struct error *error)
{
	for (uint32_t lane = 0; lane < layout->lanes; lane++) {
		uint32_t rail = group_lane_end(layout, layout->self, lane).rail;

		if (self_rail_info(self, rail).buffers_reservable <
		    BUFFERS_PER_NODE * layout->nodes) {
			return error_set(error, -ENOMEM,
					 "The daemon on %s has too few packet buffers for a group "
					 "of %u hosts. Raise memory.buffers_mib.",
					 self->info.name, layout->hosts);
		}
	}
	reservation->window = budget_window(self, layout, 0);
	reservation->account = open_account(budget, self, reservation->user,
					    group_is_aggregator(layout, layout->self));
	reservation->account->groups++;
	return 0;
}

void
budget_release(struct reservation *reservation)
{
	struct buffer_account *account = reservation->account;

	reservation->account = NULL;
	if (account != NULL && --account->groups == 0) {
		LIST_REMOVE(account, entry);
		free(account);
	}
}

uint64_t
budget_lent(const struct buffer_budget *budget, uint32_t rail)
{
	uint64_t most = 0;

	for (uint32_t i = 0; i < SETTINGS_MAX_LCORES; i++) {
		const struct buffer_account *account;
		uint64_t lent = 0;

		LIST_FOREACH (account, &budget->accounts, entry) {
			lent += counter_get(&account->queue[rail][i].lent);
		}
		most = MAX(most, lent);
	}
	return most;
}
