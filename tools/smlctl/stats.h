/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The client side of the stats socket: one JSON object a line, each way. A request names its
 * "command", and a reply that has an "error" is a failure.
 *
 * Functions that return an int return an exit_code and have printed the reason for a failure.
 */
#pragma once

#include <jansson.h>

#define STATS_TIMEOUT_MS 5000

struct stats;

/* socket_path is the client socket's, as in invocation.socket. */
int stats_open(const char *socket_path, struct stats **stats);
void stats_close(struct stats *stats);

/* Takes the reference to request. The caller frees *reply, which is NULL after a failure. */
int stats_ask(struct stats *stats, json_t *request, int timeout_ms, json_t **reply);
int stats_ask_status(struct stats *stats, json_t **reply);

/* The reply to "status". Prints nothing, and gives NULL and errno if there is none. */
json_t *stats_probe(const char *socket_path);
