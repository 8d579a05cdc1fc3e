/* SPDX-License-Identifier: Apache-2.0 */
/*
 * port-echo CONFIG PEER SECONDS: the port with no protocol above it. Each lcore keeps a window of
 * patterned datagrams going to the peer's every lane, and echoes the peer's. It prints a line of
 * JSON ten times a second, and exits with 1 if a datagram is damaged or reaches the wrong lcore.
 */
#include "config.h"
#include "core/counter.h"
#include "flow/compat.h"
#include "flow/eal.h"
#include "flow/port.h"

#include <arpa/inet.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define WINDOW 64
#define SILENCE_NS (20 * NS_PER_MS)

enum { REQUEST, ECHO };

static struct settings *settings;
static struct port *port;
static struct neighbour *peer;
static _Atomic bool stopping;
static _Atomic uint64_t echoes;
static _Atomic uint64_t wrong;

static void
send_on_lane(struct port_worker *worker, uint8_t kind, uint32_t lane, uint32_t bytes)
{
	struct packet *packet = port_packet_alloc(worker);
	struct port_path path = {peer, (uint16_t)(50000 + lane),
				 (uint16_t)(settings->port.udp_port + lane), true};

	if (packet == NULL)
		return;
	packet->bytes = bytes;
	memset(packet->data, (uint8_t)bytes, bytes);
	packet->data[0] = kind;
	port_send(worker, packet, &path, kind == ECHO);
	if (kind == ECHO)
		port_packet_free(packet);
}

static void
send_request(struct port_worker *worker, uint32_t number)
{
	uint32_t most = settings->port.mtu - IP_UDP_HEADER_BYTES;

	send_on_lane(worker, REQUEST, number % IPC_MAX_LANES, most - number * 7 % (most - 2));
}

static bool
is_right(const struct packet *packet, uint32_t lane, uint32_t index)
{
	return lane % settings->lcores.count == index &&
	       packet->data[1] == (uint8_t)packet->bytes &&
	       memcmp(packet->data + 1, packet->data + 2, packet->bytes - 2) == 0;
}

static int
run_worker(void *unused)
{
	uint32_t index = rte_lcore_id() - 1;
	struct port_worker *worker = port_get_worker(port, index);
	uint64_t heard_ns = 0;
	uint32_t number = 0;

	while (!stopping) {
		struct packet *packets[PORT_BURST];
		uint64_t now_ns = clock_now_ns();
		bool worked;
		uint32_t count = port_receive(worker, packets, now_ns, &worked);

		for (uint32_t i = 0; i < count; i++) {
			uint32_t lane = packets[i]->destination_port - settings->port.udp_port;

			wrong += !is_right(packets[i], lane, index);
			if (packets[i]->data[0] == REQUEST) {
				send_on_lane(worker, ECHO, lane, packets[i]->bytes);
			} else {
				echoes++;
				heard_ns = now_ns;
				send_request(worker, number++);
			}
			port_packet_free(packets[i]);
		}
		if (now_ns - heard_ns > SILENCE_NS) {
			heard_ns = now_ns;
			for (int i = 0; i < WINDOW; i++)
				send_request(worker, number++);
		}
		port_flush(worker);
		if (!worked)
			sched_yield();
	}
	return 0;
}

static void
report(void)
{
	struct port_info info;
	struct port_stats stats;

	port_get_info(port, &info);
	port_get_stats(port, &stats);
	printf("{\"link_up\": %d, \"echoes\": %" PRIu64 ", \"wrong\": %" PRIu64
	       ", \"malformed\": %" PRIu64 ", \"handed_over\": %" PRIu64
	       ", \"tx_dropped\": %" PRIu64 ", \"buffers_in_use\": %u}\n",
	       info.link_up, echoes, wrong, stats.rx_malformed, stats.rx_handed_over,
	       stats.tx_dropped, info.buffers - info.buffers_free);
	fflush(stdout);
}

static void
stop(int signal_number)
{
	stopping = true;
}

int
main(int argc, char **argv)
{
	struct error error;

	if (argc != 4 || (settings = settings_load(argv[1], stderr)) == NULL)
		return 2;
	signal(SIGTERM, stop);
	signal(SIGALRM, stop);
	alarm((unsigned)strtoul(argv[3], NULL, 10));
	if (eal_start(settings, &error) != 0 || port_open(settings, &port, &error) != 0 ||
	    port_neighbour_get(port, ntohl(inet_addr(argv[2])), NULL, &peer, &error) != 0) {
		fprintf(stderr, "%s\n", error.text);
		return 2;
	}
	rte_eal_mp_remote_launch(run_worker, NULL, SKIP_MAIN);
	while (!stopping) {
		port_maintain(port);
		report();
		usleep(100000);
	}
	rte_eal_mp_wait_lcore();
	port_neighbour_put(port, peer);
	port_close(port);
	eal_stop();
	settings_free(settings);
	return wrong > 0;
}
