/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/waiting.h"

#include "ipc/clock.h"

#include <signal.h>

static volatile sig_atomic_t g_interrupted;

static void
on_interrupt(int number)
{
	g_interrupted = 1;
}

void
catch_interrupts(void)
{
	struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGHUP, &action, NULL);
}

bool
interrupted(void)
{
	return g_interrupted != 0;
}

void
pause_for(double seconds)
{
	struct timespec time = clock_timespec((uint64_t)(seconds * NS_PER_S));

	if (!interrupted()) {
		nanosleep(&time, NULL);
	}
}

uint64_t
unix_now_ns(void)
{
	return clock_ns(CLOCK_REALTIME);
}
