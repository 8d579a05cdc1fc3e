/* SPDX-License-Identifier: Apache-2.0 */
/*
 * All that the rest of the daemon sees of SwitchML, on the control thread. The rendezvous decides
 * whether a group tries the switch. Such a plan takes two rounds. In the first each host reserves
 * its SwitchML ports, so that no call to the controller can evict a job that runs on any of them.
 * In the second they register and probe.
 */
#pragma once

#include "control/peer/message.h"
#include "control/self.h"

#include <jansson.h>

struct event_base;

/* Starts zeroed. */
struct switchml_plan {
	bool wanted;   /* by any rank */
	bool required; /* by any rank */
	bool planned;
	struct switch_settings settings; /* the first host's, which all must share */
	struct error obstacle;		 /* the first reason not to use the switch */
};

/* What a rank adds to its enrolment. */
struct switch_offer switchml_offer(const struct settings *settings, uint32_t offload);

void switchml_plan_take_offer(struct switchml_plan *plan, const struct enrol *enrol,
			      const char *host);

/* Keeps the next plan off the switch. */
void switchml_plan_veto(struct switchml_plan *plan, const char *reason);

/* Adds the decision to a plan. Fails if the group requires a switch and cannot have one. */
int switchml_plan_decide(struct switchml_plan *plan, uint32_t hosts, struct plan *message,
			 struct error *error);

/* This daemon's SwitchML ports, which one group has at a time. */
struct switchml_ports {
	struct self *self;
	struct event_base *base;
	struct switchml_host *owner;
};

/* failure is NULL if the switch has summed every thread's probe. */
typedef void switchml_ready_fn(void *context, const struct error *failure, uint64_t now_ns);

/* Reserves the ports, before the lanes start. NULL on failure. name and layout must outlive it. */
struct switchml_host *switchml_open(struct switchml_ports *ports, const char *name,
				    const struct group_layout *layout, struct error *error);

/* Registers with the controller and probes the switch. Calls ready once, later. */
int switchml_register(struct switchml_host *host, switchml_ready_fn *ready, void *context,
		      struct error *error);

/* ---- These accept NULL, for a group without a switch ---- */

struct switch_setup *switchml_lane_setup(struct switchml_host *host);

/* The least that a rank's staging window must hold. */
uint32_t switchml_window_bytes(const struct switchml_host *host);

void switchml_tick(struct switchml_host *host);

/* Lets another group have the ports. The lanes have been told to stop, or to drop all ranks. */
void switchml_release_ports(struct switchml_host *host);

/* Once the lanes have stopped. ready is not called after this. */
void switchml_stop(struct switchml_host *host);
void switchml_free(struct switchml_host *host);

void switchml_add_counts(const struct switchml_host *host, uint64_t *operations,
			 uint64_t *retransmits);
json_t *switchml_describe(const struct switchml_host *host);
