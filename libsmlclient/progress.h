/* SPDX-License-Identifier: Apache-2.0 */
/* Moves a joined group's operations through the rings. The group's lock is held throughout. */
#pragma once

#include "libsmlclient/group.h"

/* Queues a planned request. The group has not failed. */
void progress_add(struct sml_group *group, struct sml_request *request);

/* Does a bounded amount of work. Returns whether anything moved. */
bool progress_run(struct sml_group *group);

/* Notices a dead or hung daemon, for progress_run() to act on. Cheap to call often. */
void progress_check_daemon(struct sml_group *group, uint64_t now_ns);

/* Tells the daemon whether to wake sleepers once there is more to do. */
void progress_ask_for_wakeup(struct sml_group *group, bool wanted);

/* Fails the operations that wait only for a device that has died. The group has failed. */
void progress_abandon_streams(struct sml_group *group);

/* Gives a request that is on no list its result. */
void progress_finish(struct sml_group *group, struct sml_request *request, int result);

/* Tells sleepers and sml_group_fd() that something has changed. */
void progress_announce(struct sml_group *group);
