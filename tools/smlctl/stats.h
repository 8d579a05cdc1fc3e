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

/* Connects, asks once and closes. Takes the reference to request; the caller frees *reply. */
int stats_request(const char *socket_path, json_t *request, int timeout_ms, json_t **reply);

/* socket_path is the client socket's, as in invocation.socket. */
int stats_open(const char *socket_path, struct stats **stats);
void stats_close(struct stats *stats);

/* Takes the reference to request. */
int stats_send(struct stats *stats, json_t *request);

/* The next line, for the caller to free. *reply is NULL after a failure. */
int stats_receive(struct stats *stats, int timeout_ms, json_t **reply);

/* The reply to "status". Prints nothing, and gives NULL and errno if there is none. */
json_t *stats_probe(const char *socket_path);
