/* SPDX-License-Identifier: Apache-2.0 */
/* Whether a group uses its daemons' further ports, and how many lanes it then has. */
#pragma once

#include "control/peer/message.h"

/*
 * The last step of a plan, whose lanes and MTU suit the nodes' first ports. It keeps FEATURE_RAILS,
 * and the nodes their lists of rails, only if the group has a use for them.
 */
void rail_plan_finish(struct plan *plan);
