/* SPDX-License-Identifier: Apache-2.0 */
/* A host's side of a group's SwitchML session. All but the first do nothing if it has none. */
#pragma once

#include "control/fields.h"

struct group;
struct group_totals;

/* Reserves this daemon's SwitchML ports, before the lanes start. One group has them at a time. */
int switchml_group_claim(struct group *group, struct error *error);

/* For the lanes; NULL without a session. */
struct switchml_setup *switchml_group_setup(const struct group *group);

/* Registers and probes, then tells the rendezvous that the plan is ready, or fails the plan. */
void switchml_group_register(struct group *group);

/* The least that a rank's staging window must hold. */
uint32_t switchml_group_window_bytes(const struct group *group);

void switchml_group_tick(struct group *group);

/* Once the lanes have stopped. */
void switchml_group_release(struct group *group);
void switchml_group_free(struct group *group);

void switchml_group_add_totals(const struct group *group, struct group_totals *totals);

/* For the statistics; JSON's null without a session. */
json_t *switchml_group_describe(const struct group *group);
