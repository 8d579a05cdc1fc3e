/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The stats socket's connections. They take turns, and together get a bounded share of the control
 * thread. One that does not read its answer is not asked for its next request.
 */
#pragma once

#include "control/admin/context.h"

#include <sys/socket.h>

/* The line for a connection that is not taken. */
#define STATS_REFUSAL(text) "{\"error\":\"" text "\",\"schema\":" TEXT_OF(STATS_SCHEMA) "}\n"
#define TEXT_OF(number) __STRING(number)

struct event_base;

struct stats_server {
	struct admin *admin;
	struct event *turn;
	bool served_privileged; /* in the last turn */
};

void stats_server_init(struct stats_server *server, struct event_base *base, struct admin *admin);
void stats_server_destroy(struct stats_server *server);

/* For a listener whose context is the server. */
void stats_server_accept(void *context, int fd, const struct sockaddr *address);
