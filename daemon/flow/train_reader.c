/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/train_reader.h"

#include "util/alloc.h"
#include "util/util.h"

#define BUFFERS 120
#define MIN_LENT_BYTES (8 * KIB) /* less is not worth a whole buffer */

struct train_buffer {
	struct packet packets[TRAIN_MAX_FRAMES];
	struct train_buffer *next_spare;
	uint32_t users; /* packets that have not been freed */
	alignas(RTE_CACHE_LINE_SIZE) uint8_t room[TRAIN_ROOM_BYTES];
};

struct train_reader {
	struct arrival rest;
	uint32_t left;		   /* datagrams in `rest` */
	struct train_buffer *lent; /* that holds it; NULL if it is to be copied */

	/* A stack, so that the next buffer is likely to be in the cache. It is never empty. */
	struct train_buffer *spare;
	uint32_t used; /* the other buffers are untouched, and so take no memory */
	struct train_buffer buffers[BUFFERS];
};

bool
train_is_pending(const struct port_queue *queue)
{
	return queue->reader->left > 0;
}

uint8_t *
train_room(struct port_queue *queue)
{
	return queue->reader->spare->room;
}

static struct train_buffer *
take_unused(struct train_reader *reader)
{
	struct train_buffer *buffer = &reader->buffers[reader->used++];

	buffer->next_spare = NULL;
	return buffer;
}

/* Captures and other lcores need frames. */
static bool
may_lend(const struct port_queue *queue, const struct arrival *arrival)
{
	const struct train_reader *reader = queue->reader;

	return arrival->is_checked && arrival->bytes >= MIN_LENT_BYTES &&
	       arrival->data == reader->spare->room &&
	       (reader->spare->next_spare != NULL || reader->used < BUFFERS) &&
	       queue->port->capture == NULL &&
	       arrival->model.lane % queue->port->config.lcores == queue->index;
}

bool
train_arrive(struct port_queue *queue, const struct arrival *arrival)
{
	struct train_reader *reader = queue->reader;
	bool is_train = arrival->bytes > arrival->size && arrival->size > 0;
	uint32_t size = is_train ? arrival->size : arrival->bytes;
	uint32_t count = is_train ? howmany(arrival->bytes, size) : 1;

	if (count > TRAIN_MAX_FRAMES || size > queue->port->config.port.mtu - IP_UDP_HEADER_BYTES)
		return false;
	reader->rest = *arrival;
	reader->rest.size = size;
	reader->left = count;
	reader->lent = may_lend(queue, arrival) ? reader->spare : NULL;
	if (reader->lent != NULL) {
		reader->lent->users = count;
		reader->spare = reader->lent->next_spare != NULL ? reader->lent->next_spare
								 : take_unused(reader);
	}
	return true;
}

static void
take_datagram(struct train_reader *reader, struct packet *packet)
{
	struct arrival *rest = &reader->rest;

	*packet = rest->model;
	packet->data = (uint8_t *)rest->data;
	packet->bytes = MIN(rest->size, rest->bytes);
	rest->data += packet->bytes;
	rest->bytes -= packet->bytes;
	reader->left--;
}

uint32_t
train_copy_out(struct port_queue *queue, struct rte_mbuf **frames, uint32_t room)
{
	struct train_reader *reader = queue->reader;
	uint32_t count = reader->lent == NULL ? MIN(reader->left, room) : 0;

	if (count == 0 || rte_pktmbuf_alloc_bulk(queue->port->pool.mempool, frames, count) != 0)
		return 0;
	for (uint32_t i = 0; i < count; i++) {
		struct packet *packet = packet_of(frames[i]);

		take_datagram(reader, packet);
		packet->data =
			memcpy(rte_pktmbuf_mtod_offset(frames[i], void *, FRAME_HEADER_BYTES),
			       packet->data, packet->bytes);
		frame_set_bounds(frames[i], packet->data - reader->rest.header_bytes, packet);
	}
	return count;
}

static void
free_packet(struct transport_queue *base, struct packet *packet)
{
	struct train_reader *reader = ((struct port_queue *)base)->reader;
	size_t index = ((uintptr_t)packet - (uintptr_t)reader->buffers) / sizeof(*reader->buffers);

	if (index >= BUFFERS) {
		port_free_packet(base, packet);
	} else if (--reader->buffers[index].users == 0) {
		reader->buffers[index].next_spare = reader->spare;
		reader->spare = &reader->buffers[index];
	}
}

static uint32_t
lend(struct port_queue *queue, struct packet **packets, uint32_t room)
{
	struct train_reader *reader = queue->reader;
	uint32_t count = 0, bytes = 0;

	while (reader->lent != NULL && reader->left > 0 && count < room) {
		struct packet *packet = &reader->lent->packets[TRAIN_MAX_FRAMES - reader->left];

		take_datagram(reader, packet);
		if (port_drops_for_test(queue)) {
			free_packet(&queue->base, packet);
		} else {
			packets[count++] = packet;
			bytes += reader->rest.header_bytes + packet->bytes;
		}
	}
	port_note_received(queue, count, bytes);
	return count;
}

/* The device stops reading at a train that is lent, so the datagrams stay in order. */
static uint32_t
receive(struct transport_queue *base, struct packet **packets, uint64_t now_ns, bool *saw_frames)
{
	struct port_queue *queue = (struct port_queue *)base;
	uint32_t count = lend(queue, packets, TRANSPORT_BURST);

	*saw_frames = count > 0;
	for (uint32_t lent = 1; lent > 0 && count < TRANSPORT_BURST; count += lent) {
		count += port_receive(queue, packets + count, TRANSPORT_BURST - count, now_ns,
				      saw_frames);
		lent = lend(queue, packets + count, TRANSPORT_BURST - count);
		*saw_frames |= lent > 0;
	}
	return count;
}

void
train_readers_enable(struct port *port)
{
	port->ops.receive = receive;
	port->ops.free = free_packet;
	for (uint32_t i = 0; i < port->config.lcores; i++) {
		struct train_reader *reader =
			must_have(pool_alloc_ordinary(sizeof(*reader), port->config.numa_node));

		memset(reader, 0, offsetof(struct train_reader, buffers));
		reader->spare = take_unused(reader);
		port->queues[i].reader = reader;
	}
}
