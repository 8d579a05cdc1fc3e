/* SPDX-License-Identifier: Apache-2.0 */
/* Ending a group on every rank at the request of this one. */
#pragma once

#include "libsmlclient/group.h"

/* sml_group_abort(), without its wait for streams. Takes the group's lock. */
void abort_group(struct sml_group *group, const char *reason);
