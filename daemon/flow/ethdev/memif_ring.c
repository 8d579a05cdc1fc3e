/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/ethdev/memif_ring.h"

#include "flow/ethdev/devargs.h"
#include "flow/inet/datapath.h"
#include "ipc/mapping.h"
#include "util/alloc.h"
#include "util/util.h"

#include <stdlib.h>

#define MAX_REGIONS 256
#define MAX_ORDER 14
#define PLACE_TO_SERVER 1
#define RING_NO_INTERRUPTS 1
#define DESCRIPTOR_CONTINUES 1
#define MIN_LENT_BYTES 1024 /* a shorter frame is cheaper to copy */
#define FRAME_ALIGN 32	    /* as in an mbuf */
/* Freed buffers wait behind a packet that is kept, so they are missing from the pool this long. */
#define MAX_LOAN_NS (2 * NS_PER_MS)

#ifdef __x86_64__
#define WITH_WRITE_PREFETCH __attribute__((target("prfchw"))) /* older CPUs ignore it */
#else
#define WITH_WRITE_PREFETCH
#endif

/* The layout of memif 2.0. A client sends at `head` and a server at `tail`. */
struct descriptor {
	uint16_t flags;
	uint16_t region;
	uint32_t bytes;
	uint32_t offset;
	uint32_t metadata;
};

struct shared_ring {
	uint32_t cookie;
	volatile uint16_t flags;
	_Atomic uint16_t head;
	alignas(RTE_CACHE_LINE_SIZE) _Atomic uint16_t tail;
	alignas(RTE_CACHE_LINE_SIZE) volatile struct descriptor slots[];
};

struct ring {
	struct shared_ring *shared; /* NULL if the client has not added it */
	uint16_t size;
	uint32_t slot_bytes; /* as the client made them */
};

struct memif_memory {
	_Atomic uint32_t references;
	bool is_server;
	struct ring incoming[MEMIF_QUEUES];
	struct ring outgoing[MEMIF_QUEUES];
	struct mapping regions[MAX_REGIONS];
};

struct memif_memory *
memif_memory_create(bool is_server)
{
	struct memif_memory *memory = must_alloc(1, sizeof(*memory));

	memory->references = 1;
	memory->is_server = is_server;
	return memory;
}

void
memif_memory_release(struct memif_memory *memory)
{
	if (memory == NULL || --memory->references > 0)
		return;
	for (uint32_t i = 0; i < MAX_REGIONS; i++)
		mapping_close(&memory->regions[i]);
	free(memory);
}

bool
memif_memory_add_region(struct memif_memory *memory, uint16_t index, uint64_t bytes, int fd)
{
	return index < MAX_REGIONS && memory->regions[index].base == NULL &&
	       mapping_open(&memory->regions[index], fd, bytes, false);
}

/* NULL if the bytes are not all within the region. */
static uint8_t *
locate(const struct memif_memory *memory, uint16_t region, uint64_t offset, uint64_t bytes)
{
	if (region >= MAX_REGIONS || bytes == 0 || offset + bytes > memory->regions[region].bytes)
		return NULL;
	return memory->regions[region].base + offset;
}

bool
memif_memory_add_ring(struct memif_memory *memory, const struct memif_ring_place *place)
{
	bool to_server = place->flags & PLACE_TO_SERVER;
	struct ring *rings = to_server == memory->is_server ? memory->incoming : memory->outgoing;
	struct shared_ring *shared;

	if (place->queue >= MEMIF_QUEUES || place->order > MAX_ORDER ||
	    place->offset % RTE_CACHE_LINE_SIZE != 0)
		return false;
	shared = (void *)locate(memory, place->region, place->offset,
				sizeof(*shared) + (sizeof(struct descriptor) << place->order));
	if (shared != NULL)
		rings[place->queue] = (struct ring){shared, (uint16_t)(1 << place->order),
						    shared->slots[0].bytes};
	return shared != NULL;
}

/* Ends the loans of freed packets, and others too until no more than `most` slots are out. */
static void
end_loans(struct memif_reader *reader, uint16_t most)
{
	for (; reader->oldest != reader->next; reader->oldest++) {
		struct rte_mbuf **lent = &reader->lent[reader->oldest & (reader->size - 1)];

		if (*lent != NULL && rte_mbuf_refcnt_read(*lent) > 1) {
			if ((uint16_t)(reader->next - reader->oldest) <= most)
				return;
			packet_end_loan(packet_of(*lent));
		}
		if (*lent != NULL)
			port_free_copied(lent, 1);
		*lent = NULL;
	}
}

void
memif_reader_reset(struct memif_reader *reader)
{
	end_loans(reader, 0);
	memif_memory_release(reader->memory);
	free(reader->lent);
	*reader = (struct memif_reader){0};
}

/* A client returns a slot by offering it again. */
static void
return_slots(const struct memif_reader *reader, const struct ring *ring)
{
	struct shared_ring *shared = ring->shared;
	uint16_t head = atomic_load_explicit(&shared->head, memory_order_relaxed);

	if (reader->memory->is_server) {
		atomic_store_explicit(&shared->tail, reader->oldest, memory_order_release);
		return;
	}
	for (; head != (uint16_t)(reader->oldest + ring->size); head++)
		shared->slots[head & (ring->size - 1)].bytes = ring->slot_bytes;
	atomic_store_explicit(&shared->head, head, memory_order_release);
}

/* Other lcores' datagrams are not lent, since only this one can end a loan. */
static bool
lend(const struct port_queue *queue, struct rte_mbuf *mbuf, uint8_t *data)
{
	const struct inet_port *inet = (const struct inet_port *)queue->port;
	struct frame frame = {.data = data, .bytes = mbuf->data_len};
	struct frame_contents contents = {0};
	struct packet *packet = &contents.packet;

	if (frame.bytes < MIN_LENT_BYTES || (uintptr_t)data % FRAME_ALIGN != 0 ||
	    frame_parse(&inet->local, &frame, &contents) != FRAME_DATAGRAM ||
	    packet->data + packet->bytes != data + frame.bytes ||
	    packet->lane % inet->port.config.lcores != queue->index)
		return false;
	*packet_of(mbuf) = *packet;
	packet_of(mbuf)->is_lent = true;
	packet_of(mbuf)->own =
		mempcpy(rte_pktmbuf_mtod(mbuf, void *), data, frame.bytes - packet->bytes);
	mbuf->ol_flags = FRAME_IS_PARSED;
	rte_mbuf_refcnt_set(mbuf, 2);
	return true;
}

/* Reads the slots of one frame, up to `end`. One that does not fit is left empty, so malformed. */
static void
read_frame(struct memif_reader *reader, const struct ring *ring, uint16_t end,
	   const struct port_queue *queue, struct rte_mbuf *mbuf)
{
	bool fits = true, continues = true;

	for (bool is_first = true; continues && reader->next != end; is_first = false) {
		uint16_t index = reader->next++ & (ring->size - 1);
		struct descriptor slot = ring->shared->slots[index];
		uint8_t *data = locate(reader->memory, slot.region, slot.offset, slot.bytes);
		char *own;

		continues = slot.flags & DESCRIPTOR_CONTINUES;
		fits &= data != NULL && slot.bytes <= rte_pktmbuf_tailroom(mbuf);
		if (!fits)
			continue;
		own = rte_pktmbuf_append(mbuf, (uint16_t)slot.bytes);
		if (is_first && !continues && lend(queue, mbuf, data))
			reader->lent[index] = mbuf;
		else
			memcpy(own, data, slot.bytes);
	}
	if (!fits)
		mbuf->pkt_len = mbuf->data_len = 0;
}

/* They lie in the sender's cache, and so are best fetched all at once. */
static void
prefetch_headers(const struct memif_memory *memory, const struct ring *ring, uint16_t first,
		 uint16_t count)
{
	for (uint16_t i = 0; i < count; i++) {
		struct descriptor slot = ring->shared->slots[(first + i) & (ring->size - 1)];
		const uint8_t *data = locate(memory, slot.region, slot.offset, slot.bytes);

		if (data != NULL) {
			rte_prefetch0(data);
			rte_prefetch0(data + RTE_CACHE_LINE_SIZE);
		}
	}
}

uint16_t
memif_receive(struct memif_reader *reader, struct memif_memory *memory, uint16_t number,
	      struct port_queue *queue, struct rte_mbuf **frames, uint16_t room)
{
	const struct ring *ring = &memory->incoming[number];
	uint16_t oldest, end, count = 0;

	if (unlikely(ring->shared == NULL))
		return 0;
	if (unlikely(reader->memory != memory)) {
		memif_reader_reset(reader);
		memory->references++;
		reader->memory = memory;
		reader->size = ring->size;
		reader->lent = must_alloc(ring->size, sizeof(struct rte_mbuf *));
		return_slots(reader, ring);
	}
	oldest = reader->oldest;
	end_loans(reader,
		  queue->now_ns - reader->returned_ns < MAX_LOAN_NS ? ring->size / 4 * 3 : 0);
	if (reader->oldest != oldest)
		return_slots(reader, ring);
	if (reader->oldest != oldest || reader->oldest == reader->next)
		reader->returned_ns = queue->now_ns;
	end = atomic_load_explicit(memory->is_server ? &ring->shared->head : &ring->shared->tail,
				   memory_order_acquire);
	/* A wrong count would have slots read again while they are lent. */
	if ((uint16_t)(end - reader->next) > ring->size - (uint16_t)(reader->next - reader->oldest))
		return 0;
	prefetch_headers(memory, ring, reader->next, MIN((uint16_t)(end - reader->next), room));
	while (reader->next != end && count < room &&
	       (frames[count] = rte_pktmbuf_alloc(queue->port->pool.mempool)) != NULL)
		read_frame(reader, ring, end, queue, frames[count++]);
	return count;
}

bool
memif_can_send(const struct memif_memory *memory, uint16_t number)
{
	const struct ring *ring = &memory->outgoing[number];

	return ring->slot_bytes >= MEMIF_SLOT_BYTES && ring->shared->flags & RING_NO_INTERRUPTS;
}

/*
 * Meanwhile fetches as much of the next copy's two ends, which may be any addresses. Frames are too
 * short for the CPU's own prefetcher, and the other CPU has the slots in its cache.
 */
static WITH_WRITE_PREFETCH void
copy_ahead(uint8_t *out, const uint8_t *in, uint32_t bytes, const uint8_t *next_out,
	   const uint8_t *next_in)
{
	uint32_t at = 0;

	for (; at + RTE_CACHE_LINE_SIZE <= bytes; at += RTE_CACHE_LINE_SIZE) {
		__builtin_prefetch(next_in + at, 0, 2);
		__builtin_prefetch(next_out + at, 1);
		memcpy(out + at, in + at, RTE_CACHE_LINE_SIZE);
	}
	memcpy(out + at, in + at, bytes - at);
}

/* Most of the frame: its external payload, or else all of it. */
static const uint8_t *
bulk_of(struct rte_mbuf *frame)
{
	return frame->data_len < frame->pkt_len ? packet_of(frame)->external
						: rte_pktmbuf_mtod(frame, const uint8_t *);
}

int
memif_send(const struct memif_memory *memory, uint16_t number, struct rte_mbuf **frames,
	   uint16_t count)
{
	const struct ring *ring = &memory->outgoing[number];
	struct shared_ring *shared = ring->shared;
	_Atomic uint16_t *own = memory->is_server ? &shared->tail : &shared->head;
	uint16_t next = atomic_load_explicit(own, memory_order_relaxed), sent = 0;
	uint16_t end = memory->is_server ? shared->head : shared->tail + ring->size;

	for (; sent < count && next != end; sent++, next++) {
		volatile struct descriptor *slot = &shared->slots[next & (ring->size - 1)];
		struct rte_mbuf *frame = frames[sent];
		uint8_t *out = locate(memory, slot->region, slot->offset, frame->pkt_len);
		uint32_t lead = frame->data_len < frame->pkt_len ? frame->data_len : 0;
		const uint8_t *next_out = NULL;

		if (out == NULL)
			break;
		if (sent + 1 < count && (uint16_t)(next + 1) != end) {
			struct descriptor after = shared->slots[(next + 1) & (ring->size - 1)];

			next_out = locate(memory, after.region, after.offset, frame->pkt_len);
		}
		memcpy(out, rte_pktmbuf_mtod(frame, const void *), lead);
		if (next_out != NULL)
			copy_ahead(out + lead, bulk_of(frame), frame->pkt_len - lead,
				   next_out + lead, bulk_of(frames[sent + 1]));
		else
			memcpy(out + lead, bulk_of(frame), frame->pkt_len - lead);
		slot->flags = 0;
		slot->bytes = frame->pkt_len;
	}
	atomic_store_explicit(own, next, memory_order_release);
	port_free_copied(frames, sent);
	return sent;
}
