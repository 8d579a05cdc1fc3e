/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/records.h"

#include "proto/engine/fault.h"
#include "reduce/pack.h"

#include <errno.h>

#define MIN_PACKED_BYTES 256
#define MIN_SAVING_DIVISOR 32
/* A path on which so much has gone without any packet waiting is not the bottleneck. */
#define UNHINDERED_BYTES (8 * MIB)

_Static_assert(PACKED_ROOM_BYTES - GROUP_MAX_MTU - PACK_SLACK_BYTES >= 0, "the kernels overrun");

const uint8_t g_zero_block[GROUP_MAX_BLOCK_BYTES];

/* What the payload holds. The int8 wire is not packed again. */
static enum dtype
payload_type(const struct wire_record *record)
{
	struct call call = record_call(record);

	return call.wire == WIRE_NATIVE ? call.dtype
	       : call.wire == WIRE_BF16 ? DTYPE_BF16
					: DTYPE_I8;
}

static bool
may_pack(const struct lane *lane, uint32_t node, const struct wire_record *record)
{
	return lane->setup.packing != PACKING_NEVER &&
	       (lane->setup.packing == PACKING_ALWAYS ||
		(lane->set.io.commons->packing.on &&
		 lane->links[node].path->unhindered_bytes < UNHINDERED_BYTES)) &&
	       record->bytes >= MIN_PACKED_BYTES && pack_takes(payload_type(record));
}

bool
records_reshape(const struct lane *lane, uint32_t node, const struct wire_record *record)
{
	return !(record->flags & RECORD_ZERO) &&
	       (may_pack(lane, node, record) || record_call(record).wire == WIRE_INT8);
}

bool
records_reserve(struct lane *lane, uint32_t node, enum stream_id stream,
		const struct wire_record *record)
{
	return link_reserve_split(&lane->links[node], stream, record->bytes);
}

/* The packed payload starts with the record's own length. */
static void
pack(struct link_commons *commons, struct outgoing *outgoing)
{
	enum dtype dtype = payload_type(outgoing->record);
	uint16_t bytes = outgoing->record->bytes;

	outgoing->packing = PACKING_USELESS;
	if (bytes % dtype_bytes(dtype) != 0 || !packing_should_try(&commons->packing)) {
		return;
	}
	memcpy(commons->packed, &bytes, sizeof(bytes));
	outgoing->packed_bytes = pack_values(dtype, outgoing->payload, bytes / dtype_bytes(dtype),
					     commons->packed + sizeof(bytes),
					     bytes - bytes / MIN_SAVING_DIVISOR - sizeof(bytes));
	packing_note_try(&commons->packing, outgoing->packed_bytes > 0);
	if (outgoing->packed_bytes > 0) {
		outgoing->packed_bytes += sizeof(bytes);
		outgoing->packing = PACKING_DONE;
	}
}

void
records_put(struct lane *lane, uint32_t node, enum stream_id stream, struct outgoing *outgoing)
{
	struct link_commons *commons = lane->set.io.commons;
	struct wire_record record = *outgoing->record;
	const void *payload = outgoing->payload;

	if (outgoing->packing == PACKING_UNTRIED && may_pack(lane, node, &record)) {
		pack(commons, outgoing);
	}
	commons->packing.offered_bytes += record.bytes;
	if (outgoing->packing == PACKING_DONE) {
		commons->packing.saved_bytes += record.bytes - outgoing->packed_bytes;
		counter_add(&lane->setup.stats->packing_saved_bytes,
			    record.bytes - outgoing->packed_bytes);
		record.bytes = (uint16_t)outgoing->packed_bytes;
		record.flags |= RECORD_PACKED;
		payload = commons->packed;
	}
	link_put_split(&lane->links[node], stream, &record, payload);
}

void
records_emit(struct lane *lane, uint32_t node, enum stream_id stream, struct outgoing *outgoing)
{
	uint8_t *payload;

	if (records_reshape(lane, node, outgoing->record)) {
		records_put(lane, node, stream, outgoing);
		return;
	}
	payload = records_append(lane, node, stream, outgoing->record);
	if (payload != NULL) {
		memcpy(payload, outgoing->payload, outgoing->record->bytes);
	}
}

bool
records_send(struct lane *lane, uint32_t node, enum stream_id stream,
	     const struct wire_record *record, const void *payload)
{
	if (!records_make_room(lane, node, stream, record)) {
		return false;
	}
	records_emit(lane, node, stream, &(struct outgoing){record, .payload = payload});
	return true;
}

bool
record_read_format(const struct wire_record *record, struct reduce_format *format)
{
	struct call call = record_call(record);

	*format = (struct reduce_format){call.dtype, call.reduction, call.wire};
	return call_check(&call, 1) == NULL &&
	       reduce_wire_bytes(format, reduce_wire_count(format, record->bytes)) == record->bytes;
}

/* False if the piece does not belong to the ones before. */
static bool
add_piece(const struct lane *lane, struct assembly *assembly, const struct wire_record *piece)
{
	uint8_t *place = piece->flags & RECORD_PACKED ? assembly->packed : assembly->payload;
	struct wire_record expected = assembly->record;

	expected.bytes = piece->bytes;
	expected.flags |= piece->flags & RECORD_SPLIT;
	if (memcmp(piece, &expected, sizeof(expected)) != 0 || piece->flags & RECORD_ZERO ||
	    assembly->record.bytes + piece->bytes > lane->layout->block_bytes) {
		return false;
	}
	memcpy(place + assembly->record.bytes, record_payload(piece), piece->bytes);
	assembly->record.bytes += piece->bytes;
	assembly->whole = !(piece->flags & RECORD_SPLIT);
	return true;
}

static bool
unpack(const struct lane *lane, struct assembly *assembly)
{
	struct wire_record *record = &assembly->record;
	enum dtype dtype = payload_type(record);
	uint32_t packed_bytes = record->bytes;

	memcpy(&record->bytes, assembly->packed, sizeof(record->bytes));
	record->flags &= ~RECORD_PACKED;
	return packed_bytes > sizeof(record->bytes) && pack_takes(dtype) &&
	       record->bytes <= lane->layout->block_bytes &&
	       record->bytes % dtype_bytes(dtype) == 0 &&
	       unpack_values(dtype, assembly->packed + sizeof(record->bytes),
			     packed_bytes - sizeof(record->bytes), assembly->payload,
			     record->bytes / dtype_bytes(dtype));
}

const struct wire_record *
records_assemble(struct lane *lane, uint32_t node, enum stream_id stream)
{
	struct link *link = &lane->links[node];
	struct assembly *assembly = link->in[stream].assembly;
	const struct wire_record *piece;
	char name[NODE_TEXT_BYTES];

	if (assembly == NULL) {
		assembly = link->in[stream].assembly = commons_get_assembly(lane->set.io.commons);
		assembly->record = *link_peek(link, stream);
		assembly->record.bytes = 0;
		assembly->record.flags &= ~RECORD_SPLIT;
		assembly->whole = false;
	}
	while (!assembly->whole && !lane->halted && (piece = link_peek(link, stream)) != NULL) {
		if (!add_piece(lane, assembly, piece) ||
		    (assembly->whole && piece->flags & RECORD_PACKED && !unpack(lane, assembly))) {
			lane_fail(
				lane, FAULT_FINAL, -EBADMSG,
				"Host %s received a damaged block from %s. Check their memory and "
				"the network between them.",
				lane->layout->node[lane->layout->self].name,
				group_describe_node(lane->layout, node, name));
		}
		link_pop(link, stream);
	}
	return assembly->whole && !lane->halted ? &assembly->record : NULL;
}

void
records_pop(struct lane *lane, uint32_t node, enum stream_id stream)
{
	struct link *link = &lane->links[node];

	if (link->in[stream].assembly == NULL) {
		link_pop(link, stream);
		return;
	}
	commons_put_assembly(lane->set.io.commons, link->in[stream].assembly);
	link->in[stream].assembly = NULL;
}
