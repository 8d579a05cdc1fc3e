/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/acks.h"

#include "util/alloc.h"
#include "util/util.h"

static void
remove_ranges(struct acks *acks, uint32_t index, uint32_t count)
{
	if (count > 0) {
		acks->count -= count;
		memmove(&acks->ranges[index], &acks->ranges[index + count],
			(acks->count - index) * sizeof(*acks->ranges));
	}
}

void
acks_give_up(struct acks *acks, uint32_t number)
{
	uint32_t joined = 0;

	if (!number_after(number, acks->cumulative)) {
		return;
	}
	while (joined < acks->count && !number_after(acks->ranges[joined].first, number + 1)) {
		if (number_after(acks->ranges[joined].last, number)) {
			number = acks->ranges[joined].last;
		}
		joined++;
	}
	acks->cumulative = number;
	remove_ranges(acks, 0, joined);
}

void
acks_add(struct acks *acks, uint32_t number)
{
	struct ack_range *ranges = acks->ranges;
	uint32_t above = acks->count; /* the first range that starts after the number */
	bool joins_above;

	if (!number_after(number, acks->cumulative + 1)) {
		acks_give_up(acks, number);
		return;
	}
	while (above > 0 && number_after(ranges[above - 1].first, number)) {
		above--;
	}
	joins_above = above < acks->count && ranges[above].first == number + 1;
	if (above > 0 && ranges[above - 1].last + 1 == number) {
		ranges[above - 1].last = joins_above ? ranges[above].last : number;
		remove_ranges(acks, above, joins_above);
	} else if (joins_above) {
		ranges[above].first = number;
	} else if (above == 0 || number_after(number, ranges[above - 1].last)) {
		if (ranges == NULL) {
			ranges = acks->ranges = must_alloc(MAX_ACK_RANGES + 1, sizeof(*ranges));
		}
		memmove(&ranges[above + 1], &ranges[above],
			(acks->count++ - above) * sizeof(*ranges));
		ranges[above] = (struct ack_range){number, number};
		remove_ranges(acks, 0, acks->count > MAX_ACK_RANGES);
	}
}

void
acks_write_ranges(const struct acks *acks, struct packet *packet, uint32_t max_bytes)
{
	struct wire_option *option = (struct wire_option *)(packet->data + packet->bytes);
	struct wire_range *out = (struct wire_range *)(option + 1);
	uint32_t count =
		MIN(acks->count, (max_bytes - packet->bytes - sizeof(*option)) / sizeof(*out));

	for (uint32_t i = acks->count - count; i < acks->count; i++) {
		*out++ = (struct wire_range){(uint16_t)(acks->ranges[i].first - acks->cumulative),
					     (uint16_t)(acks->ranges[i].last - acks->cumulative)};
	}
	*option = (struct wire_option){OPTION_ACK_RANGES, (uint16_t)(count * sizeof(*out))};
	packet->bytes += sizeof(*option) + option->bytes;
}
