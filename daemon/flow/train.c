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
	/* Small datagrams only end a train. */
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
