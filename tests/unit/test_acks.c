/* SPDX-License-Identifier: Apache-2.0 */
/* A link's record of received numbers, and the options that carry it. */
#include "harness.h"
#include "proto/link/acks.h"
#include "random.h"

#include <stdlib.h>

#define NUMBERS 500
#define FIRST (UINT32_MAX - 200) /* so that the numbers wrap */

static uint8_t g_data[1472];

/* Sets reported[n] if an acknowledgement of at most max_bytes covers number FIRST + n. */
static void
read_ack(const struct acks *acks, uint32_t max_bytes, bool *reported, uint32_t count)
{
	struct packet packet = {g_data, .bytes = sizeof(struct wire_header)};
	const struct wire_option *option;
	const struct wire_range *ranges;

	acks_write_ranges(acks, &packet, max_bytes);
	CU_ASSERT(packet.bytes <= max_bytes);
	option = wire_find_option(&packet, OPTION_ACK_RANGES);
	ranges = (const struct wire_range *)(option + 1);
	for (uint32_t n = 0; n < count; n++) {
		reported[n] = !number_after(FIRST + n, acks->cumulative);
	}
	for (uint32_t i = 0; i < option->bytes / sizeof(*ranges); i++) {
		for (uint32_t distance = ranges[i].first; distance <= ranges[i].last; distance++) {
			reported[acks->cumulative + distance - FIRST] = true;
		}
	}
}

static void
test_any_order_of_arrival_is_reported_exactly(void)
{
	for (uint64_t seed = 0; seed < 10; seed++) {
		struct acks acks = {.cumulative = FIRST - 1};
		bool expected[NUMBERS] = {0}, reported[NUMBERS];
		uint64_t random = seed;

		for (uint32_t step = 0; step < 3 * NUMBERS; step++) {
			uint32_t n = random_below(&random, NUMBERS);

			if (random_chance(&random, 1)) {
				acks_give_up(&acks, FIRST + n / 4);
				memset(expected, true, n / 4 + 1);
			} else {
				acks_add(&acks, FIRST + n);
				expected[n] = true;
			}
			read_ack(&acks, sizeof(g_data), reported, NUMBERS);
			CU_ASSERT(memcmp(expected, reported, sizeof(expected)) == 0);
		}
		acks_give_up(&acks, FIRST + NUMBERS);
		CU_ASSERT(acks.count == 0);
		free(acks.ranges);
	}
}

static void
test_too_many_gaps_leave_out_the_oldest_ranges(void)
{
	struct acks acks = {.cumulative = FIRST - 1};
	bool reported[2000];

	for (uint32_t n = 1; n < 2000; n += 2) {
		acks_add(&acks, FIRST + n);
	}
	read_ack(&acks, 548, reported, 2000);
	for (uint32_t n = 0; n < 2000; n++) {
		CU_ASSERT(reported[n] == (n % 2 == 1 && n > 2000 - 2 * 126));
	}
	free(acks.ranges);
}

static void
test_unknown_options_are_skipped_and_cut_ones_ignored(void)
{
	const uint8_t options[] = {9, 0, 3, 0, 1, 1, 1, OPTION_ACK_RANGES, 0, 4, 0, 2, 0, 5, 0};
	struct packet packet = {g_data, .bytes = sizeof(struct wire_header) + sizeof(options)};

	memcpy(g_data + sizeof(struct wire_header), options, sizeof(options));
	CU_ASSERT((const uint8_t *)wire_find_option(&packet, OPTION_ACK_RANGES) ==
		  g_data + sizeof(struct wire_header) + 7);
	packet.bytes--;
	CU_ASSERT(wire_find_option(&packet, OPTION_ACK_RANGES) == NULL);
}

RUN_TESTS(TEST(test_any_order_of_arrival_is_reported_exactly),
	  TEST(test_too_many_gaps_leave_out_the_oldest_ranges),
	  TEST(test_unknown_options_are_skipped_and_cut_ones_ignored))
