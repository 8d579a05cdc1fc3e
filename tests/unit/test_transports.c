/* SPDX-License-Identifier: Apache-2.0 */
/* Several transports in one process, in a network namespace of its own. One thread drives all. */
#include "config/config.h"
#include "flow/eal.h"
#include "flow/transports.h"
#include "harness.h"
#include "ipc/clock.h"
#include "network.h"
#include "util/util.h"

#include <stdlib.h>
#include <unistd.h>

#define OWN_BYTES 54
#define EXTERNAL_BYTES 1024
#define DATAGRAMS 8
#define PATIENCE_NS (60 * NS_PER_S)

/* Neighbours in this list form a link. */
static const char *const devices[] = {
	"net_memif0,role=server,socket=link",
	"net_memif1,role=client,socket=link",
	"net_af_packet0,iface=lo",
	"net_af_packet1,iface=lo,gso=0",
};

static struct nic_config nics[ARRAY_SIZE(devices)];
static struct nic_claim claims[ARRAY_SIZE(devices)];
static struct transport *transports[ARRAY_SIZE(devices)];
static struct error error;

static void
all_open_together(void)
{
	struct settings *settings = settings_load(NULL, stderr);

	enter_own_network();
	log_set_level(LEVEL_ERROR);
	settings->lcores.shared = true;
	for (uint32_t i = 0; i < ARRAY_SIZE(devices); i++) {
		nics[i] = (struct nic_config){.port = {.device = devices[i],
						       .kernel_interface = "",
						       .address = {0x0a000001 + i, 24},
						       .mtu = 1500,
						       .udp_port = 7740},
					      .lcores = 1,
					      .buffers_mib = 4};
		require(transport_claim(&nics[i], &claims[i], &error) == 0);
	}
	require(eal_start(settings, claims, ARRAY_SIZE(claims), &error) == 0);
	for (uint32_t i = 0; i < ARRAY_SIZE(devices); i++)
		require(transport_open(&nics[i], &transports[i], &error) == 0);
	settings_free(settings);
}

/* Lets every transport work, and returns how many datagrams reached this one, all intact. */
static uint32_t
poll_all(uint32_t receiver, const uint8_t *expected)
{
	uint32_t arrived = 0;

	for (uint32_t i = 0; i < ARRAY_SIZE(devices); i++) {
		const struct transport_ops *ops = transports[i]->ops;
		struct transport_queue *queue = ops->get_queue(transports[i], 0);
		struct packet *packets[TRANSPORT_BURST];
		bool saw_frames;
		uint64_t before_ns = clock_now_ns();
		uint32_t count;

		ops->maintain(transports[i]);
		count = ops->receive(queue, packets, before_ns, &saw_frames);
		CU_ASSERT(count == 0 || queue->received_ns > before_ns);
		for (uint32_t n = 0; n < count; n++) {
			CU_ASSERT(i == receiver && packets[n]->lane == 3 &&
				  packets[n]->ecn == ECN_CE);
			CU_ASSERT(packets[n]->bytes == OWN_BYTES + EXTERNAL_BYTES &&
				  memcmp(packets[n]->data, expected, packets[n]->bytes) == 0);
			ops->free(queue, packets[n]);
		}
		arrived += count;
	}
	usleep(1000);
	return arrived;
}

static void
check_delivery(uint32_t sender, uint32_t receiver)
{
	struct transport *transport = transports[sender];
	const struct transport_ops *ops = transport->ops;
	struct transport_queue *queue = ops->get_queue(transport, 0);
	uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
	uint8_t payload[OWN_BYTES + EXTERNAL_BYTES];
	struct packet *packets[DATAGRAMS];
	struct transport_info info;
	uint32_t arrived = 0;
	struct path *path;

	for (size_t i = 0; i < sizeof(payload); i++)
		payload[i] = (uint8_t)(i * 7 + sender);
	transports[receiver]->ops->get_info(transports[receiver], &info);
	require(ops->open_path(transport, &info.endpoint, NULL, &path, &error) == 0);
	while (ops->check_path(transport, path, &error) != 0) {
		require(clock_now_ns() < deadline_ns);
		poll_all(receiver, payload);
	}
	for (int i = 0; i < DATAGRAMS; i++) {
		packets[i] = ops->alloc(queue);
		memcpy(packets[i]->data, payload, OWN_BYTES);
		packets[i]->bytes = sizeof(payload);
		packets[i]->ecn = ECN_CE;
		packets[i]->external = payload + OWN_BYTES;
		packets[i]->external_bytes = EXTERNAL_BYTES;
		ops->send(queue, packets[i], &(struct destination){path, 3, 0}, true);
	}
	ops->flush(queue);
	while (arrived < DATAGRAMS && clock_now_ns() < deadline_ns)
		arrived += poll_all(receiver, payload);
	CU_ASSERT_EQUAL(arrived, DATAGRAMS);
	for (int i = 0; i < DATAGRAMS; i++)
		ops->free(queue, packets[i]);
	ops->close_path(transport, path);
}

static void
each_reaches_the_other_end_of_its_link(void)
{
	for (uint32_t i = 0; i < ARRAY_SIZE(devices); i++)
		check_delivery(i, i ^ 1);
}

static void
one_is_replaced_while_the_others_run(void)
{
	for (uint32_t i = 1; i < ARRAY_SIZE(devices); i++) {
		if (i == 1) /* DPDK takes a name only once */
			nics[i].port.device = "net_memif2,role=client,socket=link";
		transports[i]->ops->close(transports[i]);
		require(transport_open(&nics[i], &transports[i], &error) == 0);
		check_delivery(i, i ^ 1);
	}
	for (uint32_t i = 0; i < ARRAY_SIZE(devices); i++)
		transports[i]->ops->close(transports[i]);
}

RUN_TESTS(TEST(all_open_together), TEST(each_reaches_the_other_end_of_its_link),
	  TEST(one_is_replaced_while_the_others_run))
