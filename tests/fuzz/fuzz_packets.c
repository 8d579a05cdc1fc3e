/* SPDX-License-Identifier: Apache-2.0 */
/* Data packets: their header, their records, and what lanes make of those. */
#include "lanes.h"
#include "proto/link/wire.h"

static void
damage_packet(struct input *input, struct packet *packet)
{
	const size_t all_headers =
		sizeof(struct wire_header) + sizeof(struct wire_record) + sizeof(struct wire_offer);

	do {
		take_scribble(input, packet->data,
			      take_below(input, 2) ? packet->bytes
						   : MIN(packet->bytes, all_headers));
	} while (take_below(input, 2));
	if (take_below(input, 8) == 1) {
		packet->bytes = take_below(input, packet->bytes);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	lanes_run(&(struct input){data, bytes}, &(struct damage){.packet = damage_packet});
	return 0;
}
