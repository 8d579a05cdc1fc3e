/* SPDX-License-Identifier: Apache-2.0 */
#include "switchml/shape.h"

#include "switchml/wire.h"

#include <endian.h>

static uint16_t
pool_be(const struct switchml_shape *shape, uint32_t thread)
{
	return htobe16(switchml_first_slot(shape, thread) + shape->window);
}

/* What each worker puts in every element. */
static uint32_t
signature(const struct switchml_shape *shape)
{
	return shape->threads << 22 | shape->window << 9 | shape->packet_elements;
}

void
switchml_probe_write(const struct switchml_shape *shape, uint32_t thread, struct packet *packet)
{
	const struct switchml_header header = {
		.kind = SWITCHML_KIND_TYPE | switchml_size_code(shape->packet_elements),
		.pool_be = pool_be(shape, thread),
	};
	uint32_t value_be = htobe32(signature(shape));

	packet->bytes = switchml_payload_bytes(shape->packet_elements);
	memcpy(packet->data, &header, sizeof(header));
	for (size_t at = sizeof(header); at < packet->bytes; at += sizeof(value_be))
		memcpy(packet->data + at, &value_be, sizeof(value_be));
}

enum switchml_probe
switchml_probe_check(const struct switchml_shape *shape, uint32_t thread,
		     const struct packet *packet)
{
	const struct switchml_header *header = (const struct switchml_header *)packet->data;
	uint32_t sum_be = htobe32(shape->workers * signature(shape));

	if (packet->bytes != switchml_payload_bytes(shape->packet_elements) ||
	    header->pool_be != pool_be(shape, thread))
		return SWITCHML_PROBE_UNANSWERED;
	for (size_t at = sizeof(*header); at < packet->bytes; at += sizeof(sum_be))
		if (memcmp(packet->data + at, &sum_be, sizeof(sum_be)) != 0)
			return SWITCHML_PROBE_WRONG;
	return SWITCHML_PROBE_RIGHT;
}
