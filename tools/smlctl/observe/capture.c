/* SPDX-License-Identifier: Apache-2.0 */
#include "ipc/clock.h"
#include "tools/smlctl/observe/destination.h"
#include "tools/smlctl/observe/pcapng.h"
#include "tools/smlctl/observe/view.h"
#include "tools/smlctl/observe/waiting.h"
#include "tools/smlctl/observe/words.h"

#include <limits.h>
#include <sodium.h>
#include <unistd.h>

#define DEFAULT_FILE "sml.pcapng"
#define DEFAULT_SNAP_BYTES 256
#define QUIET_PAUSE_SECONDS 0.02
#define MAX_SECONDS 1e8

struct capture {
	const char *path;
	long limit, snap_bytes;
	double seconds;
	long frames, dropped;
};

static void
write_frame(FILE *file, const json_t *object)
{
	static uint8_t data[UINT16_MAX];
	const json_t *text = json_object_get(object, "data");
	struct pcapng_frame frame = {
		.unix_ns = (uint64_t)number_of(object, "unix_ns"),
		.data = data,
		.wire_bytes = (uint32_t)number_of(object, "wire_bytes"),
		.queue = (uint32_t)number_of(object, "lcore"),
		.sent = flag_of(object, "sent"),
	};
	size_t bytes = 0;

	sodium_base642bin(data, sizeof(data), text_of(object, "data"), json_string_length(text),
			  NULL, &bytes, NULL, sodium_base64_VARIANT_ORIGINAL);
	frame.bytes = (uint32_t)bytes;
	pcapng_add(file, &frame);
}

/* Once told to stop, it still fetches what the daemon had captured by then. */
static int
copy_frames(struct stats *stats, struct capture *capture, FILE *file)
{
	uint64_t end_ns = unix_now_ns() + (uint64_t)(capture->seconds * NS_PER_S);
	bool done = false;

	while (!done && capture->frames < capture->limit && fflush(file) == 0) {
		uint64_t asked_ns = unix_now_ns();
		json_t *reply, *frames, *frame;
		size_t index;
		int status;

		end_ns = interrupted() && asked_ns < end_ns ? asked_ns : end_ns;
		status = stats_ask(stats, json_pack("{ss}", "command", "frames"), STATS_TIMEOUT_MS,
				   &reply);
		if (status != EXIT_OK) {
			return status;
		}
		frames = json_object_get(reply, "frames");
		json_array_foreach (frames, index, frame) {
			done |= (uint64_t)number_of(frame, "unix_ns") > end_ns;
			if (!done && capture->frames < capture->limit) {
				write_frame(file, frame);
				capture->frames++;
			}
		}
		capture->dropped = number_of(reply, "dropped");
		if (json_array_size(frames) == 0) {
			done = asked_ns >= end_ns;
			pause_for(QUIET_PAUSE_SECONDS);
		}
		json_decref(reply);
	}
	return EXIT_OK;
}

static int
record(const struct invocation *invocation, struct stats *stats, struct capture *capture)
{
	struct destination destination;
	json_t *daemon, *reply;
	int status = stats_ask_status(stats, &daemon), closed;

	if (status == EXIT_OK) {
		keep(daemon);
		status = stats_ask(stats,
				   json_pack("{ss si}", "command", "capture", "snap_bytes",
					     (int)capture->snap_bytes),
				   STATS_TIMEOUT_MS, &reply);
		json_decref(reply);
	}
	catch_interrupts();
	if (status == EXIT_OK) {
		status = destination_open(capture->path, &destination);
	}
	if (status != EXIT_OK) {
		return status;
	}
	if (isatty(STDERR_FILENO)) {
		fputs("Capturing; Ctrl-C stops.\n", stderr);
	}
	pcapng_begin(destination.file,
		     textf("%s:%s", text_of(daemon, "host"),
			   text_of(json_object_get(daemon, "port"), "device")),
		     (uint32_t)capture->snap_bytes);
	status = copy_frames(stats, capture, destination.file);
	pcapng_end(destination.file, unix_now_ns(), (uint64_t)capture->dropped);
	closed = destination_close(invocation, &destination,
				   json_pack("{sI sI}", "frames", (json_int_t)capture->frames,
					     "dropped", (json_int_t)capture->dropped),
				   textf("Wrote %s to %s; %ld came too fast to be captured.",
					 of_things((double)capture->frames, "frame").text,
					 capture->path, capture->dropped));
	return status != EXIT_OK ? status : closed;
}

static int
run(const struct invocation *invocation)
{
	const char *path = option_text(invocation, "write");
	struct capture capture = {.path = path != NULL ? path : DEFAULT_FILE,
				  .limit = LONG_MAX,
				  .snap_bytes = DEFAULT_SNAP_BYTES,
				  .seconds = MAX_SECONDS};
	struct stats *stats;
	int status;

	if (option_integer(invocation, "count", 1, LONG_MAX, &capture.limit) != EXIT_OK ||
	    option_integer(invocation, "snaplen", 0, UINT16_MAX, &capture.snap_bytes) != EXIT_OK ||
	    option_real(invocation, "duration", 0, MAX_SECONDS, &capture.seconds) != EXIT_OK) {
		return EXIT_USAGE;
	}
	if (same(capture.path, "-") && isatty(STDOUT_FILENO)) {
		return fail(EXIT_USAGE,
			    "a capture is binary; pipe it into tshark, or name a file.");
	}
	status = stats_open(invocation->socket, &stats);
	if (status == EXIT_OK) {
		status = record(invocation, stats, &capture);
	}
	stats_close(stats);
	return status;
}

static const struct command capture_command = {
	.name = "capture",
	.summary = "Record the port's frames as pcapng",
	.description =
		"Runs until Ctrl-C, --count or --duration, and needs root. Frames that come\n"
		"faster than they can be written are counted and left out; jobs never wait.\n"
		"To decode: tshark -X lua_script:/usr/share/sml/sml.lua -r FILE",
	.options =
		{
			{"write", "FILE", "where to write; - is a pipe (default " DEFAULT_FILE ")",
			 'w'},
			{"count", "N", "stop after this many frames", 'c'},
			{"duration", "SECONDS", "stop after this long", 'd'},
			{"snaplen", "BYTES", "kept of each frame; 0 is all (default 256)", 0},
		},
	.run = run,
};

REGISTER_COMMAND(capture_command)
