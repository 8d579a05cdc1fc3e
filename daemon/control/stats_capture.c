/* SPDX-License-Identifier: Apache-2.0 */
/*
 * "capture" and "frames". The asker fetches frames at its own pace, and those that it is too slow
 * for are counted and lost. The capture ends with its connection.
 */
#include "control/stats.h"

#include "core/util.h"

#include <sodium.h>
#include <stdlib.h>

#define BYTES_PER_ANSWER (256 * KIB)
#define FRAME_OVERHEAD_BYTES 128 /* what a frame's other fields cost */
#define FRAMES_PER_DRAIN 16

struct batch {
	json_t *frames;
	size_t bytes;
};

void
stats_on_capture(struct asker *asker, json_t *request)
{
	struct port *port = asker->control->port;
	uint32_t snap_bytes = 0;
	struct error error;

	if (!stats_read_number(asker, request, "snap_bytes", 0, UINT16_MAX, &snap_bytes)) {
		return;
	}
	if (port == NULL) {
		stats_refuse(asker, "This daemon has no port, so there are no frames to capture.");
	} else if (port_capture_start(port, snap_bytes, &error) != 0) {
		stats_refuse(asker, "Cannot capture: %s.", error.text);
	} else {
		log_info("User %u is capturing frames.", asker->viewer.user);
		asker->captures = true;
		stats_answer(asker, json_object());
	}
}

static void
add_frame(void *context, const struct port_frame *frame)
{
	size_t text_bytes = sodium_base64_encoded_len(frame->bytes, sodium_base64_VARIANT_ORIGINAL);
	char *text = control_alloc(1, text_bytes);
	struct batch *batch = context;
	json_t *object;

	sodium_bin2base64(text, text_bytes, frame->data, frame->bytes,
			  sodium_base64_VARIANT_ORIGINAL);
	object = json_pack("{sb so}", "sent", frame->sent, "data", json_string_nocheck(text));
	PUT_MEMBER(object, frame, unix_ns);
	PUT_MEMBER(object, frame, wire_bytes);
	put_count(object, "lcore", frame->worker);
	json_array_append_new(batch->frames, object);
	batch->bytes += frame->bytes + FRAME_OVERHEAD_BYTES;
	free(text);
}

void
stats_on_frames(struct asker *asker, json_t *request)
{
	struct port *port = asker->control->port;
	struct batch batch = {0};
	uint32_t drained;
	json_t *reply;

	if (!asker->captures) {
		stats_refuse(asker, "Send \"capture\" on this connection first.");
		return;
	}
	batch.frames = json_array();
	do {
		drained = port_capture_drain(port, FRAMES_PER_DRAIN, add_frame, &batch);
	} while (drained == FRAMES_PER_DRAIN && batch.bytes < BYTES_PER_ANSWER);
	reply = json_pack("{so}", "frames", batch.frames);
	put_count(reply, "dropped", port_capture_dropped(port));
	stats_answer(asker, reply);
}

void
capture_forget(const struct asker *asker)
{
	if (asker->captures) {
		port_capture_stop(asker->control->port);
	}
}
