/* SPDX-License-Identifier: Apache-2.0 */
#include "control/peer/seal.h"
#include "harness.h"
#include "proto/link/seal.h"
#include "proto/link/wire.h"
#include "random.h"
#include "util/util.h"

#include <stdlib.h>

#define HEADER_BYTES sizeof(struct wire_header)
#define NODES 3

struct end {
	struct group_layout layout;
	struct seal *seal;
};

struct buffer {
	struct packet packet;
	uint8_t data[GROUP_MAX_MTU];
};

static const struct cluster_key key = {{1}}, other_key = {{2}};

static void
open_end(struct end *end, const struct cluster_key *with, uint64_t id, uint64_t salt, uint32_t self,
	 uint32_t lane)
{
	CU_ASSERT_FATAL(sodium_init() >= 0 && seal_is_available());
	end->layout =
		(struct group_layout){.id = id, .self = self, .nodes = NODES, .node_room = NODES};
	seal_layout(&end->layout, with, (uint64_t[]){0, salt});
	/* A few packets before the keys change. */
	end->layout.first_seal_count |= UINT32_MAX - 15;
	end->seal = seal_create(&end->layout, lane);
}

static struct packet *
plain_packet(struct buffer *buffer, uint32_t bytes)
{
	uint64_t random = bytes;

	for (uint32_t i = 0; i < bytes; i++) {
		buffer->data[i] = (uint8_t)random_next(&random);
	}
	((struct wire_header *)buffer->data)->sender = 0;
	buffer->packet = (struct packet){buffer->data, .bytes = bytes};
	return &buffer->packet;
}

static void
seal_for_node_1(struct end *from, const struct packet *plain, struct buffer *sealed)
{
	sealed->packet = (struct packet){.data = sealed->data};
	seal_packet(from->seal, 1, plain, &sealed->packet);
}

static enum seal_verdict
open_copy(struct end *end, const struct buffer *sealed)
{
	struct buffer copy = *sealed;

	copy.packet.data = copy.data;
	return seal_open(end->seal, &copy.packet);
}

static void
test_packets_of_every_length_come_back_also_from_outside_their_buffer(void)
{
	struct buffer plain, split, sealed;
	struct end from, to;

	open_end(&from, &key, 7, 9, 0, 0);
	open_end(&to, &key, 7, 9, 1, 0);
	for (uint32_t bytes = HEADER_BYTES; bytes < 9500; bytes += bytes < 400 ? 1 : 331) {
		uint32_t own = bytes % 3 == 0 ? bytes : MIN(bytes, HEADER_BYTES + bytes % 5 * 8);

		plain_packet(&plain, bytes);
		plain_packet(&split, bytes)->external_bytes = (uint16_t)(bytes - own);
		split.packet.external = own < bytes ? plain.data + own : NULL;
		memset(split.data + own, 0, bytes - own);
		seal_for_node_1(&from, &split.packet, &sealed);
		CU_ASSERT_EQUAL(sealed.packet.bytes, bytes + SEAL_TRAILER_BYTES);
		CU_ASSERT(bytes < HEADER_BYTES + 8 ||
			  memmem(sealed.data, bytes, plain.data + bytes - 8, 8) == NULL);
		CU_ASSERT_EQUAL(seal_open(to.seal, &sealed.packet), SEAL_VALID);
		CU_ASSERT(sealed.packet.bytes == bytes &&
			  memcmp(sealed.data, plain.data, bytes) == 0);
	}
	seal_destroy(from.seal);
	seal_destroy(to.seal);
}

static void
test_a_lent_packet_is_opened_in_its_own_buffer(void)
{
	struct buffer plain, sealed, lent, own;
	struct end from, to;

	open_end(&from, &key, 7, 9, 0, 0);
	open_end(&to, &key, 7, 9, 1, 0);
	seal_for_node_1(&from, plain_packet(&plain, 1400), &sealed);
	lent = sealed;
	own.packet =
		(struct packet){lent.data, sealed.packet.bytes, .is_lent = true, .own = own.data};
	CU_ASSERT_EQUAL(seal_open(to.seal, &own.packet), SEAL_VALID);
	CU_ASSERT(own.packet.data == own.data && memcmp(own.data, plain.data, 1400) == 0);
	CU_ASSERT(memcmp(lent.data, sealed.data, sealed.packet.bytes) == 0);
	seal_destroy(from.seal);
	seal_destroy(to.seal);
}

static void
test_any_changed_bit_or_length_is_forged_and_spoils_nothing(void)
{
	struct buffer plain, sealed, damaged;
	struct end from, to;

	open_end(&from, &key, 7, 9, 0, 0);
	open_end(&to, &key, 7, 9, 1, 0);
	seal_for_node_1(&from, plain_packet(&plain, 100), &sealed);
	for (uint32_t bit = 0; bit < 8 * sealed.packet.bytes; bit++) {
		damaged = sealed;
		damaged.data[bit / 8] ^= 1 << bit % 8;
		CU_ASSERT_EQUAL(open_copy(&to, &damaged), SEAL_FORGED);
	}
	for (damaged = sealed; damaged.packet.bytes-- > HEADER_BYTES;) {
		CU_ASSERT_EQUAL(open_copy(&to, &damaged), SEAL_FORGED);
	}
	CU_ASSERT_EQUAL(open_copy(&to, &plain), SEAL_FORGED);
	CU_ASSERT_EQUAL(open_copy(&to, &sealed), SEAL_VALID);
	seal_destroy(from.seal);
	seal_destroy(to.seal);
}

static void
test_a_packet_opens_only_where_it_was_sent(void)
{
	struct buffer plain, sealed;
	struct end from, others[6];

	open_end(&from, &key, 7, 9, 0, 0);
	open_end(&others[0], &other_key, 7, 9, 1, 0);
	open_end(&others[1], &key, 8, 9, 1, 0);
	open_end(&others[2], &key, 7, 10, 1, 0);
	open_end(&others[3], &key, 7, 9, 2, 0);
	open_end(&others[4], &key, 7, 9, 0, 0);
	open_end(&others[5], &key, 7, 9, 1, 1);
	seal_for_node_1(&from, plain_packet(&plain, 100), &sealed);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		CU_ASSERT_EQUAL(open_copy(&others[i], &sealed), SEAL_FORGED);
		seal_destroy(others[i].seal);
	}
	seal_destroy(from.seal);
}

/* The same packet each time, as in resends, and across a change of keys. */
static void
test_reordered_packets_pass_once_and_very_late_ones_never(void)
{
	enum { COUNT = 6000, REORDERED = 4000, BYTES = HEADER_BYTES + 16 };
	struct buffer plain, *sealed = calloc(COUNT, sizeof(*sealed));
	struct end from, to;

	open_end(&from, &key, 7, 9, 0, 0);
	open_end(&to, &key, 7, 9, 1, 0);
	for (uint32_t i = 0; i < COUNT; i++) {
		seal_for_node_1(&from, plain_packet(&plain, BYTES), &sealed[i]);
		CU_ASSERT(i == 0 || memcmp(sealed[i].data, sealed[i - 1].data, BYTES) != 0);
	}
	for (uint32_t i = REORDERED; i > 0; i--) {
		CU_ASSERT_EQUAL(open_copy(&to, &sealed[i]), SEAL_VALID);
	}
	for (uint32_t i = REORDERED + 1; i < COUNT; i++) {
		CU_ASSERT_EQUAL(open_copy(&to, &sealed[i]), SEAL_VALID);
	}
	for (uint32_t i = 0; i < COUNT; i++) {
		CU_ASSERT_EQUAL(open_copy(&to, &sealed[i]), SEAL_REPLAYED);
	}
	free(sealed);
	seal_destroy(from.seal);
	seal_destroy(to.seal);
}

static void
test_a_plan_that_came_twice_would_not_repeat_a_nonce(void)
{
	struct buffer plain, sealed[2];
	struct end from;

	for (size_t run = 0; run < ARRAY_SIZE(sealed); run++) {
		open_end(&from, &key, 7, 9, 0, 0);
		seal_for_node_1(&from, plain_packet(&plain, 100), &sealed[run]);
		seal_destroy(from.seal);
	}
	CU_ASSERT(memcmp(sealed[0].data, sealed[1].data, 100) != 0);
}

static void
test_control_messages_open_once_in_order_and_in_one_direction(void)
{
	static const char text[] = "a token's secret";
	uint8_t first[sizeof(text) + SEAL_TAG_BYTES], second[sizeof(first)];
	struct auth_stream sending, receiving, wrong[3];
	char opened[sizeof(text)];

	auth_start(&sending, &key, true, "a", "b");
	wrong[0] = receiving = sending;
	auth_start(&wrong[1], &key, false, "a", "b");
	auth_start(&wrong[2], &key, true, "a", "c");
	seal_message(&sending, text, sizeof(text), first);
	seal_message(&sending, text, sizeof(text), second);
	CU_ASSERT(memcmp(first, text, 8) != 0 && memcmp(first, second, 8) != 0);
	CU_ASSERT_FALSE(seal_open_message(&wrong[0], second, sizeof(text), opened));
	CU_ASSERT_FALSE(seal_open_message(&wrong[1], first, sizeof(text), opened));
	CU_ASSERT_FALSE(seal_open_message(&wrong[2], first, sizeof(text), opened));
	CU_ASSERT(seal_open_message(&receiving, first, sizeof(text), opened));
	CU_ASSERT_STRING_EQUAL(opened, text);
	CU_ASSERT_FALSE(seal_open_message(&receiving, first, sizeof(text), opened));
}

RUN_TESTS(TEST(test_packets_of_every_length_come_back_also_from_outside_their_buffer),
	  TEST(test_a_lent_packet_is_opened_in_its_own_buffer),
	  TEST(test_any_changed_bit_or_length_is_forged_and_spoils_nothing),
	  TEST(test_a_packet_opens_only_where_it_was_sent),
	  TEST(test_reordered_packets_pass_once_and_very_late_ones_never),
	  TEST(test_a_plan_that_came_twice_would_not_repeat_a_nonce),
	  TEST(test_control_messages_open_once_in_order_and_in_one_direction))
