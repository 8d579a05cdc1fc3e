/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/pcapng.h"

#include <string.h>

#define ALIGNMENT 4
#define BYTE_ORDER_MAGIC 0x1a2b3c4d
#define LINK_ETHERNET 1
#define NANOSECONDS 9 /* as a negative power of ten */

enum { BLOCK_INTERFACE = 1, BLOCK_STATISTICS = 5, BLOCK_PACKET = 6, BLOCK_SECTION = 0x0a0d0d0a };
enum { INTERFACE_NAME = 2, INTERFACE_RESOLUTION = 9 };
enum { PACKET_FLAGS = 2, PACKET_QUEUE = 6 };
enum { STATISTICS_OS_DROPS = 7 };
enum { FLAG_INBOUND = 1, FLAG_OUTBOUND = 2 };

/* Part of a block: a fixed field, or an option if it has a code. */
struct piece {
	const void *data;
	size_t bytes;
	uint16_t option;
};

static size_t
padding_of(const struct piece *piece)
{
	return -piece->bytes % ALIGNMENT;
}

/* The pieces end with one whose data is NULL. */
static void
write_block(FILE *file, uint32_t type, const struct piece *pieces)
{
	const uint32_t zero = 0;
	uint32_t length = sizeof(type) + sizeof(zero) + 2 * sizeof(length);

	for (const struct piece *piece = pieces; piece->data != NULL; piece++) {
		length += (uint32_t)((piece->option != 0 ? sizeof(uint16_t[2]) : 0) + piece->bytes +
				     padding_of(piece));
	}
	fwrite((uint32_t[]){type, length}, sizeof(uint32_t), 2, file);
	for (const struct piece *piece = pieces; piece->data != NULL; piece++) {
		if (piece->option != 0) {
			fwrite((uint16_t[]){piece->option, (uint16_t)piece->bytes},
			       sizeof(uint16_t), 2, file);
		}
		fwrite(piece->data, 1, piece->bytes, file);
		fwrite(&zero, 1, padding_of(piece), file);
	}
	fwrite((uint32_t[]){zero /* the end of the options */, length}, sizeof(uint32_t), 2, file);
}

void
pcapng_begin(FILE *file, const char *interface, uint32_t snap_bytes)
{
	const struct {
		uint32_t magic;
		uint16_t major, minor;
		int64_t length;
	} section = {BYTE_ORDER_MAGIC, 1, 0, -1};
	const struct {
		uint16_t link, reserved;
		uint32_t snap_bytes;
	} description = {LINK_ETHERNET, 0, snap_bytes};
	const uint8_t resolution = NANOSECONDS;

	write_block(file, BLOCK_SECTION, (struct piece[]){{&section, sizeof(section), 0}, {0}});
	write_block(file, BLOCK_INTERFACE,
		    (struct piece[]){{&description, sizeof(description), 0},
				     {interface, strlen(interface), INTERFACE_NAME},
				     {&resolution, sizeof(resolution), INTERFACE_RESOLUTION},
				     {0}});
}

void
pcapng_add(FILE *file, const struct pcapng_frame *frame)
{
	const uint32_t header[] = {0, (uint32_t)(frame->unix_ns >> 32), (uint32_t)frame->unix_ns,
				   frame->bytes, frame->wire_bytes};
	const uint32_t flags = frame->sent ? FLAG_OUTBOUND : FLAG_INBOUND;

	write_block(file, BLOCK_PACKET,
		    (struct piece[]){{header, sizeof(header), 0},
				     {frame->data, frame->bytes, 0},
				     {&flags, sizeof(flags), PACKET_FLAGS},
				     {&frame->queue, sizeof(frame->queue), PACKET_QUEUE},
				     {0}});
}

void
pcapng_end(FILE *file, uint64_t unix_ns, uint64_t dropped_frames)
{
	const uint32_t header[] = {0, (uint32_t)(unix_ns >> 32), (uint32_t)unix_ns};

	write_block(file, BLOCK_STATISTICS,
		    (struct piece[]){{header, sizeof(header), 0},
				     {&dropped_frames, sizeof(dropped_frames), STATISTICS_OS_DROPS},
				     {0}});
}
