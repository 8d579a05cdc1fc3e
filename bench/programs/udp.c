/* SPDX-License-Identifier: Apache-2.0 */
/*
 * udp MTU BYTES:WARMUP:ITERATIONS: the work that any all-reduce through a daemon on sockets must
 * do. Each host copies its tensor into a window, sends an all-reduce's bytes from there in
 * trains, adds up as many as an owner would, and copies the window out. There are no headers, no
 * resends and no second process, and the result is not a sum of anything.
 */
#include "ipc/clock.h"
#include "timing.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/udp.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#define MAX_HOSTS 8
#define FIRST_ADDRESS 0x0a4d0001 /* sml-local's 10.77.0.1 */
#define PORT 7000
#define WINDOW_TRAINS 8 /* to each host; its own trains are the acknowledgements */
#define TRAIN_VECTORS 4096

typedef float vector __attribute__((vector_size(16)));

static int fd, rank, hosts;
static size_t train_bytes;
static uint64_t sent, received[MAX_HOSTS];
static vector window[WINDOW_TRAINS][TRAIN_VECTORS], arrival[TRAIN_VECTORS];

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
	int payload = (mtu - 28) & -4;

	train_bytes = (UINT16_MAX - 64) / payload * payload;
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	set_option(SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20);
	set_option(IPPROTO_UDP, UDP_SEGMENT, payload);
	set_option(IPPROTO_UDP, UDP_GRO, 1);
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){5, 0}, sizeof(struct timeval));
	if (bind(fd, (struct sockaddr *)&own, sizeof(own)) != 0) {
		err(1, "bind");
	}
	sleep(1); /* for the other hosts to bind */
}

static void
add(vector *sums, const vector *values)
{
	for (size_t i = 0; i < train_bytes / sizeof(vector); i++) {
		sums[i] += values[i];
	}
}

/* Of three hosts or more, every other train is a result, which needs no adding. */
static void
receive_until(int host, uint64_t count)
{
	while (received[host] < count) {
		struct sockaddr_in from = {0};
		uint64_t number;

		if (recvfrom(fd, arrival, sizeof(arrival), 0, (struct sockaddr *)&from,
			     &(socklen_t){sizeof(from)}) != (ssize_t)train_bytes) {
			errx(1, "a train was lost or cut up");
		}
		number = received[(ntohl(from.sin_addr.s_addr) - FIRST_ADDRESS) % MAX_HOSTS]++;
		if (hosts == 2 || number % 2 == 0) {
			add(window[number % WINDOW_TRAINS], arrival);
		}
	}
}

static void
exchange(char *tensor, size_t bytes)
{
	size_t trains = bytes / train_bytes, rounds = 2 * trains / hosts, copied = 0;

	for (size_t round = 1; round <= rounds; round++, sent++) {
		for (; copied < trains * round / rounds; copied++) {
			size_t older = (copied + trains - WINDOW_TRAINS) % trains;

			memcpy(tensor + older * train_bytes, window[copied % WINDOW_TRAINS],
			       train_bytes);
			memcpy(window[copied % WINDOW_TRAINS], tensor + copied * train_bytes,
			       train_bytes);
		}
		for (int step = 1; step < hosts; step++) {
			int host = (rank + step) % hosts;
			struct sockaddr_in to = address_of(host);

			receive_until(host, sent < WINDOW_TRAINS ? 0 : sent - WINDOW_TRAINS + 1);
			sendto(fd, window[sent % WINDOW_TRAINS], train_bytes, 0,
			       (struct sockaddr *)&to, sizeof(to));
		}
	}
	for (int step = 1; step < hosts; step++) {
		receive_until((rank + step) % hosts, sent);
	}
}

int
main(int argc, char **argv)
{
	const char *rank_text = getenv("RANK"), *hosts_text = getenv("WORLD_SIZE");
	struct work work;
	double *seconds;
	char *tensor;

	if (argc != 3 || !work_parse(argv[2], &work) || rank_text == NULL || hosts_text == NULL) {
		errx(2, "needs MTU BYTES:WARMUP:ITERATIONS, $RANK and $WORLD_SIZE");
	}
	rank = (int)strtol(rank_text, NULL, 10);
	hosts = (int)strtol(hosts_text, NULL, 10);
	if (hosts > MAX_HOSTS || work.bytes < (long)sizeof(window)) {
		errx(2, "takes up to %d hosts, and %zu bytes or more", MAX_HOSTS, sizeof(window));
	}
	tensor = malloc(work.bytes);
	seconds = calloc(work.warmup + work.iterations, sizeof(*seconds));
	if (tensor == NULL || seconds == NULL) {
		err(1, "malloc");
	}
	memset(tensor, 0x3f, work.bytes);
	open_socket((int)strtol(argv[1], NULL, 10));
	for (int i = 0; i < work.warmup + work.iterations; i++) {
		uint64_t start_ns = clock_now_ns();

		exchange(tensor, work.bytes);
		seconds[i] = (double)(clock_now_ns() - start_ns) / NS_PER_S;
	}
	work_print(&work, "UDP sockets", seconds + work.warmup);
	free(seconds);
	free(tensor);
	return 0;
}
