/* SPDX-License-Identifier: Apache-2.0 */
/* Frames and checksums, against bytes worked out by other means. */
#include "flow/inet/checksum.h"
#include "flow/inet/frame.h"
#include "harness.h"
#include "random.h"
#include "util/util.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#define HEADROOM 64
#define IP_AT 14
#define UDP_AT 34

static struct local_address
make_local(uint8_t host, uint16_t vlan)
{
	struct local_address local = {.mac = 0x020000000000 + host,
				      .ip = 0x0a000000 + host,
				      .vlan = vlan,
				      .dscp = 26,
				      .ports = {{7740, 16}, {4000, 2}}};

	return local;
}

/* RFC 1071, a word at a time. */
static uint16_t
reference_sum(const uint8_t *data, uint32_t bytes)
{
	uint32_t sum = 0;

	for (uint32_t i = 0; i < bytes; i++) {
		sum += i % 2 == 0 ? data[i] << 8 : data[i];
		sum = (sum & 0xffff) + (sum >> 16);
	}
	return (uint16_t)sum;
}

static void
seal(uint8_t *data, uint32_t bytes, uint32_t field)
{
	uint16_t checksum;

	memset(data + field, 0, sizeof(checksum));
	checksum = htons((uint16_t)~reference_sum(data, bytes));
	memcpy(data + field, &checksum, sizeof(checksum));
}

/* From host 1 to host 2. The frame lasts until the next call. */
static struct frame
make_datagram(uint16_t vlan, uint16_t port, const char *text)
{
	static uint8_t buffer[HEADROOM + 256];
	struct local_address sender = make_local(1, vlan);
	struct packet packet = {.data = buffer + HEADROOM, .bytes = (uint32_t)strlen(text)};
	struct frame_route route = {0x020000000002, 0x0a000002, 50000, port};
	uint8_t *start;

	memcpy(packet.data, text, packet.bytes);
	start = frame_wrap_datagram(&sender, &packet, &route, true);
	return (struct frame){.data = start,
			      .bytes = (uint32_t)(packet.data + packet.bytes - start)};
}

static enum frame_kind
kind_at(uint8_t host, uint16_t vlan, struct frame frame)
{
	struct local_address local = make_local(host, vlan);
	struct frame_contents contents;

	return frame_parse(&local, &frame, &contents);
}

static void
checksum_matches_the_reference_at_any_length_and_alignment(void)
{
	static uint8_t data[UINT16_MAX];
	uint64_t seed = 1;

	memset(data, 0xff, sizeof(data));
	CU_ASSERT_EQUAL(checksum_fold(checksum_add(data, sizeof(data) - 1)), 0xffff);
	CU_ASSERT_EQUAL(ntohs(checksum_fold(checksum_add(data, sizeof(data)))), 0xff00);
	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = (uint8_t)random_next(&seed);
	for (uint32_t bytes = 0; bytes < 9700; bytes += bytes < 300 ? 1 : 97)
		for (uint32_t offset = 0; offset < 4; offset++)
			CU_ASSERT_EQUAL(ntohs(checksum_fold(checksum_add(data + offset, bytes))),
					reference_sum(data + offset, bytes));
}

static void
a_datagram_has_the_expected_bytes(void)
{
	/* clang-format off */
	static const uint8_t expected[] = {
		2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x81, 0, 0x60, 100, 8, 0,
		0x45, 0x68, 0, 31, 0, 0, 0x40, 0, 64, 17, 0x26, 0x64, 10, 0, 0, 1, 10, 0, 0, 2,
		0xc3, 0x50, 0x1e, 0x3f, 0, 11, 0x45, 0xe3, 'a', 'b', 'c'};
	/* clang-format on */
	struct frame frame = make_datagram(100, 7743, "abc");

	CU_ASSERT_EQUAL_FATAL(frame.bytes, sizeof(expected));
	CU_ASSERT_EQUAL(memcmp(frame.data, expected, sizeof(expected)), 0);
}

static void
a_padded_datagram_is_parsed(void)
{
	struct local_address local = make_local(2, 0);
	struct frame frame = make_datagram(0, 4001, "abc");
	struct frame_contents contents;

	frame.bytes = 60;
	CU_ASSERT_EQUAL_FATAL(frame_parse(&local, &frame, &contents), FRAME_DATAGRAM);
	CU_ASSERT(contents.packet.lane == 1 && contents.packet.from_switch);
	CU_ASSERT_EQUAL(contents.packet.source_ip, 0x0a000001);
	CU_ASSERT_EQUAL(contents.packet.bytes, 3);
	CU_ASSERT_NSTRING_EQUAL(contents.packet.data, "abc", 3);
}

static void
other_hosts_ports_and_vlans_are_foreign(void)
{
	struct frame stripped;

	CU_ASSERT_EQUAL(kind_at(3, 0, make_datagram(0, 7740, "x")), FRAME_FOREIGN);
	CU_ASSERT_EQUAL(kind_at(2, 0, make_datagram(0, 7739, "x")), FRAME_FOREIGN);
	CU_ASSERT_EQUAL(kind_at(2, 0, make_datagram(0, 7755, "x")), FRAME_DATAGRAM);
	CU_ASSERT_EQUAL(kind_at(2, 0, make_datagram(0, 7756, "x")), FRAME_FOREIGN);
	CU_ASSERT_EQUAL(kind_at(2, 0, make_datagram(0, 7740, "")), FRAME_FOREIGN);
	CU_ASSERT_EQUAL(kind_at(2, 0, make_datagram(0, 4002, "x")), FRAME_FOREIGN);
	CU_ASSERT_EQUAL(kind_at(2, 5, make_datagram(5, 7740, "x")), FRAME_DATAGRAM);
	CU_ASSERT_EQUAL(kind_at(2, 0, make_datagram(5, 7740, "x")), FRAME_FOREIGN);
	CU_ASSERT_EQUAL(kind_at(2, 5, make_datagram(0, 7740, "x")), FRAME_FOREIGN);
	stripped = make_datagram(0, 7740, "x");
	stripped.stripped_vlan = 5;
	CU_ASSERT_EQUAL(kind_at(2, 5, stripped), FRAME_DATAGRAM);
	CU_ASSERT_EQUAL(kind_at(2, 0, stripped), FRAME_FOREIGN);
}

static void
no_flipped_bit_or_missing_byte_passes(void)
{
	struct frame frame = make_datagram(0, 7740,
					   "a payload that is long enough for the vectors, "
					   "which take sixty-four bytes at a time");

	for (uint32_t bit = IP_AT * 8; bit < frame.bytes * 8; bit++) {
		frame.data[bit / 8] ^= 1U << bit % 8;
		CU_ASSERT_NOT_EQUAL(kind_at(2, 0, frame), FRAME_DATAGRAM);
		frame.data[bit / 8] ^= 1U << bit % 8;
	}
	CU_ASSERT_EQUAL(kind_at(2, 0, frame), FRAME_DATAGRAM);
	while (frame.bytes-- > 0)
		CU_ASSERT_EQUAL(kind_at(2, 0, frame), FRAME_MALFORMED);
}

static void
absent_and_unfinished_checksums(void)
{
	struct local_address local = make_local(2, 0);
	struct frame frame = make_datagram(0, 4000, "abc");
	struct frame_contents contents;

	memset(frame.data + UDP_AT + 6, 0, 2);
	CU_ASSERT_EQUAL(frame_parse(&local, &frame, &contents), FRAME_DATAGRAM);
	memcpy(frame.data + UDP_AT + 6, (uint8_t[]){20, 1 + 2 + 17 + 11}, 2);
	CU_ASSERT_EQUAL(frame_parse(&local, &frame, &contents), FRAME_MALFORMED);
	local.accepts_unfinished_checksums = true;
	CU_ASSERT_EQUAL(frame_parse(&local, &frame, &contents), FRAME_DATAGRAM);
	frame.data[UDP_AT + 7]++;
	CU_ASSERT_EQUAL(frame_parse(&local, &frame, &contents), FRAME_MALFORMED);
}

static void
a_fragment_is_refused(void)
{
	struct frame frame = make_datagram(0, 7740, "abc");

	frame.data[IP_AT + 6] = 0x20;
	seal(frame.data + IP_AT, FRAME_IP_BYTES, 10);
	CU_ASSERT_EQUAL(kind_at(2, 0, frame), FRAME_MALFORMED);
}

static void
arp_survives_a_round_trip(void)
{
	struct local_address sender = make_local(1, 7);
	struct local_address receiver = make_local(2, 7);
	uint8_t bytes[FRAME_ARP_BYTES];
	struct frame frame = {.data = bytes, .bytes = sizeof(bytes)};
	struct frame_contents contents;

	frame_write_arp(&sender, bytes, &(struct arp){true, sender.mac, sender.ip, receiver.ip},
			MAC_BROADCAST);
	CU_ASSERT_EQUAL_FATAL(frame_parse(&receiver, &frame, &contents), FRAME_ARP);
	CU_ASSERT(contents.arp.is_request && contents.arp.sender_mac == sender.mac);
	CU_ASSERT(contents.arp.sender_ip == sender.ip && contents.arp.target_ip == receiver.ip);
	frame_write_arp(&sender, bytes, &(struct arp){false, MAC_BROADCAST, 1, 2}, receiver.mac);
	CU_ASSERT_EQUAL(frame_parse(&receiver, &frame, &contents), FRAME_MALFORMED);
}

/* Each frame is in a block of its exact size, so that a sanitizer sees any read beyond it. */
static void
damaged_headers_never_lead_outside_the_frame(void)
{
	struct local_address local = make_local(2, 0);
	uint32_t accepted = 0;
	uint64_t seed = 2;

	for (int round = 0; round < 200000; round++) {
		struct frame frame =
			make_datagram(0, 7740, "some forty bytes of payload, give or take");
		struct frame_contents contents;
		uint8_t *copy;

		frame.data[random_between(&seed, 12, UDP_AT + 7)] = (uint8_t)random_next(&seed);
		seal(frame.data + IP_AT, MAX(frame.data[IP_AT] % 16 * 4, FRAME_IP_BYTES), 10);
		if (random_chance(&seed, 30))
			frame.bytes = random_between(&seed, 1, frame.bytes);
		copy = malloc(frame.bytes);
		frame.data = memcpy(copy, frame.data, frame.bytes);
		frame.checksum_verified = true;
		if (frame_parse(&local, &frame, &contents) == FRAME_DATAGRAM) {
			accepted++;
			CU_ASSERT(contents.packet.data + contents.packet.bytes <=
				  copy + frame.bytes);
		}
		free(copy);
	}
	CU_ASSERT(accepted > 10000);
}

RUN_TESTS(TEST(checksum_matches_the_reference_at_any_length_and_alignment),
	  TEST(a_datagram_has_the_expected_bytes), TEST(a_padded_datagram_is_parsed),
	  TEST(other_hosts_ports_and_vlans_are_foreign),
	  TEST(no_flipped_bit_or_missing_byte_passes), TEST(absent_and_unfinished_checksums),
	  TEST(a_fragment_is_refused), TEST(arp_survives_a_round_trip),
	  TEST(damaged_headers_never_lead_outside_the_frame))
