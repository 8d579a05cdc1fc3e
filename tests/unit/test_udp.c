/* SPDX-License-Identifier: Apache-2.0 */
/* The udp transport, sending to itself in a network namespace of its own. */
#include "config/config.h"
#include "flow/eal.h"
#include "flow/transports.h"
#include "harness.h"
#include "ipc/clock.h"
#include "network.h"
#include "random.h"
#include "util/util.h"

#include <netinet/udp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MTU 1500
#define FULL (MTU - IP_UDP_HEADER_BYTES - 20)
#define MOST 200

static struct nic_config nic = {.port = {.device = "udp", .kernel_interface = "", .mtu = MTU},
				.lcores = 1,
				.buffers_mib = 8};
static struct transport *udp;
static struct transport_queue *queue;
static struct path *paths[2]; /* by IPv4 and by IPv6 */
static struct error error;
static uint8_t pattern[2 * MTU];
static bool refuses_trains;
static uint32_t messages_sent;

/* Counts messages, and can act as Linux 6.1 does on a route without transmit checksums. */
int
sendmmsg(int fd, struct mmsghdr *messages, unsigned vlen, int flags)
{
	unsigned passed = 0;
	int sent;

	for (; passed < vlen; passed++) {
		struct msghdr *message = &messages[passed].msg_hdr;
		struct cmsghdr *header = CMSG_FIRSTHDR(message);

		while (header != NULL && header->cmsg_level != IPPROTO_UDP)
			header = CMSG_NXTHDR(message, header);
		if (header != NULL && refuses_trains)
			break;
	}
	errno = EIO;
	sent = passed > 0 ? (int)syscall(SYS_sendmmsg, fd, messages, passed, flags) : -1;
	messages_sent += MAX(sent, 0);
	return sent;
}

static void
open_udp(const char *device)
{
	static const char *const loopbacks[] = {"127.0.0.1", "::1"};
	struct transport_info info;
	struct ip_address address;

	nic.port.device = device;
	require(transport_open(&nic, &udp, &error) == 0);
	queue = udp->ops->get_queue(udp, 0);
	udp->ops->get_info(udp, &info);
	CU_ASSERT(!endpoint_is_set(&info.endpoint) && info.endpoint.udp_port != 0);
	for (int i = 0; i < 2; i++) {
		address_parse(loopbacks[i], &address);
		endpoint_set_address(&info.endpoint, &address);
		CU_ASSERT_EQUAL(udp->ops->path_mtu(udp, &address), MTU - 20 * i);
		require(udp->ops->open_path(udp, &info.endpoint, NULL, &paths[i], &error) == 0 &&
			udp->ops->check_path(udp, paths[i], &error) == 0);
	}
}

static void
close_udp(void)
{
	udp->ops->close_path(udp, paths[0]);
	udp->ops->close_path(udp, paths[1]);
	udp->ops->close(udp);
}

/* Datagram n starts n bytes into the pattern. They must all arrive, intact and in order. */
static void
check_delivery(struct destination to, const uint32_t *sizes, uint32_t count, uint8_t ecn)
{
	struct pollfd wake = {queue->ops->wake_fd(queue), POLLIN, 0};
	struct packet *packets[MAX(MOST, TRANSPORT_BURST)];
	bool saw_frames;

	for (uint32_t i = 0; i < count; i++) {
		struct packet *packet = packets[i] = queue->ops->alloc(queue);

		packet->bytes = sizes[i];
		packet->ecn = ecn;
		packet->external_bytes = i % 2 * sizes[i] / 2;
		packet->external = i % 2 ? pattern + i + sizes[i] - packet->external_bytes : NULL;
		memcpy(packet->data, pattern + i, sizes[i] - packet->external_bytes);
		queue->ops->send(queue, packet, &to, true);
	}
	queue->ops->flush(queue);
	for (uint32_t i = 0; i < count; i++)
		queue->ops->free(queue, packets[i]);
	for (uint32_t arrived = 0; arrived < count;) {
		uint64_t before_ns = clock_now_ns();
		uint32_t more = queue->ops->receive(queue, packets, before_ns, &saw_frames);

		CU_ASSERT(more == 0 || queue->received_ns > before_ns);
		CU_ASSERT_FATAL(more > 0 || poll(&wake, 1, 20000) == 1);
		for (uint32_t i = 0; i < more; i++, arrived++) {
			CU_ASSERT_FATAL(arrived < count && packets[i]->bytes == sizes[arrived]);
			CU_ASSERT_FATAL(packets[i]->lane == to.lane && packets[i]->ecn == ecn);
			CU_ASSERT_FATAL(
				!memcmp(packets[i]->data, pattern + arrived, sizes[arrived]));
			queue->ops->free(queue, packets[i]);
		}
	}
}

/* Returns how many messages they took. */
static uint32_t
deliver_full(const struct path *path, uint32_t count)
{
	uint32_t sizes[MOST] = {0};

	for (uint32_t i = 0; i < count; i++)
		sizes[i] = FULL;
	messages_sent = 0;
	check_delivery((struct destination){path, 0, 0}, sizes, count, ECN_ECT0);
	return messages_sent;
}

static void
deliver_random_sizes(uint64_t seed)
{
	uint32_t sizes[MOST] = {0};

	for (int round = 0; round < 200; round++) {
		struct destination to = {paths[round % 2], random_between(&seed, 0, 15), 0};
		uint32_t count = random_between(&seed, 1, 80);

		for (uint32_t i = 0; i < count; i++)
			sizes[i] = i > 0 && random_chance(&seed, round % 100)
					   ? sizes[i - 1]
					   : random_between(&seed, 1, FULL);
		check_delivery(to, sizes, count, (uint8_t)random_between(&seed, ECN_NONE, ECN_CE));
	}
}

static void
it_opens_on_free_ports_of_every_address(void)
{
	struct settings *settings = settings_load(NULL, stderr);
	static struct nic_claim claim;
	uint64_t seed = 1;

	enter_own_network();
	log_set_level(LEVEL_ERROR);
	settings->lcores.shared = true;
	require(transport_claim(&nic, &claim, &error) == 0 &&
		eal_start(settings, &claim, 1, &error) == 0);
	settings_free(settings);
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (uint8_t)random_next(&seed);
	open_udp("udp");
}

static void
datagrams_of_one_size_travel_as_trains(void)
{
	CU_ASSERT_EQUAL(deliver_full(paths[0], 90), 2);
	CU_ASSERT_EQUAL(deliver_full(paths[1], 90), 2);
}

static void
any_mix_of_sizes_arrives_with_its_lane_and_its_ecn_mark(void)
{
	deliver_random_sizes(2);
}

/* Long trains are lent until the reader's buffers run out, and copied from then on. */
static void
packets_that_are_kept_stay_intact(void)
{
	static struct packet *kept[MOST][TRANSPORT_BURST];
	const uint32_t length = 8;
	struct pollfd wake = {queue->ops->wake_fd(queue), POLLIN, 0};
	uint32_t lent = 0;
	bool saw_frames;

	for (uint32_t train = 0; train < MOST; train++) {
		for (uint32_t i = 0; i < length; i++) {
			struct packet *packet = queue->ops->alloc(queue);

			packet->bytes = FULL;
			memcpy(packet->data, pattern + train + i, FULL);
			queue->ops->send(queue, packet, &(struct destination){paths[0], 0, 0},
					 true);
			queue->ops->free(queue, packet);
		}
		queue->ops->flush(queue);
		require(poll(&wake, 1, 20000) == 1 &&
			queue->ops->receive(queue, kept[train], clock_now_ns(), &saw_frames) ==
				length);
		lent += kept[train][1]->data == kept[train][0]->data + FULL;
	}
	CU_ASSERT(lent > 0 && lent < MOST);
	for (uint32_t n = 0; n < MOST * length; n++) {
		struct packet *packet = kept[n / length][n % length];

		CU_ASSERT(!memcmp(packet->data, pattern + n / length + n % length, FULL));
		queue->ops->free(queue, packet);
	}
}

static void
note_frame(void *context, const struct captured_frame *frame)
{
	bool is_ipv6 = frame->data[12] == 0x86;
	uint32_t header_bytes = is_ipv6 ? 62 : 42;

	CU_ASSERT_EQUAL(frame->bytes, header_bytes + FULL);
	CU_ASSERT_EQUAL(frame->data[is_ipv6 ? 20 : 23], IPPROTO_UDP);
	CU_ASSERT_EQUAL(frame->data[header_bytes - 4] << 8 | frame->data[header_bytes - 3],
			FULL + 8);
	CU_ASSERT_EQUAL(memcmp(frame->data + header_bytes, pattern, FULL), 0);
	*(int *)context |= 1 << (2 * is_ipv6 + frame->sent);
}

static void
a_capture_has_the_headers_of_each_family(void)
{
	uint64_t dropped;
	int seen = 0;

	require(udp->ops->start_capture(udp, 0, &error) == 0);
	deliver_full(paths[0], 1);
	deliver_full(paths[1], 1);
	CU_ASSERT_EQUAL(udp->ops->drain_capture(udp, 10, note_frame, &seen, &dropped), 4);
	CU_ASSERT_EQUAL(seen, 0xf);
	udp->ops->stop_capture(udp);
}

static void
a_kernel_that_refuses_trains_gets_single_datagrams(void)
{
	refuses_trains = true;
	CU_ASSERT_EQUAL(deliver_full(paths[0], 60), 60);
	deliver_random_sizes(3);
	refuses_trains = false;
}

/* Debian grants 416 KiB. Datagrams that come alone cost the most of it. */
static void
a_small_socket_buffer_holds_what_it_promises(void)
{
	struct transport_info info;

	close_udp();
	open_udp("udp,gso=0,buffer_kib=208");
	udp->ops->get_info(udp, &info);
	CU_ASSERT_EQUAL(info.receive_bytes, 208 * KIB);
	CU_ASSERT_EQUAL(deliver_full(paths[0], info.receive_bytes / FULL),
			info.receive_bytes / FULL);
}

static void
an_address_without_a_route_is_named(void)
{
	struct endpoint far = {.ip = 0x0a010203, .udp_port = 7740};
	struct path *path;

	require(udp->ops->open_path(udp, &far, NULL, &path, &error) == 0);
	CU_ASSERT_EQUAL(udp->ops->check_path(udp, path, &error), -ENETUNREACH);
	CU_ASSERT_PTR_NOT_NULL(strstr(error.text, "ip route get 10.1.2.3"));
	udp->ops->close_path(udp, path);
	close_udp();
}

RUN_TESTS(TEST(it_opens_on_free_ports_of_every_address),
	  TEST(datagrams_of_one_size_travel_as_trains),
	  TEST(any_mix_of_sizes_arrives_with_its_lane_and_its_ecn_mark),
	  TEST(packets_that_are_kept_stay_intact), TEST(a_capture_has_the_headers_of_each_family),
	  TEST(a_kernel_that_refuses_trains_gets_single_datagrams),
	  TEST(a_small_socket_buffer_holds_what_it_promises),
	  TEST(an_address_without_a_route_is_named))
