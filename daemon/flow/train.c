/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/train.h"

#include "util/alloc.h"
#include "util/util.h"

#define MAX_OPEN_TRAINS 16

struct train {
	const struct path *path; /* only compared */
	uint32_t lane;
	uint32_t size;
	uint32_t count; /* 0 once it has been sent */
	uint32_t most;
	struct rte_mbuf *frames[TRAIN_MAX_FRAMES];
};

/* A queue's trains since its last flush, one for each destination. */
struct trains {
	uint32_t count;
	uint32_t last;
	struct train open[MAX_OPEN_TRAINS];
};

static void
end_train(struct port_queue *queue, struct train *train)
{
	for (uint32_t i = 0; i < train->count; i++)
		train->frames[i]->tso_segsz = (uint16_t)(train->count - i);
	port_send_frames(queue, train->frames, train->count);
	train->count = 0;
}

static void
end_trains(struct port_queue *queue)
{
	for (uint32_t i = 0; i < queue->trains->count; i++)
		end_train(queue, &queue->trains->open[i]);
	queue->trains->count = queue->trains->last = 0;
	queue->has_open_trains = false;
}

static void
flush(struct transport_queue *base)
{
	end_trains((struct port_queue *)base);
	port_flush(base);
}

void
trains_enable(struct port *port)
{
	port->ops.flush = flush;
	port->max_burst = UINT16_MAX;
	port->has_copying_device = true;
	for (uint32_t i = 0; i < port->config.lcores; i++)
		port->queues[i].trains = must_alloc(1, sizeof(struct trains));
}

/* Packets go to one destination after another, or to several in turn, so it starts at the last. */
static struct train *
find_train(struct port_queue *queue, const struct destination *to)
{
	struct trains *trains = queue->trains;
	struct train *train;

	for (uint32_t tried = 0; tried < trains->count; tried++) {
		train = &trains->open[trains->last];
		if (train->path == to->path && train->lane == to->lane)
			return train;
		trains->last = trains->last + 1 < trains->count ? trains->last + 1 : 0;
	}
	if (trains->count == MAX_OPEN_TRAINS)
		end_trains(queue);
	queue->has_open_trains = true;
	trains->last = trains->count++;
	train = &trains->open[trains->last];
	train->path = to->path;
	train->lane = to->lane;
	return train;
}

void
train_add(struct port_queue *queue, struct rte_mbuf *frame, const struct destination *to, bool keep)
{
	struct train *train = find_train(queue, to);
	uint32_t bytes = packet_of(frame)->bytes;
	/* Small datagrams only end a train. Leading, they would spoil the reader's next guess. */
	bool is_small = bytes <= queue->port->config.port.mtu / 8;

	if (train->count > 0 && (bytes > train->size || !(keep || is_small)))
		end_train(queue, train);
	if (train->count == 0) {
		train->size = bytes;
		train->most =
			keep && !is_small ? MIN(TRAIN_MAX_BYTES / bytes, TRAIN_MAX_FRAMES) : 1;
	}
	train->frames[train->count++] = frame;
	if (train->count == train->most || bytes < train->size)
		end_train(queue, train);
}

struct iovec *
train_describe(struct rte_mbuf *const *frames, uint32_t count, struct iovec *vectors)
{
	for (uint32_t i = 0; i < count; i++) {
		const struct packet *packet = packet_of(frames[i]);
		uint32_t external_bytes = frames[i]->pkt_len - frames[i]->data_len;

		*vectors++ = (struct iovec){packet->data, packet->bytes - external_bytes};
		if (external_bytes > 0)
			*vectors++ = (struct iovec){(void *)packet->external, external_bytes};
	}
	return vectors;
}

void
train_reader_init(struct train_reader *reader, const struct port *port)
{
	reader->pool = port->pool.mempool;
	reader->stride = reader->max_payload = port->config.port.mtu - IP_UDP_HEADER_BYTES;
	reader->next = reader->filled = TRAIN_MAX_FRAMES;
}

bool
train_restock(struct train_reader *reader)
{
	if (reader->next > 0 &&
	    rte_pktmbuf_alloc_bulk(reader->pool, reader->frames, reader->next) != 0)
		return false;
	reader->next = reader->filled = 0;
	return true;
}

static uint8_t *
payload_of(const struct rte_mbuf *frame)
{
	return rte_pktmbuf_mtod_offset(frame, uint8_t *, FRAME_HEADER_BYTES);
}

uint32_t
train_lay_out(struct train_reader *reader, struct iovec *vectors)
{
	uint32_t count = MIN(howmany(UINT16_MAX, reader->stride), TRAIN_MAX_FRAMES);

	for (uint32_t i = 0; i < count; i++)
		vectors[i] = (struct iovec){payload_of(reader->frames[i]), reader->stride};
	vectors[count] = (struct iovec){reader->overflow[1], sizeof(reader->overflow[1])};
	return count + 1;
}

/* When the size was guessed wrongly: puts the payload together again. */
static const uint8_t *
flatten(struct train_reader *reader, uint32_t bytes)
{
	struct iovec vectors[TRAIN_MAX_FRAMES + 1];
	uint32_t count = train_lay_out(reader, vectors);

	for (uint32_t at = 0, i = 0; at < bytes && i < count; at += vectors[i++].iov_len)
		memcpy(reader->overflow[0] + at, vectors[i].iov_base,
		       MIN(vectors[i].iov_len, bytes - at));
	return reader->overflow[0];
}

void
train_split(struct train_reader *reader, const uint8_t *flat, uint32_t bytes, uint32_t size,
	    const struct packet *model)
{
	uint32_t count = bytes > size && size > 0 ? howmany(bytes, size) : 1;

	size = count > 1 ? size : bytes;
	if (count > TRAIN_MAX_FRAMES || size > reader->max_payload || bytes > UINT16_MAX)
		return;
	if (count > 1 ? size != reader->stride : size > reader->stride) {
		flat = flat != NULL ? flat : flatten(reader, bytes);
		reader->stride = size;
	}
	for (uint32_t i = 0, at = 0; i < count; i++, at += size) {
		struct rte_mbuf *frame = reader->frames[i];
		struct packet *packet = packet_of(frame);

		*packet = *model;
		packet->data = payload_of(frame);
		packet->bytes = MIN(size, bytes - at);
		frame->pkt_len = frame->data_len = (uint16_t)(FRAME_HEADER_BYTES + packet->bytes);
		if (flat != NULL)
			memcpy(packet->data, flat + at, packet->bytes);
	}
	reader->filled = count;
}

uint32_t
train_take(struct train_reader *reader, struct rte_mbuf **frames, uint32_t room)
{
	uint32_t count = MIN(reader->filled - reader->next, room);

	memcpy(frames, reader->frames + reader->next, count * sizeof(struct rte_mbuf *));
	reader->next += count;
	return count;
}
