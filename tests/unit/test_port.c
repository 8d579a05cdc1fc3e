/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The whole port on DPDK's ring driver, which receives what it sends. This thread plays both
 * workers in turn, so every step is repeatable.
 */
#include "config.h"
#include "flow/compat.h"
#include "flow/eal.h"
#include "flow/port.h"
#include "harness.h"

#include <stdlib.h>

#define DRIVER_RING_FRAMES 1023

static struct settings *settings;
static struct port *port;
static struct neighbour *self;
static struct error error;

struct seen {
	uint32_t sent;
	uint32_t received;
};

static void
send_number(uint32_t worker, uint16_t udp_port, uint32_t number)
{
	struct packet *packet = port_packet_alloc(port_get_worker(port, worker));

	CU_ASSERT_FATAL(packet != NULL && ((uintptr_t)packet->data - 42) % 32 == 0);
	memcpy(packet->data, &number, sizeof(number));
	packet->bytes = 100;
	port_send(port_get_worker(port, worker), packet,
		  &(struct port_path){self, 1, udp_port, false}, false);
}

/* Polls until nothing moves. Each worker must get its own lanes' numbers, in order. */
static void
drain(uint32_t counts[2])
{
	uint32_t last[2] = {0};

	counts[0] = counts[1] = 0;
	for (int idle = 0, worker = 0; idle < 6; worker = !worker) {
		struct packet *packets[PORT_BURST];
		bool worked;
		uint32_t count = port_receive(port_get_worker(port, worker), packets, 1, &worked);

		for (uint32_t i = 0; i < count; i++) {
			uint32_t number;

			memcpy(&number, packets[i]->data, sizeof(number));
			CU_ASSERT(number >= last[worker] && packets[i]->bytes == 100);
			CU_ASSERT_EQUAL(packets[i]->destination_port % 2, worker);
			last[worker] = number;
			port_packet_free(packets[i]);
		}
		counts[worker] += count;
		idle = worked ? 0 : idle + 1;
	}
}

static struct port_stats
stats(void)
{
	struct port_stats now;

	port_get_stats(port, &now);
	return now;
}

static bool
is_woken(uint32_t worker)
{
	struct timeval no_wait = {0};
	int fd = port_wake_fd(port_get_worker(port, worker));
	fd_set fds;

	FD_ZERO(&fds);
	FD_SET(fd, &fds);
	return select(fd + 1, &fds, NULL, NULL, &no_wait) == 1;
}

static void
the_port_opens(void)
{
	struct port_info info;
	uint32_t counts[2];

	settings = settings_load(NULL, stderr);
	settings->port.device = "net_ring0";
	settings->port.address = (struct subnet_address){0x0a000001, 24};
	settings->port.mtu = 1500;
	settings->port.steering = STEERING_SINGLE;
	settings->lcores.count = 2;
	settings->lcores.shared = true;
	settings->memory.buffers_mib = 48;
	log_set_level(LEVEL_ERROR);
	if (eal_start(settings, &error) != 0 || port_open(settings, &port, &error) != 0) {
		fprintf(stderr, "%s\n", error.text);
		exit(1);
	}
	port_get_info(port, &info);
	CU_ASSERT(info.link_up && info.queues == 1);
	CU_ASSERT_EQUAL(port_neighbour_get(port, info.ip, info.mac, &self, &error), 0);
	drain(counts);
}

static void
a_worker_without_a_queue_sends_and_receives_through_another(void)
{
	struct port_stats second;
	uint32_t counts[2];

	for (uint32_t i = 0; i < 160; i++)
		send_number(1, 7740 + i % 16, i);
	send_number(1, (uint16_t)settings->switchml.worker_port, 160);
	drain(counts);
	CU_ASSERT(counts[0] == 80 && counts[1] == 80);
	port_get_worker_stats(port, 1, &second);
	CU_ASSERT(second.rx_packets == 80 && second.rx_bytes == 80 * UINT64_C(142));
	CU_ASSERT(stats().rx_handed_over == 80 && stats().rx_foreign == 1);
}

static void
a_full_queue_loses_nothing_until_the_backlog_is_full_too(void)
{
	uint32_t counts[2];

	for (uint32_t i = 0; i < 2 * DRIVER_RING_FRAMES; i++)
		send_number(0, 7740, i);
	drain(counts);
	CU_ASSERT(counts[0] == 2 * DRIVER_RING_FRAMES && stats().tx_dropped == 0);
	for (uint32_t i = 0; i < 10000; i++)
		send_number(0, 7740, i);
	drain(counts);
	CU_ASSERT(stats().tx_dropped > 0 && counts[0] + stats().tx_dropped == 10000);
}

static void
a_hand_over_wakes_a_sleeper(void)
{
	struct packet *packets[PORT_BURST];
	uint32_t counts[2];
	bool worked;

	CU_ASSERT(port_sleep_begin(port_get_worker(port, 1)));
	send_number(0, 7741, 0);
	port_flush(port_get_worker(port, 0));
	CU_ASSERT_FALSE(is_woken(1));
	CU_ASSERT_EQUAL(port_receive(port_get_worker(port, 0), packets, 1, &worked), 0);
	CU_ASSERT(is_woken(1));
	port_sleep_end(port_get_worker(port, 1));
	CU_ASSERT_FALSE(is_woken(1));
	drain(counts);
	CU_ASSERT_EQUAL(counts[1], 1);
}

static void
note_frame(void *context, const struct port_frame *frame)
{
	struct seen *seen = context;

	CU_ASSERT(frame->wire_bytes == 142 && frame->bytes == 64 && frame->data[12] == 8);
	CU_ASSERT(frame->unix_ns > 0);
	seen->sent += frame->sent;
	seen->received += !frame->sent;
}

static void
a_capture_sees_each_frame_once_and_counts_what_it_misses(void)
{
	const uint32_t rounds = 40;
	struct seen seen = {0};
	uint32_t counts[2];

	CU_ASSERT_EQUAL_FATAL(port_capture_start(port, 64, &error), 0);
	CU_ASSERT_EQUAL(port_capture_start(port, 64, &error), -EBUSY);
	for (uint32_t round = 0; round < rounds; round++) {
		/* More than the driver takes, so that some are offered to it twice. */
		for (uint32_t i = 0; i < 1500; i++)
			send_number(0, 7740, i);
		drain(counts);
		if (round == 0) {
			CU_ASSERT_EQUAL(port_capture_drain(port, 10, note_frame, &seen), 10);
			port_capture_drain(port, UINT32_MAX, note_frame, &seen);
			CU_ASSERT(seen.sent == 1500 && seen.received == 1500);
		}
	}
	port_capture_drain(port, UINT32_MAX, note_frame, &seen);
	CU_ASSERT(port_capture_dropped(port) > 0);
	CU_ASSERT_EQUAL(seen.sent + seen.received + port_capture_dropped(port), rounds * 3000);
	port_capture_stop(port);
}

static void
every_buffer_has_come_back(void)
{
	struct port_info info;

	port_get_info(port, &info);
	CU_ASSERT_EQUAL(info.buffers_free, info.buffers);
	port_close(port);
	eal_stop();
	settings_free(settings);
}

RUN_TESTS(TEST(the_port_opens), TEST(a_worker_without_a_queue_sends_and_receives_through_another),
	  TEST(a_full_queue_loses_nothing_until_the_backlog_is_full_too),
	  TEST(a_hand_over_wakes_a_sleeper),
	  TEST(a_capture_sees_each_frame_once_and_counts_what_it_misses),
	  TEST(every_buffer_has_come_back))
