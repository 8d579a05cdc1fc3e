/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds a group's survivors. There is no leader: each host waits until every rank has asked to
 * shrink or is gone. The list goes into the new group's name, so hosts that see different lists
 * never form one.
 */
#pragma once

#include "control/group/nodes.h"
#include "control/group/ranks.h"

/* Answers each local member whose list is complete. */
void shrink_review(struct ranks *ranks, const struct nodes *nodes);

void shrink_time_out(const struct ranks *ranks, struct member *member);
