/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Registers this host with a SwitchML controller, by the same calls as the stock client. Rank 0's
 * call erases whatever session the switch had. There is nothing to tear down afterwards.
 */
#pragma once

#include "util/error.h"

#include <net/ethernet.h>
#include <stdint.h>

struct event_base;
struct switchml_session;

struct switchml_address {
	uint8_t mac[ETHER_ADDR_LEN];
	uint32_t ip;
};

struct switchml_session_request {
	const char *controller; /* "host" or "host:port"; it outlives the session */
	uint32_t rank;
	uint32_t workers;
	uint32_t packet_elements;
	struct switchml_address address; /* ours */
	uint64_t session_id;		 /* rank 0's counts; by custom the time in nanoseconds */
	uint32_t timeout_ms;		 /* for all calls together */
};

/* Exactly one of the switch's address and error is not NULL. The session has been freed. */
typedef void switchml_session_done(void *context, const struct switchml_address *address,
				   const struct error *error);

/* Copies the request. Calls done once, later, from the loop. NULL without descriptors. */
struct switchml_session *switchml_session_start(struct event_base *base,
						const struct switchml_session_request *request,
						switchml_session_done *done, void *context);

/* Before done has been called; it then never is. */
void switchml_session_cancel(struct switchml_session *session);
