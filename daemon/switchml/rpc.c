/* SPDX-License-Identifier: Apache-2.0 */
#include "switchml/rpc.h"

#include <string.h>

#define PREFIX_BYTES 5 /* a compression flag and a big-endian length */
#define VARINT_MORE 0x80
#define VARINT_BITS 7
#define TAG_TYPE_BITS 3

enum wire_type { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_COUNTED = 2, WIRE_32_BITS = 5 };

static uint8_t *
put_varint(uint8_t *out, uint64_t value)
{
	for (; value >= VARINT_MORE; value >>= VARINT_BITS)
		*out++ = (uint8_t)value | VARINT_MORE;
	*out++ = (uint8_t)value;
	return out;
}

size_t
rpc_encode(const struct rpc_message *message, uint8_t out[RPC_MAX_ENCODED_BYTES])
{
	uint8_t *end = out;

	for (uint64_t number = 1; number < RPC_FIELDS; number++) {
		if (message->fields[number] == 0)
			continue;
		end = put_varint(end, number << TAG_TYPE_BITS | WIRE_VARINT);
		end = put_varint(end, message->fields[number]);
	}
	return (size_t)(end - out);
}

static bool
get_varint(const uint8_t **at, const uint8_t *end, uint64_t *value)
{
	*value = 0;
	for (unsigned shift = 0; shift < 64 && *at < end; shift += VARINT_BITS) {
		uint8_t byte = *(*at)++;

		*value |= (uint64_t)(byte & ~VARINT_MORE) << shift;
		if (!(byte & VARINT_MORE))
			return true;
	}
	return false;
}

bool
rpc_decode(const uint8_t *data, size_t bytes, struct rpc_message *message)
{
	const uint8_t *end = data + bytes;

	*message = (struct rpc_message){0};
	while (data < end) {
		uint64_t tag;
		uint64_t value = 0;
		uint64_t skip;
		uint32_t type;

		if (!get_varint(&data, end, &tag))
			return false;
		type = tag & ((1 << TAG_TYPE_BITS) - 1);
		if (type == WIRE_64_BITS || type == WIRE_32_BITS)
			skip = type == WIRE_64_BITS ? sizeof(uint64_t) : sizeof(uint32_t);
		else if (type <= WIRE_COUNTED && get_varint(&data, end, &value))
			skip = type == WIRE_COUNTED ? value : 0;
		else
			return false;
		if (type == WIRE_VARINT && tag >> TAG_TYPE_BITS < RPC_FIELDS)
			message->fields[tag >> TAG_TYPE_BITS] = value;
		if (skip > (uint64_t)(end - data))
			return false;
		data += skip;
	}
	return true;
}

void
rpc_body_encode(const struct rpc_message *message, struct rpc_body *body)
{
	size_t bytes = rpc_encode(message, body->data + PREFIX_BYTES);

	memcpy(body->data, (uint8_t[PREFIX_BYTES]){0, 0, 0, 0, bytes}, PREFIX_BYTES);
	body->bytes = PREFIX_BYTES + bytes;
}

bool
rpc_body_decode(const struct rpc_body *body, struct rpc_message *message)
{
	size_t bytes = body->bytes - PREFIX_BYTES;
	const uint8_t prefix[PREFIX_BYTES] = {0, 0, 0, bytes >> 8, bytes};

	return bytes <= sizeof(body->data) - PREFIX_BYTES &&
	       memcmp(body->data, prefix, PREFIX_BYTES) == 0 &&
	       rpc_decode(body->data + PREFIX_BYTES, bytes, message);
}

void
rpc_body_append(struct rpc_body *body, const uint8_t *data, size_t bytes)
{
	if (body->bytes + bytes <= sizeof(body->data))
		memcpy(body->data + body->bytes, data, bytes);
	body->bytes += bytes;
}

size_t
rpc_body_take(struct rpc_body *body, uint8_t *out, size_t room)
{
	size_t bytes = room < body->bytes ? room : body->bytes;

	memcpy(out, body->data, bytes);
	body->bytes -= bytes;
	memmove(body->data, body->data + bytes, body->bytes);
	return bytes;
}

uint64_t
rpc_from_mac(const uint8_t mac[ETHER_ADDR_LEN])
{
	uint64_t field = 0;

	for (int i = 0; i < ETHER_ADDR_LEN; i++)
		field = field << 8 | mac[i];
	return field;
}

void
rpc_to_mac(uint64_t field, uint8_t mac[ETHER_ADDR_LEN])
{
	for (int i = ETHER_ADDR_LEN - 1; i >= 0; i--, field >>= 8)
		mac[i] = (uint8_t)field;
}
