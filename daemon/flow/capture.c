/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/capture.h"

#include "util/alloc.h"
#include "util/util.h"

#define CAPTURE_BYTES (16 * MIB)
#define MAX_FRAMES 65536

struct capture *
capture_create(uint32_t snap_bytes)
{
	struct capture *capture = must_alloc(1, sizeof(*capture));

	capture->snap_bytes = snap_bytes;
	capture->frames =
		rte_ring_create(UNIQUE_NAME(capture), MIN(CAPTURE_BYTES / snap_bytes, MAX_FRAMES),
				SOCKET_ID_ANY, RING_F_SC_DEQ | RING_F_EXACT_SZ);
	if (capture->frames != NULL)
		return capture;
	free(capture);
	return NULL;
}

void
capture_destroy(struct capture *capture)
{
	for (void *frame; rte_ring_dequeue(capture->frames, &frame) == 0;)
		free(frame);
	rte_ring_free(capture->frames);
	free(capture);
}

uint32_t
capture_drain(struct capture *capture, uint32_t max_frames, captured_frame_fn *take, void *context)
{
	uint32_t count = 0;

	for (void *frame; count < max_frames && !rte_ring_dequeue(capture->frames, &frame);
	     count++) {
		take(context, frame);
		free(frame);
	}
	return count;
}

void
capture_add(struct capture *capture, uint32_t lcore, const struct rte_mbuf *frame, bool sent)
{
	uint32_t bytes = MIN(frame->data_len, capture->snap_bytes);
	struct captured_frame *copy =
		rte_ring_full(capture->frames) ? NULL : malloc(sizeof(*copy) + bytes);
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	if (copy != NULL)
		*copy = (struct captured_frame){
			.unix_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec,
			.data = memcpy(copy + 1, rte_pktmbuf_mtod(frame, const void *), bytes),
			.bytes = bytes,
			.wire_bytes = frame->pkt_len,
			.queue = lcore,
			.sent = sent};
	if (copy == NULL || rte_ring_enqueue(capture->frames, copy) != 0) {
		capture->dropped++;
		free(copy);
	}
}
