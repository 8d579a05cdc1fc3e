/* SPDX-License-Identifier: Apache-2.0 */
/* Makes a group from the rendezvous's plan, and frees it. */
#pragma once

#include "control/group/group.h"

/*
 * members has the member that each of the plan's tickets names, or NULL. Returns a group that is
 * proving or rejected; or NULL, with the error, if the plan describes no possible group.
 */
struct group *group_create(struct group_services *services, struct peer *rendezvous,
			   const struct message *plan, struct member *const *members,
			   struct error *error);

/* Once it has ended. */
void group_free(struct group *group);
