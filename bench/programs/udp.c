/* SPDX-License-Identifier: Apache-2.0 */
/*
 * udp MTU all_reduce|all_to_all BYTES:WARMUP:ITERATIONS: about the least work that gives a right
 * result through a daemon on sockets. A rank copies its tensor through a shared window, and a
 * second process moves that in whole trains. Nothing is done for each datagram, nothing is resent,
 * and sums are made in the order of arrival.
 *
 * A round is one train's worth of the tensor for each host.
 */
#include "ipc/clock.h"
#include "timing.h"

#include <arpa/inet.h>
#include <err.h>
#include <math.h>
#include <netinet/udp.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MAX_HOSTS 8
#define FIRST_ADDRESS 0x0a4d0001 /* sml-local's 10.77.0.1 */
#define PORT 7000
#define TRAIN_VECTORS 4096
#define WINDOW_ROUNDS 2 /* one is in flight; more would leave the cache, and be slower */
#define LOST_NS (5 * NS_PER_S)

typedef float vector __attribute__((vector_size(16)));

struct train {
	alignas(64) uint64_t round;
	uint32_t sender;
	bool is_result;
	alignas(64) vector values[TRAIN_VECTORS];
};

/* The counters are of rounds, over all calls. */
struct window {
	alignas(64) _Atomic uint64_t filled;
	alignas(64) _Atomic uint64_t finished;
	struct train in[WINDOW_ROUNDS][MAX_HOSTS];
	struct train out[WINDOW_ROUNDS][MAX_HOSTS]; /* an all-reduce works in place */
};

static struct window *window;
static int fd, rank, hosts;
static bool sums;
static size_t value_bytes; /* in a train */

static struct train *
slot(bool output, uint64_t round, int host)
{
	return &(output && !sums ? window->out : window->in)[round % WINDOW_ROUNDS][host];
}

static struct sockaddr_in
address_of(int host)
{
	return (struct sockaddr_in){AF_INET, htons(PORT), {htonl(FIRST_ADDRESS + host)}, {0}};
}

static void
set_option(int level, int option, int value)
{
	if (setsockopt(fd, level, option, &value, sizeof(value)) != 0) {
		err(1, "set a socket option, as only root may");
	}
}

static void
open_socket(int mtu)
{
	struct sockaddr_in own = address_of(rank);
	int payload = (mtu - 28) & -(int)sizeof(vector);

	value_bytes = (UINT16_MAX - 64) / payload * payload - offsetof(struct train, values);
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	set_option(SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20);
	set_option(SOL_SOCKET, SO_SNDBUFFORCE, 16 << 20);
	set_option(IPPROTO_UDP, UDP_SEGMENT, payload);
	set_option(IPPROTO_UDP, UDP_GRO, 1);
	if (bind(fd, (struct sockaddr *)&own, sizeof(own)) != 0) {
		err(1, "bind");
	}
	sleep(1); /* for the other hosts to bind */
}

/* Each host gets its own part of the round, or all get this host's result. */
static void
send_round(uint64_t round, bool is_result)
{
	for (int step = 1; step < hosts; step++) {
		int host = (rank + step) % hosts;
		struct train *train = slot(false, round, is_result ? rank : host);
		struct sockaddr_in to = address_of(host);

		train->round = round;
		train->sender = rank;
		train->is_result = is_result;
		sendto(fd, train, offsetof(struct train, values) + value_bytes, 0,
		       (struct sockaddr *)&to, sizeof(to));
	}
}

/* Returns whether it was a contribution to a sum. */
static bool
take_train(const struct train *train)
{
	vector *own = slot(false, train->round, rank)->values;

	/* The sender is at most one round ahead, so the rank needs nothing more to get there. */
	while (window->filled <= train->round) {
		sched_yield();
	}
	if (!sums || train->is_result) {
		memcpy(slot(true, train->round, (int)train->sender)->values, train->values,
		       value_bytes);
		return false;
	}
	for (size_t i = 0; i < value_bytes / sizeof(vector); i++) {
		own[i] += train->values[i];
	}
	return true;
}

static void
run_daemon(uint64_t rounds)
{
	static struct train arrival;
	int added[WINDOW_ROUNDS] = {0}, arrived[WINDOW_ROUNDS] = {0}; /* by round */
	uint64_t sent = 0, finished = 0, heard_ns = clock_now_ns();

	while (finished < rounds) {
		ssize_t bytes = recv(fd, &arrival, sizeof(arrival), MSG_DONTWAIT);
		size_t index = arrival.round % WINDOW_ROUNDS;

		if (bytes == (ssize_t)(offsetof(struct train, values) + value_bytes)) {
			heard_ns = clock_now_ns();
			arrived[index]++;
			if (take_train(&arrival) && ++added[index] % (hosts - 1) == 0) {
				send_round(arrival.round, true);
			}
		} else if (bytes >= 0 || clock_now_ns() - heard_ns > LOST_NS) {
			errx(1, "a train was lost or cut up");
		} else if (sent < MIN(window->filled, finished + 1)) {
			send_round(sent++, false);
		} else {
			sched_yield();
		}
		if (finished < sent && arrived[finished % WINDOW_ROUNDS] == (hosts - 1) << sums) {
			arrived[finished % WINDOW_ROUNDS] = 0;
			window->finished = ++finished;
		}
	}
}

/* A rank's own row of an all-to-all does not pass through the daemon. */
static void
copy_round(char *in, char *out, size_t rounds, uint64_t round, bool output)
{
	for (int host = 0; host < hosts; host++) {
		size_t offset = (host * rounds + round % rounds) * value_bytes;
		vector *values = slot(output, round, host)->values;

		if (output) {
			memcpy(out + offset, sums || host != rank ? (char *)values : in + offset,
			       value_bytes);
		} else if (sums || host != rank) {
			memcpy(values, in + offset, value_bytes);
		}
	}
}

/* One call flows into the next, so the daemon never waits for a rank that waits for it. */
static void
run_rank(char *in, char *out, size_t rounds, int calls, double *seconds)
{
	uint64_t drained = 0, start_ns = clock_now_ns();

	while (drained < rounds * calls) {
		if (drained < window->finished) {
			copy_round(in, out, rounds, drained++, true);
			if (drained % rounds == 0) {
				*seconds++ = (double)(clock_now_ns() - start_ns) / NS_PER_S;
				start_ns = clock_now_ns();
			}
		} else if (window->filled < MIN(rounds * calls, drained + WINDOW_ROUNDS)) {
			copy_round(in, out, rounds, window->filled, false);
			window->filled++;
		} else if (clock_now_ns() - start_ns > 2 * LOST_NS) {
			errx(1, "the daemon has failed");
		} else {
			sched_yield();
		}
	}
}

static void
time_calls(const struct work *work, size_t rounds)
{
	size_t row = rounds * value_bytes / sizeof(float), count = row * hosts;
	int calls = work->warmup + work->iterations;
	float *in = calloc(2 * count, sizeof(float)), *out = sums ? in : in + count;
	double *seconds = calloc(calls, sizeof(*seconds));
	float sum = (float)(hosts * (hosts - 1)) / 2;

	if (in == NULL || seconds == NULL) {
		err(1, "malloc");
	}
	for (size_t i = 0; i < count; i++) {
		in[i] = (float)rank;
	}
	run_rank((char *)in, (char *)out, rounds, calls, seconds);
	for (int i = 1; i < calls; i++) {
		sum *= (float)hosts;
	}
	for (size_t i = 0; i < count; i++) {
		size_t sender = i / row;

		if (out[i] != (sums ? sum : (float)sender) || isinf(out[i])) {
			errx(1, "the result is wrong");
		}
	}
	work_print(work, "UDP sockets", seconds + work->warmup);
	free(seconds);
	free(in);
}

int
main(int argc, char **argv)
{
	const char *rank_text = getenv("RANK"), *hosts_text = getenv("WORLD_SIZE");
	struct work work;
	size_t rounds;
	pid_t daemon;

	if (argc != 4 || !work_parse(argv[3], &work) || rank_text == NULL || hosts_text == NULL) {
		errx(2, "needs MTU CALL BYTES:WARMUP:ITERATIONS, $RANK and $WORLD_SIZE");
	}
	rank = (int)strtol(rank_text, NULL, 10);
	hosts = (int)strtol(hosts_text, NULL, 10);
	sums = strcmp(argv[2], "all_reduce") == 0;
	if (hosts < 2 || MAX_HOSTS % hosts != 0 || work.bytes < (long)sizeof(window->in)) {
		errx(2, "takes 2, 4 or 8 hosts, and %zu bytes or more", sizeof(window->in));
	}
	open_socket((int)strtol(argv[1], NULL, 10));
	rounds = work.bytes / value_bytes / hosts;
	window = mmap(NULL, sizeof(*window), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	daemon = window != MAP_FAILED ? fork() : -1;
	if (daemon < 0) {
		err(1, "start the daemon");
	}
	if (daemon == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		run_daemon(rounds * (work.warmup + work.iterations));
	} else {
		time_calls(&work, rounds);
	}
	return 0;
}
