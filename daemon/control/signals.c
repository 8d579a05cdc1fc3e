/* SPDX-License-Identifier: Apache-2.0 */
#include "control/signals.h"

#include "util/util.h"

#include <signal.h>
#include <sys/signalfd.h>

static sigset_t
handled(void)
{
	static const int numbers[] = {SIGTERM,	 SIGINT,  SIGHUP, SIGUSR1, SIGUSR2,  SIGALRM,
				      SIGVTALRM, SIGXCPU, SIGIO,  SIGPWR,  SIGSTKFLT};
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		sigaddset(&set, numbers[i]);
	}
	return set;
}

void
signals_block(void)
{
	sigset_t set = handled();

	/* The call that caused either fails instead. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigprocmask(SIG_BLOCK, &set, NULL);
}

static void
ignore_unless_handled(int number)
{
	struct sigaction action;

	if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_DFL) {
		signal(number, SIG_IGN);
	}
}

int
signals_open(void)
{
	sigset_t set = handled();

	/* A profiler may have taken the first, and DPDK's tap driver takes one of the others. */
	ignore_unless_handled(SIGPROF);
	for (int number = SIGRTMIN; number <= SIGRTMAX; number++) {
		ignore_unless_handled(number);
	}
	return signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
}
