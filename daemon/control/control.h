/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The control thread's parts, and which of them gets each event. None of this does I/O or reads a
 * clock: run.c supplies sockets and time, and so does the simulator.
 */
#pragma once

#include "control/admin/context.h"
#include "control/group/groups.h"
#include "control/rendezvous/rendezvous.h"

struct control {
	struct self self;
	struct peers peers;
	struct clients clients;
	struct rendezvous rendezvous;
	struct groups groups;
	struct admin admin;
	uint64_t stopping_ns; /* since when */
};

/* The caller then fills in self.info, peers.io, clients.io and any key. */
void control_init(struct control *control, const struct settings *settings, struct lcores *lcores,
		  uint64_t now_ns);

/* Every TICK_MS: heartbeats, retries and deadlines. */
void control_tick(struct control *control, uint64_t now_ns);

/* When lcores->to_control has mail. */
void control_take_mail(struct control *control, uint64_t now_ns);

/* After any event: announces lost connections, and frees what has ended. */
void control_settle(struct control *control, uint64_t now_ns);

/* Begins to fail all work. Events and ticks must go on until control_has_stopped(). */
void control_stop(struct control *control, uint64_t now_ns);
bool control_has_stopped(const struct control *control);

void control_destroy(struct control *control);
