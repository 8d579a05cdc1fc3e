/* SPDX-License-Identifier: Apache-2.0 */
/* Moves a joined group's operations through the rings. The group's lock is held throughout. */
#pragma once

#include "libsmlclient/group.h"

/* Queues a planned request. The group has not failed. */
void progress_add(struct sml_group *group, struct sml_request *request);

/* Does a bounded amount of work. Returns whether anything moved. */
bool progress_run(struct sml_group *group);

/* Fails the operations that wait only for a device that has died. The group has failed. */
void progress_abandon_streams(struct sml_group *group);

/* Gives a request that is on no list its result. */
void progress_finish(struct sml_group *group, struct sml_request *request, int result);

/* Tells sleepers and sml_group_fd() that something has changed. */
void progress_announce(struct sml_group *group);
