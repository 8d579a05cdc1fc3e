/* SPDX-License-Identifier: Apache-2.0 */
/* Prints the nanoseconds in which a cache line goes between the first two allowed CPUs and back. */
#include "ipc/clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

#define WARM_UP_TRIPS 100
#define TRIPS 5000

static _Atomic int g_turn;

static void
pass(int from, int trips)
{
	for (int turn = from; turn < from + 2 * trips; turn += 2) {
		while (g_turn != turn) {
		}
		g_turn = turn + 1;
	}
}

static void *
answer(void *unused)
{
	pass(1, WARM_UP_TRIPS + TRIPS);
	return NULL;
}

int
main(void)
{
	cpu_set_t allowed, chosen[2];
	pthread_attr_t attributes;
	pthread_t thread;
	uint64_t start_ns;
	int found = 0;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++) {
		if (CPU_ISSET(cpu, &allowed)) {
			CPU_ZERO(&chosen[found]);
			CPU_SET(cpu, &chosen[found]);
			found++;
		}
	}
	if (found < 2) {
		puts("0");
		return 0;
	}
	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(chosen[1]), &chosen[1]);
	if (sched_setaffinity(0, sizeof(chosen[0]), &chosen[0]) != 0 ||
	    pthread_create(&thread, &attributes, answer, NULL) != 0) {
		fputs("cores: cannot start a thread on each CPU\n", stderr);
		return 1;
	}
	pass(0, WARM_UP_TRIPS);
	start_ns = clock_now_ns();
	pass(2 * WARM_UP_TRIPS, TRIPS);
	printf("%.0f\n", (double)(clock_now_ns() - start_ns) / TRIPS);
	return pthread_join(thread, NULL);
}
