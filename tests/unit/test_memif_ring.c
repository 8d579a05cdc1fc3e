/* SPDX-License-Identifier: Apache-2.0 */
/* A server's end of memif's rings, with this test as a client that writes them byte by byte. */
#include "config/config.h"
#include "flow/eal.h"
#include "flow/ethdev/memif_ring.h"
#include "flow/inet/datapath.h"
#include "harness.h"
#include "ipc/clock.h"
#include "util/util.h"

#include <sys/mman.h>
#include <unistd.h>

#define ORDER 3
#define SLOTS (1 << ORDER)
#define SLOT_BYTES 9664
#define RING_BYTES 4096 /* the ring to the server, then the other one, then the slots */
#define REGION_BYTES (2 * RING_BYTES + 2 * SLOTS * SLOT_BYTES)
#define PAYLOAD_BYTES 1400
#define FRAME_BYTES (FRAME_HEADER_BYTES + PAYLOAD_BYTES)
#define UDP_PORT 7740

struct client_ring {
	uint32_t cookie;
	uint16_t flags, head;
	alignas(RTE_CACHE_LINE_SIZE) uint16_t tail;
	alignas(RTE_CACHE_LINE_SIZE) struct client_slot {
		uint16_t continues, region;
		uint32_t bytes, offset, metadata;
	} slots[SLOTS];
};

static struct inet_port inet = {
	.local = {.mac = 2, .ip = 0x0a000001, .ports[PORTS_LANES] = {UDP_PORT, 16}},
	.port.config = {.port.mtu = 1500, .lcores = 2, .buffers_mib = 2}};
static struct port_queue queue = {.port = &inet.port};
static struct memif_reader reader;
static struct memif_memory *memory;
static struct client_ring *up, *down;
static uint8_t *region;

static void
start_dpdk(void)
{
	struct settings *settings = settings_load(NULL, stderr);
	struct error error;

	log_set_level(LEVEL_ERROR);
	settings->lcores.shared = true;
	CU_ASSERT_FATAL(eal_start(settings, NULL, 0, &error) == 0);
	CU_ASSERT_FATAL(
		pool_create(&inet.port.pool, &inet.port.config, true, SOCKET_ID_ANY, &error) == 0);
	settings_free(settings);
}

static void
connect_client(uint32_t slot_bytes)
{
	int fd = memfd_create("rings", 0);

	CU_ASSERT_FATAL(ftruncate(fd, REGION_BYTES) == 0);
	region = mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	up = (void *)region;
	down = (void *)(region + RING_BYTES);
	for (uint32_t i = 0; i < 2 * SLOTS; i++)
		(i < SLOTS ? up : down)->slots[i % SLOTS] = (struct client_slot){
			.bytes = slot_bytes, .offset = 2 * RING_BYTES + i * SLOT_BYTES};
	memory = memif_memory_create(true);
	CU_ASSERT(memif_memory_add_region(memory, 0, REGION_BYTES, fd));
	CU_ASSERT(memif_memory_add_ring(memory, &(struct memif_ring_place){1, 0, 0, 0, ORDER}));
	CU_ASSERT(memif_memory_add_ring(memory,
					&(struct memif_ring_place){0, 0, 0, RING_BYTES, ORDER}));
	close(fd);
}

static void
disconnect_client(void)
{
	memset(region, 0xff, REGION_BYTES);
	munmap(region, REGION_BYTES);
	memif_memory_release(memory);
}

static void
finish(void)
{
	disconnect_client();
	memif_reader_reset(&reader);
	CU_ASSERT_EQUAL(rte_mempool_in_use_count(inet.port.pool.mempool), 0);
}

/* Sends a datagram that is all `value`, and returns its slot. */
static struct client_slot *
send_datagram(uint8_t value, uint16_t lane)
{
	struct client_slot *slot = &up->slots[up->head % SLOTS];
	struct packet packet = {region + slot->offset + FRAME_HEADER_BYTES, .bytes = PAYLOAD_BYTES};
	struct frame_route route = {inet.local.mac, inet.local.ip, 1, UDP_PORT + lane};

	CU_ASSERT_FATAL((uint16_t)(up->head++ - up->tail) < SLOTS);
	memset(packet.data, value, packet.bytes);
	frame_wrap_datagram(&inet.local, &packet, &route, false);
	*slot = (struct client_slot){.bytes = FRAME_BYTES, .offset = slot->offset};
	return slot;
}

/* NULL if there is no frame. */
static struct rte_mbuf *
receive(void)
{
	struct rte_mbuf *frame;

	return memif_receive(&reader, memory, 0, &queue, &frame, 1) == 1 ? frame : NULL;
}

static struct packet *
borrow(uint8_t value)
{
	struct rte_mbuf *frame;

	send_datagram(value, 0);
	frame = receive();
	CU_ASSERT_FATAL(frame != NULL && frame->ol_flags & FRAME_IS_PARSED);
	CU_ASSERT(packet_of(frame)->is_lent);
	return packet_of(frame);
}

static void
check_and_free(struct packet *packet, uint8_t value)
{
	uint8_t expected[PAYLOAD_BYTES];

	memset(expected, value, sizeof(expected));
	CU_ASSERT(packet->bytes == PAYLOAD_BYTES &&
		  memcmp(packet->data, expected, PAYLOAD_BYTES) == 0);
	rte_pktmbuf_free(mbuf_of(packet));
}

static void
slots_go_back_in_order_once_freed(void)
{
	struct packet *first, *second;

	connect_client(SLOT_BYTES);
	first = borrow(1);
	second = borrow(2);
	check_and_free(second, 2);
	CU_ASSERT(receive() == NULL && up->tail == 0);
	check_and_free(first, 1);
	CU_ASSERT(receive() == NULL && up->tail == 2);
	finish();
}

static void
kept_packets_never_fill_the_ring(void)
{
	struct packet *kept[5 * SLOTS];

	connect_client(SLOT_BYTES);
	for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
		kept[i] = borrow((uint8_t)i);
	for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
		check_and_free(kept[i], (uint8_t)i);
	for (uint32_t i = 0; i <= UINT16_MAX; i++)
		check_and_free(borrow((uint8_t)i), (uint8_t)i);
	finish();
}

static void
a_loan_ends_with_time_or_with_the_connection(void)
{
	struct packet *old, *orphan, *fresh;

	connect_client(SLOT_BYTES);
	old = borrow(1);
	queue.now_ns += NS_PER_S;
	CU_ASSERT(receive() == NULL && up->tail == 1 && !old->is_lent);
	orphan = borrow(2);
	munmap(region, REGION_BYTES);
	memif_memory_release(memory);
	CU_ASSERT_EQUAL(orphan->data[PAYLOAD_BYTES - 1], 2);
	connect_client(SLOT_BYTES);
	fresh = borrow(3);
	CU_ASSERT(!orphan->is_lent);
	check_and_free(old, 1);
	check_and_free(orphan, 2);
	check_and_free(fresh, 3);
	finish();
}

static void
check_copied(uint32_t bytes)
{
	struct rte_mbuf *frame = receive();

	CU_ASSERT_FATAL(frame != NULL && frame->data_len == bytes);
	CU_ASSERT(!(frame->ol_flags & FRAME_IS_PARSED));
	CU_ASSERT(bytes == 0 || rte_pktmbuf_mtod(frame, uint8_t *)[bytes - 1] == 9);
	rte_pktmbuf_free(frame);
}

static void
other_frames_are_copied_or_left_empty(void)
{
	struct client_slot *slot;

	connect_client(SLOT_BYTES);
	send_datagram(9, 1); /* another lcore's */
	check_copied(FRAME_BYTES);
	send_datagram(8, 0)->continues = 1;
	send_datagram(9, 0)->bytes = FRAME_HEADER_BYTES + 1;
	check_copied(FRAME_BYTES + FRAME_HEADER_BYTES + 1);
	send_datagram(9, 0)->bytes = SLOT_BYTES;
	check_copied(0);
	send_datagram(9, 0)->region = 1;
	check_copied(0);
	slot = send_datagram(9, 0);
	slot->offset = REGION_BYTES - FRAME_BYTES + 1;
	check_copied(0);
	up->head += SLOTS + 1;
	CU_ASSERT(receive() == NULL);
	CU_ASSERT(!memif_memory_add_ring(
		memory, &(struct memif_ring_place){1, 1, 0, REGION_BYTES - RING_BYTES, 10}));
	finish();
}

static void
sending_takes_only_the_slots_on_offer(void)
{
	struct rte_mbuf *frames[3];

	connect_client(2048);
	down->flags = 1;
	CU_ASSERT(!memif_can_send(memory, 0));
	finish();
	connect_client(SLOT_BYTES);
	CU_ASSERT(!memif_can_send(memory, 0)); /* it wants interrupts */
	down->flags = 1;
	CU_ASSERT(memif_can_send(memory, 0) && !memif_can_send(memory, 1));
	CU_ASSERT_FATAL(rte_pktmbuf_alloc_bulk(inet.port.pool.mempool, frames, 3) == 0);
	for (int i = 0; i < 3; i++) {
		memcpy(rte_pktmbuf_append(frames[i], 3), "own", 3);
		packet_of(frames[i])->external = (const uint8_t *)"external";
		frames[i]->pkt_len += i;
	}
	down->head = 2;
	CU_ASSERT(memif_send(memory, 0, frames, 3) == 2 && down->tail == 2);
	CU_ASSERT(down->slots[0].bytes == 3 && down->slots[1].bytes == 4);
	CU_ASSERT_STRING_EQUAL((char *)region + down->slots[1].offset, "owne");
	rte_pktmbuf_free(frames[2]);
	finish();
}

static void
free_buffers(void)
{
	rte_mempool_free(inet.port.pool.mempool);
}

RUN_TESTS(TEST(start_dpdk), TEST(slots_go_back_in_order_once_freed),
	  TEST(kept_packets_never_fill_the_ring),
	  TEST(a_loan_ends_with_time_or_with_the_connection),
	  TEST(other_frames_are_copied_or_left_empty), TEST(sending_takes_only_the_slots_on_offer),
	  TEST(free_buffers))
