/* SPDX-License-Identifier: Apache-2.0 */
/* Who drives a group's progress, and how they sleep. The group's lock is held throughout. */
#pragma once

#include "libsmlclient/group.h"

/* Tells the daemon whether to wake sleepers once there is more to do. */
void wait_ask_for_wakeup(struct sml_group *group, bool wanted);

/* Drives a joined group until the request finishes, or with NULL all of them, or the deadline. */
void wait_for(struct sml_group *group, const struct sml_request *request, uint64_t deadline_ns);

/* Waits as sml_wait() does, and releases the lock. */
int wait_and_release(struct sml_request *request, uint64_t deadline_ns);

/* Starts the group's thread at `run`, unless it has one. */
int wait_start_thread(struct sml_group *group, void *(*run)(void *group));

/* The thread's work: whatever would stall while no caller waits. Takes the lock itself. */
void *wait_in_background(void *argument);
