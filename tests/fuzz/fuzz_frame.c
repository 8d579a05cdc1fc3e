/* SPDX-License-Identifier: Apache-2.0 */
/* Ethernet frames: raw ones, and valid datagrams that are then damaged. */
#include "flow/inet/checksum.h"
#include "flow/inet/frame.h"
#include "fuzz.h"

#define HEADROOM 64
#define MAX_PAYLOAD 256
#define LANE_PORT 7740

static enum frame_kind
parse(const struct local_address *local, struct frame frame, const struct packet *expected)
{
	const uint8_t *original = frame.data;
	struct frame_contents contents;
	const struct packet *packet = &contents.packet;
	enum frame_kind kind;

	frame.data = exact_copy(original, frame.bytes);
	kind = frame_parse(local, &frame, &contents);
	REQUIRE(memcmp(frame.data, original, frame.bytes) == 0);
	if (kind == FRAME_DATAGRAM || kind == FRAME_PING) {
		REQUIRE(packet->data > frame.data &&
			packet->data + packet->bytes <= frame.data + frame.bytes);
	}
	if (kind == FRAME_DATAGRAM) {
		REQUIRE(packet->lane < 16);
		REQUIRE(expected == NULL ||
			(packet->bytes == expected->bytes &&
			 memcmp(packet->data, expected->data, packet->bytes) == 0));
	}
	free(frame.data);
	return kind;
}

/* Damage gets past the IPv4 header's checksum only if that is made good. */
static void
repair_ip_checksum(uint8_t *ip, uint32_t room)
{
	uint32_t bytes = 4 * (ip[0] & 0xfU);
	uint16_t checksum = 0;

	if (bytes <= room) {
		memcpy(ip + 10, &checksum, sizeof(checksum));
		checksum = (uint16_t)~checksum_fold(checksum_add(ip, bytes));
		memcpy(ip + 10, &checksum, sizeof(checksum));
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	struct input input = {data, bytes};
	uint32_t flags = take_below(&input, 256);
	struct local_address local = {
		.mac = UINT64_C(0x020000000001),
		.ip = 0x0a000001,
		.vlan = flags & 1 ? 5 : 0,
		.ports = {{LANE_PORT, 16}, {4000, 4}},
		.accepts_unfinished_checksums = flags & 2,
	};
	struct frame frame = {(uint8_t *)input.data, (uint32_t)input.bytes, flags & 4 ? 5 : 0,
			      flags & 8};
	uint8_t buffer[HEADROOM + MAX_PAYLOAD];
	struct packet packet = {.data = buffer + HEADROOM};
	struct frame_route route = {local.mac, local.ip, 1, LANE_PORT};

	parse(&local, frame, NULL);

	packet.bytes = 1 + take_below(&input, MAX_PAYLOAD);
	take_bytes(&input, packet.data, packet.bytes);
	frame.data = frame_wrap_datagram(&local, &packet, &route, flags & 16);
	frame.bytes = (uint32_t)(packet.data + packet.bytes - frame.data);
	REQUIRE(parse(&local, frame, &packet) == FRAME_DATAGRAM || frame.stripped_vlan != 0);
	while (input.bytes > 0) {
		take_scribble(&input, frame.data, frame.bytes);
		repair_ip_checksum(frame.data + local_link_bytes(&local),
				   frame.bytes - local_link_bytes(&local));
		parse(&local, frame, NULL);
	}
	return 0;
}
