/* SPDX-License-Identifier: Apache-2.0 */
/* This daemon, as every part of the control thread sees it. No other thread touches any part. */
#pragma once

#include "config/settings.h"
#include "flow/transport.h"
#include "ipc/messages.h"
#include "ipc/units.h"
#include "lcore/lcores.h"
#include "util/text.h"

#include <stdio.h>

#define TICK_MS 100

/* What a daemon tells others about itself. */
struct daemon_info {
	uint64_t id; /* random, and new at each start */
	uint32_t version_min;
	uint32_t version_max;
	uint32_t features;
	char name[NODE_NAME_BYTES];
	char rack[NODE_NAME_BYTES];	 /* "": unknown */
	char address[IPC_ADDRESS_BYTES]; /* of its control port */
	uint32_t host_tag;		 /* its network_host_tag(); 0 from the first release */
	uint32_t lcores;		 /* of its first port */
	uint32_t all_lcores;		 /* 0 from the first release */
	bool aggregates;
	bool seals; /* it joins only groups that are sealed */

	/* Of its first port, if it has one. */
	struct endpoint endpoint;
	char mac[MAC_TEXT_BYTES];
	uint32_t mtu;
	uint32_t speed_mbps;

	struct rail_list rails; /* all its ports; none from the first release */
};

_Static_assert(MAX_RAILS == SETTINGS_MAX_PORTS, "every port is a rail");

struct control_counters {
	uint64_t groups_started, groups_failed, joins_refused;
	uint64_t clients_accepted, clients_refused, clients_dropped;
	uint64_t peers_rejected; /* stray, malformed or unauthenticated TCP connections */
};

struct self {
	const struct settings *settings;
	struct transport *transport; /* the first of lcores->rails; NULL without one */
	struct lcores *lcores;
	struct daemon_info info;
	uint16_t control_port;
	struct error no_rdma; /* why a private daemon's groups go without; "" while they may try */

	/* Of the event being handled. Each call from the outside world brings the time with it. */
	uint64_t now_ns;
	uint64_t started_ns;
	bool draining; /* new jobs are refused */
	bool stopping;
	bool has_garbage; /* a member is gone or a group has ended, and may not be freed yet */
	bool is_quiet; /* no member or group has a timer, nor has had an event since that was so */
	struct control_counters counters;
};

static inline struct transport_info
self_rail_info(const struct self *self, uint32_t rail)
{
	struct transport *transport = self->lcores->rails[rail].transport;
	struct transport_info info;

	transport->ops->get_info(transport, &info);
	return info;
}

/* A client whose daemon is silent for this long gives it up, leaving time to report it. */
static inline uint32_t
self_silence_ms(const struct self *self)
{
	return self->settings->control.peer_timeout_ms / 4 * 3;
}

/* Whether another host has lately claimed the address of one of its ports. */
static inline bool
self_has_address_conflict(const struct self *self)
{
	bool any = false;

	for (uint32_t rail = 0; rail < self->lcores->rail_count; rail++) {
		any |= self_rail_info(self, rail).address_conflict;
	}
	return any;
}
