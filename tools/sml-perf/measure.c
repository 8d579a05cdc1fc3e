/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Calls run in batches: fill the inputs, meet at a barrier, make the calls back to back, meet
 * again, check the outputs. So no rank's filling or checking falls into another's timed part. Each
 * call of a batch has a slot of its own in the buffers, and a large call is a batch by itself.
 */
#include "measure.h"

#include "cuda.h"
#include "fatal.h"
#include "layout.h"

#include <stdlib.h>
#include <time.h>

#define BATCH_BYTES ((size_t)1 << 20)
#define SLOT_ALIGNMENT 64

struct trial {
	struct session *session;
	const struct row *row;
	struct layout layout;
	const struct buffer *out;
	size_t in_offset; /* bytes, within a slot */
	size_t out_offset;
	size_t slot_bytes;
	sml_request **requests;
	uint64_t wrong;
};

static double
now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static size_t
slot_bytes_for(size_t bytes)
{
	size_t lines = bytes > 0 ? (bytes - 1) / SLOT_ALIGNMENT + 1 : 1;

	return lines * SLOT_ALIGNMENT;
}

void
session_open(struct session *session, const struct options *options)
{
	struct sml_group_opts opts = SML_GROUP_OPTS_INIT;
	size_t bytes = slot_bytes_for(options->max_bytes) * options->calls_in_flight;

	*session = (struct session){.options = options};
	if (options->memory == MEMORY_CUDA) {
		cuda_start();
		session->stream = cuda_create_stream();
		session->receive_stream = cuda_create_stream();
	}
	must(sml_connect(NULL, &session->client));
	opts.timeout_ms = options->timeout_ms;
	if (options->wire_given)
		opts.wire = options->wire;
	must(sml_group_join(session->client, &opts, &session->group));
	session->rank = sml_group_rank(session->group);
	session->size = sml_group_size(session->group);
	if (options->root >= session->size)
		fatal(EXIT_USAGE, "--root %d is not among the %d ranks", options->root,
		      session->size);
	if (options->distribution != DISTRIBUTION_WHOLE)
		order_discover(&session->order, session->group);

	if (bytes < BATCH_BYTES)
		bytes = BATCH_BYTES;
	buffer_allocate(&session->in, session->client, options->memory, bytes);
	if (options->placement != IN_PLACE)
		buffer_allocate(&session->out, session->client, options->memory, bytes);
}

void
session_close(struct session *session)
{
	must(sml_group_leave(session->group));
	order_free(&session->order);
	buffer_free(&session->in);
	buffer_free(&session->out);
	sml_disconnect(session->client);
}

/* Returns how many requests it stored. */
static size_t
post(const struct trial *trial, size_t slot, sml_request **requests)
{
	const struct session *session = trial->session;
	const struct options *options = session->options;
	struct sml_call call = {
		.struct_size = sizeof(call),
		.collective = options->collective->id,
		.dtype = trial->row->type->id,
		.op = trial->row->operation->id,
		.root = options->root,
		.in = session->in.data + slot * trial->slot_bytes + trial->in_offset,
		.out = trial->out->data + slot * trial->slot_bytes + trial->out_offset,
		.count = trial->row->count,
		.in_counts = trial->layout.sent_counts,
		.out_counts = trial->layout.piece_counts,
		.device = options->memory == MEMORY_CUDA ? SML_DEVICE_CUDA : SML_DEVICE_CPU,
		.stream = session->stream,
	};

	if (call.collective != SML_SEND) {
		must(sml_post(session->group, &call, &requests[0]));
		return 1;
	}
	call.root = (session->rank + 1) % session->size;
	must(sml_post(session->group, &call, &requests[0]));
	call.collective = SML_RECV;
	call.root = trial->layout.piece_sources[0];
	call.stream = session->receive_stream;
	must(sml_post(session->group, &call, &requests[1]));
	return 2;
}

static void
run_iteration(const struct trial *trial, size_t first_slot)
{
	const struct session *session = trial->session;
	size_t posted = 0;

	for (size_t i = 0; i < session->options->calls_in_flight; i++)
		posted += post(trial, first_slot + i, trial->requests + posted);
	for (size_t i = 0; i < posted; i++)
		must(sml_wait(trial->requests[i], -1));
	if (session->stream != NULL) {
		cuda_synchronize(session->stream);
		cuda_synchronize(session->receive_stream);
	}
}

static void
fill_inputs(const struct trial *trial, size_t slots)
{
	const struct session *session = trial->session;

	for (size_t slot = 0; slot < slots; slot++)
		pattern_fill(trial->row->pattern, session->calls + slot,
			     session->in.view + slot * trial->slot_bytes + trial->in_offset,
			     trial->layout.in_count);
	buffer_upload(&session->in, slots * trial->slot_bytes);
}

static void
check_outputs(struct trial *trial, size_t slots)
{
	const struct layout *layout = &trial->layout;

	buffer_download(trial->out, slots * trial->slot_bytes);
	for (size_t slot = 0; slot < slots; slot++) {
		const char *output =
			trial->out->view + slot * trial->slot_bytes + trial->out_offset;

		for (int piece = 0; piece < layout->pieces; piece++) {
			trial->wrong += pattern_count_wrong(
				trial->row->pattern, trial->session->calls + slot,
				layout->piece_sources[piece], layout->piece_origins[piece], output,
				layout->piece_counts[piece]);
			output += layout->piece_counts[piece] * trial->row->type->bytes;
		}
	}
}

static void
run_batch(struct trial *trial, size_t iterations, double *times_us)
{
	struct session *session = trial->session;
	size_t in_flight = session->options->calls_in_flight;
	size_t slots = iterations * in_flight;

	if (session->options->check)
		fill_inputs(trial, slots);
	must(sml_barrier(session->group, NULL));

	double start = now_us();

	for (size_t i = 0; i < iterations; i++) {
		run_iteration(trial, i * in_flight);

		double end = now_us();

		times_us[i] = (end - start) / (double)in_flight;
		start = end;
	}
	if (session->options->check) {
		must(sml_barrier(session->group, NULL));
		check_outputs(trial, slots);
	}
	session->calls += slots;
}

static void
run_batches(struct trial *trial, size_t iterations, double *times_us)
{
	const struct options *options = trial->session->options;
	size_t per_batch = BATCH_BYTES / (trial->slot_bytes * options->calls_in_flight);

	if (per_batch == 0)
		per_batch = 1;
	if (!options->check)
		fill_inputs(trial, per_batch * options->calls_in_flight);
	for (size_t done = 0; done < iterations; done += per_batch)
		run_batch(trial, iterations - done < per_batch ? iterations - done : per_batch,
			  times_us + done);
}

static int
compare_times(const void *left, const void *right)
{
	double difference = *(const double *)left - *(const double *)right;

	return (difference > 0) - (difference < 0);
}

static double
percentile(const double *sorted, size_t count, size_t percent)
{
	return sorted[(count * percent + 99) / 100 - 1];
}

static struct measurement
summarize(const struct trial *trial, double *times_us)
{
	static const enum sml_op averages[] = {
		[AVERAGE_MEAN] = SML_AVG, [AVERAGE_MIN] = SML_MIN, [AVERAGE_MAX] = SML_MAX};
	sml_group *group = trial->session->group;
	enum average average = trial->session->options->average;
	size_t count = trial->session->options->iterations;
	uint64_t wrong = trial->wrong;
	double total = 0;

	if (average == AVERAGE_RANK_0)
		must(sml_broadcast(group, times_us, times_us, count, SML_F64, 0, NULL));
	else
		must(sml_allreduce(group, times_us, times_us, count, SML_F64, averages[average],
				   NULL));
	must(sml_allreduce(group, &wrong, &wrong, 1, SML_I64, SML_SUM, NULL));
	qsort(times_us, count, sizeof(*times_us), compare_times);
	for (size_t i = 0; i < count; i++)
		total += times_us[i];
	return (struct measurement){
		.median_us = (times_us[(count - 1) / 2] + times_us[count / 2]) / 2,
		.mean_us = total / (double)count,
		.min_us = times_us[0],
		.p90_us = percentile(times_us, count, 90),
		.p99_us = percentile(times_us, count, 99),
		.max_us = times_us[count - 1],
		/*
		 * The total was summed by sml, which is under test, so it may not lower this rank's
		 * own count.
		 */
		.wrong = wrong > trial->wrong ? wrong : trial->wrong,
	};
}

struct measurement
measure(struct session *session, const struct row *row, enum placement placement)
{
	const struct options *options = session->options;
	size_t iterations = options->warmup_iterations + options->iterations;
	double *times_us = must_allocate(iterations, sizeof(*times_us));
	struct trial trial = {
		.session = session,
		.row = row,
		.out = placement == IN_PLACE ? &session->in : &session->out,
		.slot_bytes = slot_bytes_for(row->bytes),
		.requests = must_allocate(2 * options->calls_in_flight, sizeof(sml_request *)),
	};

	layout_init(&trial.layout, options->collective, row->count, session->rank, session->size,
		    options->root);
	if (placement == IN_PLACE) {
		trial.in_offset = trial.layout.in_first * row->type->bytes;
		trial.out_offset = trial.layout.out_first * row->type->bytes;
	}
	run_batches(&trial, iterations, times_us);

	struct measurement measurement = summarize(&trial, times_us + options->warmup_iterations);

	layout_free(&trial.layout);
	free(trial.requests);
	free(times_us);
	return measurement;
}
