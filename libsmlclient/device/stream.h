/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Operations on device memory.
 *
 * The posting thread queues every command of an operation on the caller's stream. For each step:
 * copy its input out and raise `loaded`; later, wait for `finished` and copy its output in. Whoever
 * drives the group relays these counters to and from the rings, and needs no driver call for that.
 * So a stream never depends on a command queued after it, nor on a thread that cudaFree() or the
 * loading of a kernel could block, and one store to `finished` releases it after a failure.
 */
#pragma once

#include "libsmlclient/group.h"

/* Sets request->device, if the call is on one, and refuses memory of the wrong kind. */
int stream_find_device(struct sml_request *request, const struct sml_call *call);

/* Plans the request and gives it a channel. The context has been entered. */
int stream_reserve(struct sml_request *request, void *stream);

/* Gives the request its steps, which stream_queue_commands() must follow. Group's lock held. */
void stream_claim_steps(struct sml_request *request);

/*
 * May wait for room in the stream, so the group's lock is not held. The context has been entered.
 */
int stream_queue_commands(const struct sml_request *request, void *stream);

/* The rest run under the group's lock. */

/* Whether the stream has got as far as the operation. */
bool stream_has_started(const struct sml_request *request);

/* Whether it has run all of the operation's commands. */
bool stream_has_ended(const struct sml_request *request);

/* As staging_fill() and staging_drain(). Draining IPC_ALL_MARKS lets the stream run to the end. */
bool stream_fill(struct sml_request *request);
bool stream_drain(struct sml_request *request, uint32_t finished_marks);
