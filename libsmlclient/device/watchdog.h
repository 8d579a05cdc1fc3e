/* SPDX-License-Identifier: Apache-2.0 */
/*
 * With a watchdog, a failure leaves streams waiting, so nothing queued after a failed operation can
 * use its output. The program lets them go by giving up the group, or the watchdog is called.
 */
#pragma once

#include "libsmlclient/group.h"

/* These run under the group's lock. */

/* The group has just failed. Returns whether its streams are to keep waiting. */
bool watchdog_hold(struct sml_group *group);

/* Removes the watchdog, and lets the streams that it held run on. */
void watchdog_release(struct sml_group *group);

/* For the group's thread: calls the watchdog if it is due. Returns the time until it is. */
uint64_t watchdog_run(struct sml_group *group);
