/* SPDX-License-Identifier: Apache-2.0 */
/* The verbs transport on a double of libibverbs, in a network namespace of its own. */
#include "config/config.h"
#include "control/peer/message.h"
#include "flow/eal.h"
#include "flow/transports.h"
#include "harness.h"
#include "ipc/clock.h"
#include "network.h"
#include "scratch.h"
#include "tests/verbs/double.h"
#include "util/util.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define PATIENCE_NS (60 * NS_PER_S)
#define LONG_TICKS 200 /* more than a path lingers */

/* Lets both ends work until the condition holds. */
#define EVENTUALLY(condition)                                                                      \
	for (uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS; !(condition); turn())            \
	exit_unless(clock_now_ns() < deadline_ns, #condition, error.text)

struct end {
	struct transport *transport;
	struct transport_info info;
	uint32_t lcores;
};

static struct double_device *const near = &double_devices[0], *const far = &double_devices[1];
static struct end sender, receiver;
static struct path *path;
static struct error error;
static uint8_t pattern[10000];
static uint32_t arrived;
static struct packet last;

static void
start_dpdk(void)
{
	struct settings *settings = settings_load(NULL, stderr);

	enter_own_network();
	log_set_level(LEVEL_ERROR);
	settings->lcores.shared = true;
	CU_ASSERT_FATAL(eal_start(settings, &(struct nic_claim){0}, 0, &error) == 0);
	settings_free(settings);
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (uint8_t)(i * 7 + i / 256);
}

static void
wire_two_roce_ports(void)
{
	memset(double_devices, 0, sizeof(double_devices));
	double_add_roce(near, "near", "127.0.0.2");
	double_add_roce(far, "far", "127.0.0.3");
}

static int
open_with(struct end *end, struct port_settings port, uint32_t lcores)
{
	struct nic_config nic = {.port = port, .lcores = lcores, .buffers_mib = 8};
	struct nic_claim claim;

	*end = (struct end){.lcores = lcores};
	if (transport_claim(&nic, &claim, &error) != 0 ||
	    transport_open(&nic, &end->transport, &error) != 0) {
		end->transport = NULL;
		return -1;
	}
	end->transport->ops->get_info(end->transport, &end->info);
	return 0;
}

static int
open_end(struct end *end, const char *device)
{
	return open_with(end, (struct port_settings){.device = device}, 1);
}

static void
close_end(struct end *end)
{
	end->transport->ops->close(end->transport);
	end->transport = NULL;
}

static struct transport_queue *
queue_of(const struct end *end, uint32_t lcore)
{
	return end->transport->ops->get_queue(end->transport, lcore);
}

static struct transport_stats
stats_of(const struct end *end)
{
	struct transport_stats stats;

	end->transport->ops->get_stats(end->transport, &stats);
	return stats;
}

static void
poll_end(struct end *end)
{
	for (uint32_t lcore = 0; end->transport != NULL && lcore < end->lcores; lcore++) {
		struct transport_queue *queue = queue_of(end, lcore);
		struct packet *packets[TRANSPORT_BURST];
		bool saw_frames;
		uint32_t count = queue->ops->receive(queue, packets, clock_now_ns(), &saw_frames);

		for (uint32_t i = 0; i < count; i++, arrived++) {
			last = *packets[i];
			CU_ASSERT(end == &receiver && last.lane % end->lcores == lcore);
			CU_ASSERT(memcmp(last.data, pattern + last.lane, last.bytes) == 0);
			CU_ASSERT_EQUAL((uintptr_t)last.data % 32, 42 % 32);
			queue->ops->free(queue, packets[i]);
		}
	}
}

static void
tick(struct end *end)
{
	if (end->transport != NULL) {
		end->transport->ops->maintain(end->transport);
		end->transport->ops->get_info(end->transport, &end->info);
	}
}

static void
turn(void)
{
	poll_end(&sender);
	poll_end(&receiver);
	tick(&sender);
	tick(&receiver);
	usleep(100);
}

static int
open_path(void)
{
	return sender.transport->ops->open_path(sender.transport, &receiver.info.endpoint, NULL,
						&path, &error);
}

static int
check_path(void)
{
	return sender.transport->ops->check_path(sender.transport, path, &error);
}

static void
close_path(void)
{
	sender.transport->ops->close_path(sender.transport, path);
	path = NULL;
}

static void
open_ends(const char *near_device, uint32_t far_lcores)
{
	arrived = 0;
	require(open_end(&sender, near_device) == 0 &&
		open_with(&receiver, (struct port_settings){.device = "verbs,device=far"},
			  far_lcores) == 0);
}

static void
connect_ends(const char *near_device, uint32_t far_lcores)
{
	open_ends(near_device, far_lcores);
	require(open_path() == 0);
	EVENTUALLY(check_path() == 0);
}

static void
close_ends(void)
{
	if (path != NULL)
		close_path();
	close_end(&sender);
	close_end(&receiver);
	CU_ASSERT(near->objects == 0 && far->objects == 0);
}

/* On odd lanes half of the payload is external. */
static void
send_one(uint32_t lane, uint32_t flow, uint32_t bytes)
{
	struct transport_queue *queue = queue_of(&sender, 0);
	struct packet *packet = queue->ops->alloc(queue);

	packet->bytes = bytes;
	packet->external_bytes = lane % 2 * bytes / 2;
	packet->external = lane % 2 ? pattern + lane + bytes - packet->external_bytes : NULL;
	memcpy(packet->data, pattern + lane, bytes - packet->external_bytes);
	queue->ops->send(queue, packet, &(struct destination){path, lane, flow}, true);
	queue->ops->free(queue, packet);
	queue->ops->flush(queue);
}

static void
deliver(uint32_t lane, uint32_t flow, uint32_t bytes)
{
	uint32_t before = arrived;

	send_one(lane, flow, bytes);
	EVENTUALLY(arrived > before);
	CU_ASSERT(arrived == before + 1 && last.lane == lane && last.bytes == bytes);
}

static void
make_infiniband(struct double_device *device, const char *gid, uint16_t lid)
{
	memset(device->gids, 0, sizeof(device->gids));
	double_set_gid(device, 0, gid, IBV_GID_TYPE_IB);
	device->port.link_layer = IBV_LINK_LAYER_INFINIBAND;
	device->port.lid = lid;
}

static void
check_fabric(const char *network, uint32_t payload_bytes, uint8_t ecn)
{
	connect_ends("verbs,device=near", 1);
	CU_ASSERT_STRING_EQUAL(endpoint_network(&sender.info.endpoint), network);
	CU_ASSERT_EQUAL(sender.info.mtu - IP_UDP_HEADER_BYTES, payload_bytes);
	near->marks = true;
	deliver(0, 0, 1);
	deliver(5, 3, payload_bytes);
	CU_ASSERT_EQUAL(last.ecn, ecn);
	CU_ASSERT_EQUAL(near->last_route.dlid, far->port.lid);
	close_ends();
}

static void
every_fabric_carries_its_largest_datagram(void)
{
	wire_two_roce_ports();
	near->port.active_mtu = IBV_MTU_1024;
	check_fabric("RoCE v2 over IPv4", 1022, ECN_CE);
	near->port.active_mtu = IBV_MTU_4096;
	double_set_gid(near, 3, "fd00::127.0.0.2", IBV_GID_TYPE_ROCE_V2);
	double_set_gid(far, 3, "fd00::127.0.0.3", IBV_GID_TYPE_ROCE_V2);
	check_fabric("RoCE v2 over IPv6", 4094, ECN_CE);
	make_infiniband(near, "fe80::127.0.0.2", 7);
	make_infiniband(far, "fe80::127.0.0.3", 9);
	check_fabric("InfiniBand", 4094, ECN_NONE);
	for (struct double_device *device = near; device <= far; device++) {
		device->device.transport_type = IBV_TRANSPORT_UNSPECIFIED;
		device->port = (struct ibv_port_attr){
			.state = IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_4096, .max_msg_sz = 8928};
	}
	check_fabric("EFA", 8926, ECN_NONE);
}

static void
each_lane_reaches_its_lcore(void)
{
	static const uint32_t counts[] = {3, RDMA_MAX_QPS + 1};

	wire_two_roce_ports();
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		connect_ends("verbs,device=near", counts[i]);
		for (uint32_t lane = 0; lane < 16; lane++)
			deliver(lane, 0, 100 + lane);
		CU_ASSERT_EQUAL(stats_of(&receiver).total.rx_handed_over > 0,
				counts[i] > RDMA_MAX_QPS);
		close_ends();
	}
}

static void
settings_and_flows_reach_the_wire(void)
{
	uint32_t label;

	wire_two_roce_ports();
	near->pkeys[1] = 0x0005;
	near->pkeys[2] = 0x8005;
	connect_ends("verbs,device=near,port=1,traffic_class=104,service_level=3,pkey=0x5", 1);
	deliver(0, 0, 64);
	label = near->last_route.grh.flow_label;
	CU_ASSERT(near->last_route.grh.traffic_class == (104 | ECN_ECT0) && last.ecn == ECN_ECT0);
	CU_ASSERT(near->last_route.sl == 3 && near->pkey_index == 2);
	deliver(0, 1, 64);
	CU_ASSERT(label != 0 && near->last_route.grh.flow_label != label);
	/* The subnet manager moves the partition, and takes full membership away. */
	near->pkeys[2] = 0;
	near->has_event = true;
	turn();
	CU_ASSERT_EQUAL(near->pkey_index, 1);
	deliver(0, 0, 64);
	/* It moves the partition back, and the first restart fails. */
	near->pkeys[2] = 0x8005;
	near->has_event = near->fails_next_reset = true;
	turn();
	CU_ASSERT(!sender.info.link_up);
	EVENTUALLY(sender.info.link_up);
	CU_ASSERT_EQUAL(near->pkey_index, 2);
	close_ends();
}

static void
check_choice(struct port_settings port, const char *device, const char *network, const char *gid)
{
	char text[ENDPOINT_TEXT_BYTES];

	require(open_with(&sender, port, 1) == 0);
	CU_ASSERT_STRING_EQUAL(sender.info.device, device);
	CU_ASSERT_STRING_EQUAL(endpoint_network(&sender.info.endpoint), network);
	CU_ASSERT_STRING_EQUAL(endpoint_address(&sender.info.endpoint, text), gid);
	close_end(&sender);
}

static void
the_best_gid_is_chosen(void)
{
	struct port_settings port = {.device = "verbs,device=near"};

	wire_two_roce_ports();
	double_set_gid(near, 4, "127.0.0.1", IBV_GID_TYPE_ROCE_V2); /* the namespace's own */
	check_choice(port, "near:1", "RoCE v2 over IPv4", "127.0.0.1");
	check_choice((struct port_settings){.device = "verbs", .address.ip = 0x7f000002}, "near:1",
		     "RoCE v2 over IPv4", "127.0.0.2");
	double_set_gid(near, 3, "169.254.0.9", IBV_GID_TYPE_ROCE_V2);
	double_set_gid(near, 4, "fd00::9", IBV_GID_TYPE_ROCE_V2);
	check_choice(port, "near:1", "RoCE v2 over IPv6", "fd00::9");
	near->gids[3].port_num = 0;
	check_choice(port, "near:1", "RoCE v2 over IPv6", "fe80::1");
	near->gids[1].gid_type = IBV_GID_TYPE_ROCE_V1;
	check_choice(port, "near:1", "RoCE v1", "127.0.0.2");
}

static void
the_fastest_active_port_is_chosen(void)
{
	struct port_settings port = {.device = "verbs"};
	struct nic_claim claim;

	wire_two_roce_ports();
	double_add_roce(&double_devices[2], "efa10", "127.0.0.4");
	double_add_roce(&double_devices[3], "efa2", "127.0.0.5");
	check_choice(port, "efa2:1", "RoCE v2 over IPv4", "127.0.0.5");

	snprintf(near->device.ibdev_path, sizeof(near->device.ibdev_path), "%s", scratch_enter());
	scratch_write("ports/1/rate", "400 Gb/sec (4X NDR)\n");
	scratch_write("device/numa_node", "1\n");
	CU_ASSERT(transport_claim(&(struct nic_config){.port = port}, &claim, &error) == 0 &&
		  claim.numa_node == 1);
	check_choice(port, "near:1", "RoCE v2 over IPv4", "127.0.0.2");
	CU_ASSERT_EQUAL(sender.info.speed_mbps, 400000);
	near->port.state = IBV_PORT_DOWN;
	double_devices[3].open_errno = EPERM;
	double_devices[2].device.transport_type = IBV_TRANSPORT_IWARP;
	check_choice(port, "far:1", "RoCE v2 over IPv4", "127.0.0.3");
	scratch_leave();
}

static void
check_refusal(const char *device, const char *words)
{
	CU_ASSERT_FATAL(open_end(&sender, device) != 0);
	exit_unless(strstr(error.text, words) != NULL, words, error.text);
	CU_ASSERT_EQUAL(near->objects, 0);
	wire_two_roce_ports();
}

static void
refusals_name_the_cause(void)
{
	static const char *const invalid[] = {"verbs0",
					      "verbs,device=",
					      "verbs,device",
					      "verbs,port=0",
					      "verbs,traffic_class=256",
					      "verbs,service_level=-1",
					      "verbs,pkey=0x10000",
					      "verbs,pkey=8001h",
					      "verbs,gid_index=3",
					      "verbs,port=4294967297"};
	struct rlimit locked;

	wire_two_roce_ports();
	for (size_t i = 0; i < ARRAY_SIZE(invalid); i++)
		check_refusal(invalid[i], "is not valid");
	check_refusal("verbs,device=mlx5_0", "no RDMA device named mlx5_0");
	check_refusal("verbs,port=2", "has no port 2");
	check_refusal("verbs,pkey=7", "not in the partition 0x0007");
	near->port.state = IBV_PORT_INIT;
	check_refusal("verbs,device=near", "subnet manager");
	near->gids[0].port_num = 0;
	check_refusal("verbs,device=near", "an IP address");
	near->port.active_mtu = IBV_MTU_512;
	check_refusal("verbs,device=near", "MTU of 512");
	near->device.transport_type = IBV_TRANSPORT_IWARP;
	check_refusal("verbs,device=near", "iWARP");
	near->open_errno = EPERM;
	check_refusal("verbs,device=near", "DeviceAllow=char-infiniband_verbs rw");
	getrlimit(RLIMIT_MEMLOCK, &locked);
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, MIN(locked.rlim_max, 64 * KIB)});
	near->register_errno = ENOMEM;
	check_refusal("verbs,device=near", "the memlock limit is 64 KiB");
}

static void
other_networks_are_refused(void)
{
	wire_two_roce_ports();
	make_infiniband(near, "fe80::127.0.0.2", 7);
	make_infiniband(far, "fec0::127.0.0.3", 9);
	open_ends("verbs,device=near", 1);
	CU_ASSERT(open_path() != 0 && strstr(error.text, "different InfiniBand subnets"));
	receiver.info.endpoint = (struct endpoint){.ip = 0x7f000003, .udp_port = 7740};
	CU_ASSERT(open_path() != 0 && strstr(error.text, "on InfiniBand and the other on UDP"));
	close_ends();
}

static void
a_path_resolves_in_the_background_and_is_retried(void)
{
	wire_two_roce_ports();
	open_ends("verbs,device=near", 1);
	near->resolves_slowly = true;
	near->resolve_errno = ETIMEDOUT;
	CU_ASSERT_FATAL(open_path() == 0);
	send_one(0, 0, 64);
	CU_ASSERT(check_path() != 0 && stats_of(&sender).total.tx_dropped == 1);
	near->resolves_slowly = false;
	EVENTUALLY(
		check_path() != 0 &&
		strstr(error.text, "cannot reach GID 127.0.0.3 from 127.0.0.2 (Connection timed"));
	near->resolve_errno = 0;
	EVENTUALLY(check_path() == 0);
	deliver(0, 0, 64);
	/* The next group does not wait. */
	close_path();
	near->resolves_slowly = true;
	CU_ASSERT(open_path() == 0 && check_path() == 0);
	near->resolves_slowly = false;
	close_ends();
}

/* The double aborts if a handle is destroyed under a send. */
static void
a_stalled_device_keeps_its_buffers_and_handles(void)
{
	const uint32_t offered = 1000;
	uint32_t free_buffers, dropped;

	wire_two_roce_ports();
	connect_ends("verbs,device=near", 1);
	free_buffers = sender.info.buffers_free;
	near->is_stalled = true;
	for (uint32_t i = 0; i < offered; i++)
		send_one(i % 16, i, 64);
	dropped = (uint32_t)stats_of(&sender).total.tx_dropped;
	CU_ASSERT(dropped > 0 && dropped < offered &&
		  !sender.transport->ops->arm(queue_of(&sender, 0)));
	close_path();
	for (int i = 0; i < LONG_TICKS; i++)
		turn();
	CU_ASSERT(arrived == 0 && near->handles > 0);
	near->is_stalled = false;
	EVENTUALLY(near->handles == 0 && arrived > 0 && sender.info.buffers_free == free_buffers);
	CU_ASSERT_EQUAL(stats_of(&sender).total.tx_packets, offered - dropped);
	close_ends();
}

static void
a_queue_pair_that_stops_is_restarted(void)
{
	struct endpoint before;
	uint32_t free_buffers;

	wire_two_roce_ports();
	connect_ends("verbs,device=near", 1);
	before = sender.info.endpoint;
	free_buffers = sender.info.buffers_free;
	near->fails_next_send = true;
	send_one(0, 0, 64);
	poll_end(&sender);
	send_one(0, 0, 64); /* its completion is still unread at the restart */
	tick(&sender);
	CU_ASSERT(stats_of(&sender).resets == 1 && stats_of(&sender).nic_tx_errors == 1);
	CU_ASSERT(memcmp(&before.rdma, &sender.info.endpoint.rdma, sizeof(before.rdma)) == 0);
	CU_ASSERT_EQUAL(sender.info.buffers_free, free_buffers);
	deliver(0, 0, 64);
	close_ends();
}

static void
a_link_that_returns_may_have_moved_its_gid(void)
{
	wire_two_roce_ports();
	connect_ends("verbs,device=near", 1);
	near->port.state = IBV_PORT_DOWN;
	near->has_event = true;
	turn();
	CU_ASSERT(!sender.info.link_up && check_path() != 0 && strstr(error.text, "is down"));
	double_set_gid(near, 3, "fe80::2", IBV_GID_TYPE_ROCE_V1);
	double_set_gid(near, 4, "127.0.0.2", IBV_GID_TYPE_ROCE_V2);
	near->port.state = IBV_PORT_ACTIVE;
	EVENTUALLY((send_one(0, 0, 64), near->last_route.grh.sgid_index == 4 && arrived > 0));
	CU_ASSERT(sender.info.link_up && check_path() == 0);
	close_ends();
}

static void
an_arrival_wakes_a_sleeping_lcore_each_time(void)
{
	struct transport_queue *queue;
	struct pollfd wake = {.events = POLLIN};

	wire_two_roce_ports();
	connect_ends("verbs,device=near", 1);
	queue = queue_of(&receiver, 0);
	wake.fd = queue->ops->wake_fd(queue);
	for (uint32_t i = 1; i <= 3; i++) {
		CU_ASSERT(queue->ops->arm(queue) && poll(&wake, 1, 0) == 0);
		send_one(0, 0, 64);
		CU_ASSERT_EQUAL(poll(&wake, 1, PATIENCE_NS / NS_PER_MS), 1);
		queue->ops->disarm(queue);
		EVENTUALLY(arrived == i);
	}
	close_ends();
}

static void
check_frame(void *context, const struct captured_frame *frame)
{
	static const uint8_t addresses[] = {127, 0, 0, 2, 127, 0, 0, 3};

	CU_ASSERT(frame->bytes == 42 + 64 && memcmp(frame->data + 26, addresses, 8) == 0);
	CU_ASSERT(frame->data[37] == 5 && memcmp(frame->data + 42, pattern + 5, 64) == 0);
}

static void
a_capture_shows_udp_and_harms_nothing(void)
{
	struct end *ends[] = {&sender, &receiver};
	uint64_t dropped;

	wire_two_roce_ports();
	connect_ends("verbs,device=near", 1);
	for (int i = 0; i < 2; i++)
		ends[i]->transport->ops->start_capture(ends[i]->transport, 0, &error);
	deliver(5, 0, 64);
	for (int i = 0; i < 2; i++)
		CU_ASSERT_EQUAL(ends[i]->transport->ops->drain_capture(ends[i]->transport, 8,
								       check_frame, NULL, &dropped),
				1);
	close_ends();
}

static bool
survives_a_greeting(struct rdma_endpoint rdma)
{
	struct message hello = {MESSAGE_HELLO, .hello.info = {.version_min = 1,
							      .version_max = 1,
							      .lcores = 1,
							      .mtu = 4122,
							      .endpoint.rdma = rdma}};
	char *text = message_encode(&hello);
	bool survives = message_decode(text, strlen(text), &hello) &&
			memcmp(&hello.hello.info.endpoint.rdma, &rdma, sizeof(rdma)) == 0;

	message_release(&hello);
	free(text);
	return survives;
}

static void
endpoints_travel_in_control_messages(void)
{
	struct rdma_endpoint rdma = {RDMA_EFA, .qkey = INT32_MAX, .qps = 8, .qpn = {0, [7] = 77}};

	address_parse("fe80::c9:bfff:fe12:3456", &rdma.gid);
	CU_ASSERT(survives_a_greeting(rdma));
	rdma.qps = 0;
	CU_ASSERT(!survives_a_greeting(rdma));
	rdma.qps = RDMA_MAX_QPS + 1;
	CU_ASSERT(!survives_a_greeting(rdma));
}

RUN_TESTS(TEST(start_dpdk), TEST(every_fabric_carries_its_largest_datagram),
	  TEST(each_lane_reaches_its_lcore), TEST(settings_and_flows_reach_the_wire),
	  TEST(the_best_gid_is_chosen), TEST(the_fastest_active_port_is_chosen),
	  TEST(refusals_name_the_cause), TEST(other_networks_are_refused),
	  TEST(a_path_resolves_in_the_background_and_is_retried),
	  TEST(a_stalled_device_keeps_its_buffers_and_handles),
	  TEST(a_queue_pair_that_stops_is_restarted),
	  TEST(a_link_that_returns_may_have_moved_its_gid),
	  TEST(an_arrival_wakes_a_sleeping_lcore_each_time),
	  TEST(a_capture_shows_udp_and_harms_nothing), TEST(endpoints_travel_in_control_messages))
