/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Whether a group tries a switch, as its rendezvous decides it. Such a plan takes two rounds. In
 * the first each host reserves its SwitchML ports, so that no call to the controller can evict a
 * job that runs on any of them. In the second they register and probe.
 */
#pragma once

#include "control/fields.h"
#include "core/settings.h"

struct formation;

struct switchml_plan {
	bool wanted;   /* by any rank */
	bool required; /* by any rank */
	bool planned;
	bool registering;
	json_t *settings;      /* the first host's, which all must share */
	struct error obstacle; /* the first reason not to use the switch */
};

/* What a rank adds to its enrolment. */
json_t *switchml_plan_offer(const struct settings *settings, uint32_t offload);

/* The offer may be NULL, and comes from the network. */
void switchml_plan_take_offer(struct switchml_plan *plan, json_t *offer, uint32_t rank,
			      const char *host);

/* Before each plan is sent. Fails if the group requires a switch and cannot have one. */
int switchml_plan_decide(struct formation *formation, struct error *error);

/* Keeps the next plan off the switch. */
void switchml_plan_veto(struct switchml_plan *plan, const char *reason);

/* Adds to the plan's message, and returns how many lanes the switch needs. */
uint32_t switchml_plan_describe(const struct switchml_plan *plan, json_t *message);
