/* SPDX-License-Identifier: Apache-2.0 */
/*
 * port-echo CONFIG PEER SECONDS: the port with no protocol above it. Each lcore keeps a window of
 * patterned datagrams going to the peer's every lane, and echoes the peer's. It prints a line of
 * JSON ten times a second, and exits with 1 if a datagram is damaged or reaches the wrong lcore.
 */
#include "config/config.h"
#include "flow/compat.h"
#include "flow/eal.h"
#include "flow/transports.h"
#include "util/counter.h"

#include <arpa/inet.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define WINDOW 64
#define SILENCE_NS (20 * NS_PER_MS)

enum { REQUEST, ECHO };

static struct settings *settings;
static struct transport *port;
static struct path *peer;
static _Atomic bool stopping;
static _Atomic uint64_t echoes;
static _Atomic uint64_t wrong;

static void
send_on_lane(struct transport_queue *queue, uint8_t kind, uint32_t lane, uint32_t bytes)
{
	struct packet *packet = queue->ops->alloc(queue);

	if (packet == NULL)
		return;
	packet->bytes = bytes;
	memset(packet->data, (uint8_t)bytes, bytes);
	packet->data[0] = kind;
	queue->ops->send(queue, packet, &(struct destination){peer, lane, lane}, kind == ECHO);
	if (kind == ECHO)
		queue->ops->free(queue, packet);
}

static void
send_request(struct transport_queue *queue, uint32_t number)
{
	uint32_t most = settings->port.mtu - IP_UDP_HEADER_BYTES;

	send_on_lane(queue, REQUEST, number % IPC_MAX_LANES, most - number * 7 % (most - 2));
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
	struct transport_queue *queue = port->ops->get_queue(port, index);
	uint64_t heard_ns = 0;
	uint32_t number = 0;

	while (!stopping) {
		struct packet *packets[TRANSPORT_BURST];
		uint64_t now_ns = clock_now_ns();
		bool worked;
		uint32_t count = queue->ops->receive(queue, packets, now_ns, &worked);

		for (uint32_t i = 0; i < count; i++) {
			uint32_t lane = packets[i]->lane;

			wrong += !is_right(packets[i], lane, index);
			if (packets[i]->data[0] == REQUEST) {
				send_on_lane(queue, ECHO, lane, packets[i]->bytes);
			} else {
				echoes++;
				heard_ns = now_ns;
				send_request(queue, number++);
			}
			queue->ops->free(queue, packets[i]);
		}
		if (now_ns - heard_ns > SILENCE_NS) {
			heard_ns = now_ns;
			for (int i = 0; i < WINDOW; i++)
				send_request(queue, number++);
		}
		queue->ops->flush(queue);
		if (!worked)
			sched_yield();
	}
	return 0;
}

static void
report(void)
{
	struct transport_info info;
	struct transport_stats stats;

	port->ops->get_info(port, &info);
	port->ops->get_stats(port, &stats);
	printf("{\"link_up\": %d, \"echoes\": %" PRIu64 ", \"wrong\": %" PRIu64
	       ", \"malformed\": %" PRIu64 ", \"handed_over\": %" PRIu64
	       ", \"tx_dropped\": %" PRIu64 ", \"buffers_in_use\": %u}\n",
	       info.link_up, echoes, wrong, stats.total.rx_malformed, stats.total.rx_handed_over,
	       stats.total.tx_dropped, info.buffers - info.buffers_free);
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
	static struct nic_claim claim;
	struct nic_config nic;
	struct endpoint endpoint;
	struct error error;

	if (argc != 4 || (settings = settings_load(argv[1], stderr)) == NULL)
		return 2;
	signal(SIGTERM, stop);
	signal(SIGALRM, stop);
	alarm((unsigned)strtoul(argv[3], NULL, 10));
	nic = (struct nic_config){.port = settings->port,
				  .lcores = settings->lcores.count,
				  .buffers_mib = settings->memory.buffers_mib};
	endpoint = (struct endpoint){.ip = ntohl(inet_addr(argv[2])),
				     .udp_port = settings->port.udp_port};
	if (transport_claim(&nic, &claim, &error) != 0 ||
	    eal_start(settings, &claim, 1, &error) != 0 ||
	    transport_open(&nic, &port, &error) != 0 ||
	    port->ops->open_path(port, &endpoint, NULL, &peer, &error) != 0) {
		fprintf(stderr, "%s\n", error.text);
		return 2;
	}
	rte_eal_mp_remote_launch(run_worker, NULL, SKIP_MAIN);
	while (!stopping) {
		port->ops->maintain(port);
		report();
		usleep(100000);
	}
	rte_eal_mp_wait_lcore();
	port->ops->close_path(port, peer);
	port->ops->close(port);
	settings_free(settings);
	return wrong > 0;
}
