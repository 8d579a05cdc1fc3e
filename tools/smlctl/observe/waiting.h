/* SPDX-License-Identifier: Apache-2.0 */
/* Time, for the commands that watch the daemon until Ctrl-C. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* After this call, SIGINT, SIGTERM and SIGHUP only set a flag and cut a pause short. */
void catch_interrupts(void);
bool interrupted(void);
void pause_for(double seconds);

uint64_t unix_now_ns(void);
