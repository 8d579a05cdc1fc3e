/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/capture.h"

#include "core/counter.h"
#include "core/util.h"
#include "ipc/clock.h"

#include <stdalign.h>
#include <stdlib.h>

/* One writer and one reader. A slot is a port_frame, then its bytes. */
struct ring {
	alignas(RTE_CACHE_LINE_SIZE) _Atomic uint64_t written;
	counter dropped;
	alignas(RTE_CACHE_LINE_SIZE) _Atomic uint64_t read;
};

struct capture {
	uint32_t workers;
	uint32_t snap_bytes;
	size_t slot_bytes;
	size_t slots; /* in each ring */
	uint8_t *memory;
	struct ring rings[SETTINGS_MAX_LCORES];
};

struct capture *
capture_create(uint32_t workers, uint32_t snap_bytes, size_t total_bytes)
{
	struct capture *capture = aligned_alloc(alignof(struct capture), sizeof(*capture));
	size_t slot_bytes = RTE_CACHE_LINE_ROUNDUP(sizeof(struct port_frame) + snap_bytes);
	size_t slots = MAX(total_bytes / workers / slot_bytes, 1);

	if (capture == NULL)
		return NULL;
	*capture = (struct capture){.workers = workers,
				    .snap_bytes = snap_bytes,
				    .slot_bytes = slot_bytes,
				    .slots = slots,
				    .memory = calloc(workers * slots, slot_bytes)};
	if (capture->memory != NULL)
		return capture;
	free(capture);
	return NULL;
}

void
capture_free(struct capture *capture)
{
	free(capture->memory);
	free(capture);
}

static struct port_frame *
slot_at(const struct capture *capture, uint32_t worker, uint64_t position)
{
	size_t slot = worker * capture->slots + position % capture->slots;

	return (struct port_frame *)(capture->memory + slot * capture->slot_bytes);
}

void
capture_add(struct capture *capture, uint32_t worker, struct rte_mbuf *const *frames,
	    uint32_t count, bool sent)
{
	struct ring *ring = &capture->rings[worker];
	uint64_t written = atomic_load_explicit(&ring->written, memory_order_relaxed);
	uint64_t room = capture->slots -
			(written - atomic_load_explicit(&ring->read, memory_order_acquire));
	uint32_t kept = (uint32_t)MIN(count, room);
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	for (uint32_t i = 0; i < kept; i++) {
		struct port_frame *slot = slot_at(capture, worker, written + i);

		*slot = (struct port_frame){
			.unix_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec,
			.data = (const uint8_t *)(slot + 1),
			.bytes = MIN(frames[i]->data_len, capture->snap_bytes),
			.wire_bytes = frames[i]->pkt_len,
			.worker = worker,
			.sent = sent,
		};
		memcpy(slot + 1, rte_pktmbuf_mtod(frames[i], const void *), slot->bytes);
	}
	atomic_store_explicit(&ring->written, written + kept, memory_order_release);
	counter_add(&ring->dropped, count - kept);
}

static const struct port_frame *
oldest_frame(const struct capture *capture)
{
	const struct port_frame *oldest = NULL;

	for (uint32_t worker = 0; worker < capture->workers; worker++) {
		const struct ring *ring = &capture->rings[worker];
		uint64_t read = atomic_load_explicit(&ring->read, memory_order_relaxed);
		const struct port_frame *frame = slot_at(capture, worker, read);

		if (read != atomic_load_explicit(&ring->written, memory_order_acquire) &&
		    (oldest == NULL || frame->unix_ns < oldest->unix_ns))
			oldest = frame;
	}
	return oldest;
}

uint32_t
capture_drain(struct capture *capture, uint32_t max_frames, port_frame_fn *take, void *context)
{
	const struct port_frame *frame;
	uint32_t count = 0;

	for (; count < max_frames && (frame = oldest_frame(capture)) != NULL; count++) {
		take(context, frame);
		atomic_fetch_add_explicit(&capture->rings[frame->worker].read, 1,
					  memory_order_release);
	}
	return count;
}

uint64_t
capture_dropped(const struct capture *capture)
{
	uint64_t dropped = 0;

	for (uint32_t worker = 0; worker < capture->workers; worker++)
		dropped += counter_get(&capture->rings[worker].dropped);
	return dropped;
}
