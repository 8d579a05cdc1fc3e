/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Keeps a memif link connected, and its disconnection harmless.
 *
 * The driver handles its control socket on DPDK's interrupt thread, and when the peer goes it
 * unmaps the rings without regard for who is polling them. So the workers use the rings only while
 * that thread is held in an alarm callback here, which watches the same socket and shuts the gate
 * before it lets the driver see anything. A client's reconnections run on that thread too.
 */
#pragma once

#include "flow/devargs.h"
#include "flow/gate.h"

struct memif_guard;

/* Takes over starting the configured port, and the gate. on_connect runs on the other thread. */
struct memif_guard *memif_guard_start(uint16_t port_id, const struct devargs *devargs,
				      struct gate *gate, void (*on_connect)(void *), void *context);

/* Stops the port. The driver hears nothing more, so the caller may close it. */
void memif_guard_stop(struct memif_guard *guard);
