/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The whole port on DPDK's ring driver, which receives what it sends. This thread plays both
 * workers in turn, so every step is repeatable.
 */
#include "config/config.h"
#include "flow/eal.h"
#include "flow/transports.h"
#include "harness.h"
#include "ipc/call.h"

#include <errno.h>
#include <poll.h>

#define DRIVER_RING_FRAMES 1023

static struct settings *settings;
static struct transport *port;
static const struct transport_ops *ops;
static struct path *self[IPC_MAX_LANES + 1]; /* the last leads to a port that no lane has */
static struct error error;

struct seen {
	uint32_t sent;
	uint32_t received;
};

static void
send_number(uint32_t worker, uint32_t lane, uint32_t number)
{
	struct packet *packet = ops->alloc(ops->get_queue(port, worker));

	CU_ASSERT_FATAL(packet != NULL && ((uintptr_t)packet->data - 42) % 32 == 0);
	memcpy(packet->data, &number, sizeof(number));
	packet->bytes = 100;
	ops->send(ops->get_queue(port, worker), packet, &(struct destination){self[lane], 0, 0},
		  false);
}

/* Polls until nothing moves. Each worker must get its own lanes' numbers, in order. */
static void
drain(uint32_t counts[2])
{
	uint32_t last[2] = {0};

	counts[0] = counts[1] = 0;
	for (int idle = 0, worker = 0; idle < 6; worker = !worker) {
		struct packet *packets[TRANSPORT_BURST];
		bool worked;
		uint32_t count = ops->receive(ops->get_queue(port, worker), packets, 1, &worked);

		for (uint32_t i = 0; i < count; i++) {
			uint32_t number;

			memcpy(&number, packets[i]->data, sizeof(number));
			CU_ASSERT(number >= last[worker] && packets[i]->bytes == 100);
			CU_ASSERT_EQUAL(packets[i]->lane % 2, worker);
			last[worker] = number;
			ops->free(ops->get_queue(port, worker), packets[i]);
		}
		counts[worker] += count;
		idle = worked ? 0 : idle + 1;
	}
}

static struct transport_stats
stats(void)
{
	struct transport_stats now;

	ops->get_stats(port, &now);
	return now;
}

static bool
is_woken(uint32_t worker)
{
	struct pollfd wake = {ops->wake_fd(ops->get_queue(port, worker)), POLLIN, 0};

	return poll(&wake, 1, 0) == 1;
}

/* A port refuses a daemon with its own address, so it poses as a switch that has every lane. */
static int
open_own_paths(const struct transport_info *info)
{
	struct endpoint endpoint = info->endpoint;
	int result = 0;

	for (uint32_t lane = 0; lane <= IPC_MAX_LANES && result == 0; lane++, endpoint.udp_port++)
		result = ops->open_path(port, &endpoint, info->mac, &self[lane], &error);
	return result;
}

static void
the_port_opens(void)
{
	static struct nic_claim claim;
	struct nic_config nic = {.lcores = 2, .buffers_mib = 48};
	struct transport_info info;
	uint32_t counts[2];

	settings = settings_load(NULL, stderr);
	settings->port.device = "net_ring0";
	settings->port.address = (struct subnet_address){0x0a000001, 24};
	settings->port.mtu = 1500;
	settings->port.steering = STEERING_SINGLE;
	settings->lcores.count = 2;
	settings->lcores.shared = true;
	nic.port = settings->port;
	log_set_level(LEVEL_ERROR);
	require(transport_claim(&nic, &claim, &error) == 0 &&
		eal_start(settings, &claim, 1, &error) == 0 &&
		transport_open(&nic, &port, &error) == 0);
	ops = port->ops;
	ops->get_info(port, &info);
	CU_ASSERT(info.link_up && info.queues == 1);
	CU_ASSERT_EQUAL(open_own_paths(&info), 0);
	drain(counts);
}

static void
a_worker_without_a_queue_sends_and_receives_through_another(void)
{
	struct queue_stats second;
	uint32_t counts[2];

	for (uint32_t i = 0; i < 160; i++)
		send_number(1, i % 16, i);
	send_number(1, IPC_MAX_LANES, 160);
	drain(counts);
	CU_ASSERT(counts[0] == 80 && counts[1] == 80);
	second = stats().queue[1];
	CU_ASSERT(second.rx_packets == 80 && second.rx_bytes == 80 * UINT64_C(142));
	CU_ASSERT(stats().total.rx_handed_over == 80 && stats().total.rx_foreign == 1);
}

static void
a_full_queue_loses_nothing_until_the_backlog_is_full_too(void)
{
	uint32_t counts[2];

	for (uint32_t i = 0; i < 2 * DRIVER_RING_FRAMES; i++)
		send_number(0, 0, i);
	drain(counts);
	CU_ASSERT(counts[0] == 2 * DRIVER_RING_FRAMES && stats().total.tx_dropped == 0);
	for (uint32_t i = 0; i < 10000; i++)
		send_number(0, 0, i);
	drain(counts);
	CU_ASSERT(stats().total.tx_dropped > 0 && counts[0] + stats().total.tx_dropped == 10000);
}

static void
a_hand_over_wakes_a_sleeper(void)
{
	struct packet *packets[TRANSPORT_BURST];
	uint32_t counts[2];
	bool worked;

	CU_ASSERT(ops->arm(ops->get_queue(port, 1)));
	send_number(0, 1, 0);
	ops->flush(ops->get_queue(port, 0));
	CU_ASSERT_FALSE(is_woken(1));
	CU_ASSERT_EQUAL(ops->receive(ops->get_queue(port, 0), packets, 1, &worked), 0);
	CU_ASSERT(is_woken(1));
	ops->disarm(ops->get_queue(port, 1));
	CU_ASSERT_FALSE(is_woken(1));
	drain(counts);
	CU_ASSERT_EQUAL(counts[1], 1);
}

static void
note_frame(void *context, const struct captured_frame *frame)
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
	uint64_t dropped;
	uint32_t counts[2];

	CU_ASSERT_EQUAL_FATAL(ops->start_capture(port, 64, &error), 0);
	CU_ASSERT_EQUAL(ops->start_capture(port, 64, &error), -EBUSY);
	for (uint32_t round = 0; round < rounds; round++) {
		/* More than the driver takes, so that some are offered to it twice. */
		for (uint32_t i = 0; i < 1500; i++)
			send_number(0, 0, i);
		drain(counts);
		if (round == 0) {
			CU_ASSERT_EQUAL(ops->drain_capture(port, 10, note_frame, &seen, &dropped),
					10);
			ops->drain_capture(port, UINT32_MAX, note_frame, &seen, &dropped);
			CU_ASSERT(seen.sent == 1500 && seen.received == 1500);
		}
	}
	ops->drain_capture(port, UINT32_MAX, note_frame, &seen, &dropped);
	CU_ASSERT(dropped > 0);
	CU_ASSERT_EQUAL(seen.sent + seen.received + dropped, rounds * 3000);
	ops->stop_capture(port);
}

static void
every_buffer_has_come_back(void)
{
	struct transport_info info;

	ops->get_info(port, &info);
	CU_ASSERT_EQUAL(info.buffers_free, info.buffers);
	for (uint32_t lane = 0; lane <= IPC_MAX_LANES; lane++)
		ops->close_path(port, self[lane]);
	ops->close(port);
	settings_free(settings);
}

RUN_TESTS(TEST(the_port_opens), TEST(a_worker_without_a_queue_sends_and_receives_through_another),
	  TEST(a_full_queue_loses_nothing_until_the_backlog_is_full_too),
	  TEST(a_hand_over_wakes_a_sleeper),
	  TEST(a_capture_sees_each_frame_once_and_counts_what_it_misses),
	  TEST(every_buffer_has_come_back))
