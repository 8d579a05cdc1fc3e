/* SPDX-License-Identifier: Apache-2.0 */
/* This daemon's part of a group, from its lanes' counters and its ranks' rings. */
#pragma once

#include "control/admin/context.h"

bool report_may_see(const struct viewer *viewer, const struct group *group);

/* The one that the request's "id" names, if the viewer may see it. */
struct group *report_find_group(const struct stats_connection *connection, json_t *request);

json_t *report_group(const struct group *group);

/* These add to what the object holds: a link's traffic, the "counters", and "peers" by host. */
void report_add_link(json_t *object, const struct group *group, uint32_t node);
void report_add_counters(json_t *counters, const struct group *group);
void report_add_peers(json_t *peers, const struct group *group, bool is_running);
