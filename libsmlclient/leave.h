/* SPDX-License-Identifier: Apache-2.0 */
/* Leaving a group. */
#pragma once

#include "libsmlclient/group.h"

/* Leaves the group unless it has been left, and frees it with its requests. */
void leave_and_free(struct sml_group *group);
