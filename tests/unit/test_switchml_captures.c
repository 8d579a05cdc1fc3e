/* SPDX-License-Identifier: Apache-2.0 */
/* Replays the stock client's traffic through sml's worker, and through the software switch. */
#include "tests/switchml/rig.h"
#include "tests/unit/harness.h"
#include "util/util.h"

#include <stdlib.h>
#include <string.h>

#define MAX_FRAMES 512
#define MAX_ELEMENTS 4096
#define MAX_THREADS 2
#define PCAP_HEADER_BYTES 24

struct recording {
	const struct switchml_shape *shape;
	struct switch_frame frames[MAX_FRAMES];
	size_t frame_bytes;
	size_t count;
};

struct job {
	enum switchml_type type;
	uint32_t elements;
	uint32_t expected[MAX_ELEMENTS];
};

/* One thread's way through a recording. */
struct replay {
	struct rig_thread thread;
	const struct recording *recording;
	const struct job *job;
	size_t next_request;
	size_t next_reply;
};

static void
load_recording(const struct capture *capture, struct recording *recording)
{
	FILE *file = capture_open(capture, "frames.pcap");
	uint32_t record[4]; /* seconds, microseconds, bytes kept, bytes seen */

	CU_ASSERT_PTR_NOT_NULL_FATAL(file);
	recording->shape = &capture->shape;
	recording->frame_bytes = offsetof(struct switch_frame, header) +
				 switchml_payload_bytes(capture->shape.packet_elements);
	recording->count = 0;
	fseek(file, PCAP_HEADER_BYTES, SEEK_SET);
	while (fread(record, sizeof(record), 1, file) == 1) {
		CU_ASSERT_FATAL(record[2] == recording->frame_bytes &&
				recording->count < MAX_FRAMES);
		CU_ASSERT_FATAL(fread(&recording->frames[recording->count++], record[2], 1, file));
	}
	fclose(file);
}

static bool
load_job(const struct capture *capture, uint32_t number, struct job *job)
{
	static const char *const type_names[] = {"int32", "float32"};

	for (job->type = SWITCHML_INT32; job->type <= SWITCHML_FLOAT32; job->type++) {
		char name[64];
		FILE *file;

		snprintf(name, sizeof(name), "job%u-%s-rank0.out", number, type_names[job->type]);
		file = capture_open(capture, name);
		if (file != NULL) {
			job->elements = fread(job->expected, sizeof(uint32_t), MAX_ELEMENTS, file);
			fclose(file);
			return true;
		}
	}
	return false;
}

/* The next frame from *cursor on that a thread sent, or that it was sent. */
static const struct switch_frame *
next_frame(const struct recording *recording, size_t *cursor, uint32_t rank, uint32_t thread,
	   bool request)
{
	while (*cursor < recording->count) {
		const struct switch_frame *frame = &recording->frames[(*cursor)++];

		if (ntohl(request ? frame->ip.saddr : frame->ip.daddr) == rig_address(rank).ip &&
		    ntohs(request ? frame->udp.source : frame->udp.dest) ==
			    RIG_WORKER_PORT + thread)
			return frame;
	}
	return NULL;
}

/* The stock client leaves stale bytes in unused fields, where sml must send zeros. */
static void
zero_unused_fields(const struct replay *replay, struct switch_frame *frame)
{
	const struct switchml_shape *shape = replay->recording->shape;
	uint32_t full = shape->packet_elements;
	uint32_t length = replay->job->elements / shape->threads +
			  (replay->thread.thread < replay->job->elements % shape->threads);
	uint32_t blocks = howmany(length, full);
	bool real = replay->job->type == SWITCHML_FLOAT32;
	uint32_t lag = real ? MIN(blocks, shape->window) : 0;
	uint32_t packet = le32toh(frame->header.packet_le);

	frame->header.exponents[1] = 0;
	if (!real || packet >= blocks)
		frame->header.exponents[0] = 0;
	for (uint32_t i = 0; i < full; i++)
		if (packet < lag || (packet - lag) * full + i >= length)
			frame->values_be[i] = 0;
}

static void
compare_request(struct rig_thread *thread, const struct switch_frame *frame, size_t bytes)
{
	struct replay *replay = thread->context;
	const struct switch_frame *recorded = next_frame(replay->recording, &replay->next_request,
							 thread->rank, thread->thread, true);
	size_t payload = offsetof(struct switch_frame, header);
	struct switch_frame stock;

	if (recorded == NULL) {
		CU_FAIL("the stock client sent fewer frames");
		return;
	}
	stock = *recorded;
	zero_unused_fields(replay, &stock);
	CU_ASSERT_EQUAL(bytes, replay->recording->frame_bytes);
	CU_ASSERT(!memcmp((char *)frame + payload, (char *)&stock + payload, bytes - payload));
}

static void
replay_slice(struct replay *replay)
{
	struct rig_thread *thread = &replay->thread;

	switchml_worker_start(thread->worker, replay->job->elements, replay->job->type);
	while (!switchml_worker_finished(thread->worker)) {
		const struct switch_frame *reply =
			next_frame(replay->recording, &replay->next_reply, thread->rank,
				   thread->thread, false);

		CU_ASSERT_PTR_NOT_NULL_FATAL(reply);
		switchml_worker_poll(thread->worker, 0);
		CU_ASSERT_FALSE(
			rig_thread_receive(thread, reply, replay->recording->frame_bytes, 0));
	}
}

static void
replay_rank(const struct capture *capture, const struct recording *recording, uint32_t rank)
{
	static uint32_t data[MAX_ELEMENTS];
	static struct job job;
	struct replay replays[MAX_THREADS];
	uint32_t threads = MIN(capture->shape.threads, MAX_THREADS);

	for (uint32_t t = 0; t < threads; t++) {
		replays[t] = (struct replay){
			.thread = {.rank = rank,
				   .thread = t,
				   .data = data,
				   .sent = compare_request,
				   .context = &replays[t]},
			.recording = recording,
			.job = &job,
		};
		rig_thread_open(&replays[t].thread, &capture->shape);
	}
	for (uint32_t number = 0; load_job(capture, number, &job); number++) {
		for (uint32_t i = 0; i < job.elements; i++)
			data[i] = capture_input(number, job.type, rank, i);
		for (uint32_t t = 0; t < threads; t++)
			replay_slice(&replays[t]);
		CU_ASSERT(!memcmp(data, job.expected, job.elements * sizeof(*data)));
	}
	for (uint32_t t = 0; t < threads; t++) {
		CU_ASSERT(replays[t].next_request > 0);
		CU_ASSERT_PTR_NULL(next_frame(recording, &replays[t].next_request, rank, t, true));
		free(replays[t].thread.worker);
	}
}

static void
test_requests_and_outputs_equal_the_stock_clients(void)
{
	static struct recording recording;

	for (size_t i = 0; i < CAPTURE_COUNT; i++) {
		load_recording(&captures[i], &recording);
		for (uint32_t rank = 0; rank < captures[i].shape.workers; rank++)
			replay_rank(&captures[i], &recording, rank);
	}
}

struct reply_check {
	struct recording recording;
	size_t cursors[SWITCHML_MAX_WORKERS][MAX_THREADS];
	size_t replies;
};

static void
compare_reply(void *context, uint32_t rank, const struct switch_frame *frame, size_t bytes)
{
	struct reply_check *check = context;
	uint32_t thread = ntohs(frame->udp.dest) - RIG_WORKER_PORT;
	const struct switch_frame *recorded =
		next_frame(&check->recording, &check->cursors[rank][thread], rank, thread, false);

	CU_ASSERT(recorded != NULL && !memcmp(frame, recorded, bytes));
	check->replies++;
}

static void
test_software_switch_gives_the_recorded_replies(void)
{
	static struct reply_check check;

	for (size_t i = 0; i < CAPTURE_COUNT; i++) {
		struct switch_model *model =
			rig_switch_open(&captures[i].shape, compare_reply, &check);

		memset(&check, 0, sizeof(check));
		load_recording(&captures[i], &check.recording);
		for (size_t f = 0; f < check.recording.count; f++)
			switch_model_receive(model, &check.recording.frames[f],
					     check.recording.frame_bytes);
		CU_ASSERT(check.replies > 0 && 2 * check.replies == check.recording.count);
		switch_model_destroy(model);
	}
}

RUN_TESTS(TEST(test_requests_and_outputs_equal_the_stock_clients),
	  TEST(test_software_switch_gives_the_recorded_replies))
