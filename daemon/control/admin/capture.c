/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/capture.h"

#include "util/alloc.h"
#include "util/util.h"

#include <sodium.h>
#include <stdlib.h>

#define BYTES_PER_ANSWER (256 * KIB)
#define FRAME_OVERHEAD_BYTES 128 /* what a frame's other fields cost */
#define FRAMES_PER_DRAIN 16

struct batch {
	json_t *frames;
	size_t bytes;
	uint32_t first_lcore; /* of the rail being drained */
};

static void
stop_rails(const struct rail *rails, uint32_t count)
{
	for (const struct rail *rail = rails; rail < rails + count; rail++) {
		rail->transport->ops->stop_capture(rail->transport);
	}
}

void
capture_stop(const struct stats_connection *connection)
{
	const struct lcores *lcores = connection->admin->self->lcores;

	stop_rails(lcores->rails, lcores->rail_count);
}

json_t *
capture_on_start(struct stats_connection *connection, json_t *request)
{
	const struct lcores *lcores = connection->admin->self->lcores;
	struct error error;

	if (lcores->rail_count == 0) {
		return stats_refusal("This daemon has no port, so there are no frames to capture.");
	}
	for (uint32_t i = 0; i < lcores->rail_count; i++) {
		struct transport *nic = lcores->rails[i].transport;

		if (nic->ops->start_capture(nic, (uint32_t)get_count(request, "snap_bytes"),
					    &error) != 0) {
			stop_rails(lcores->rails, i);
			return stats_refusal("Cannot capture: %s.", error.text);
		}
	}
	log_info("User %u is capturing frames.", connection->viewer.user);
	connection->captures = true;
	return json_object();
}

static void
add_frame(void *context, const struct captured_frame *frame)
{
	size_t text_bytes = sodium_base64_encoded_len(frame->bytes, sodium_base64_VARIANT_ORIGINAL);
	char *text = must_alloc(1, text_bytes);
	struct batch *batch = context;
	json_t *object;

	sodium_bin2base64(text, text_bytes, frame->data, frame->bytes,
			  sodium_base64_VARIANT_ORIGINAL);
	object = json_pack("{sb so}", "sent", frame->sent, "data", json_string_nocheck(text));
	ADD_MEMBER(object, frame, unix_ns);
	ADD_MEMBER(object, frame, wire_bytes);
	add_count(object, "lcore", batch->first_lcore + frame->queue);
	json_array_append_new(batch->frames, object);
	batch->bytes += frame->bytes + FRAME_OVERHEAD_BYTES;
	free(text);
}

json_t *
capture_on_frames(struct stats_connection *connection, json_t *request)
{
	const struct lcores *lcores = connection->admin->self->lcores;
	struct batch batch = {0};
	uint64_t all_dropped = 0;

	if (!connection->captures) {
		return stats_refusal("Send \"capture\" on this connection first.");
	}
	batch.frames = json_array();
	for (const struct rail *rail = lcores->rails; rail < lcores->rails + lcores->rail_count;
	     rail++) {
		uint64_t dropped;

		batch.bytes = 0;
		batch.first_lcore = rail->lcores.first;
		while (rail->transport->ops->drain_capture(rail->transport, FRAMES_PER_DRAIN,
							   add_frame, &batch,
							   &dropped) == FRAMES_PER_DRAIN &&
		       batch.bytes < BYTES_PER_ANSWER / lcores->rail_count) {
		}
		all_dropped += dropped;
	}
	return json_pack("{so sI}", "frames", batch.frames, "dropped", (json_int_t)all_dropped);
}
