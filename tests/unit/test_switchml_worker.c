/* SPDX-License-Identifier: Apache-2.0 */
/* Workers and the software switch on a simulated wire, in virtual time. */
#include "ipc/clock.h"
#include "switchml/switchml.h"
#include "tests/switchml/rig.h"
#include "tests/unit/harness.h"
#include "util/util.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_THREADS 3
#define MAX_ELEMENTS 6000
#define MAX_REPLIES 1024
#define STEP_NS (200 * NS_PER_US)
#define MAX_STEPS 100000

union element {
	uint32_t bits;
	float real;
};

static struct {
	struct switchml_shape shape;
	struct switch_model *model;
	struct rig_thread threads[SWITCHML_MAX_WORKERS][MAX_THREADS];
	union element inputs[SWITCHML_MAX_WORKERS][MAX_ELEMENTS];
	union element data[SWITCHML_MAX_WORKERS][MAX_ELEMENTS];
	struct switch_frame replies[MAX_REPLIES]; /* on their way */
	size_t reply_count;
	size_t reply_bytes;
	double loss;
	bool staged; /* workers see no more input than they say they need */
	uint64_t now_ns;
} sim;

static struct rig_thread *
thread_after(const struct rig_thread *thread)
{
	if (thread->thread + 1 < sim.shape.threads)
		return &sim.threads[thread->rank][thread->thread + 1];
	return thread->rank + 1 < sim.shape.workers ? &sim.threads[thread->rank + 1][0] : NULL;
}

static void
carry_request(struct rig_thread *thread, const struct switch_frame *frame, size_t bytes)
{
	if (drand48() >= sim.loss)
		switch_model_receive(sim.model, frame, bytes);
}

static void
carry_reply(void *context, uint32_t rank, const struct switch_frame *frame, size_t bytes)
{
	sim.reply_bytes = bytes;
	if (drand48() >= sim.loss && sim.reply_count < MAX_REPLIES)
		sim.replies[sim.reply_count++] = *frame;
}

static void
open_sim(uint32_t workers, uint32_t threads, uint32_t window, uint32_t packet_elements)
{
	memset(&sim, 0, sizeof(sim));
	srand48(1);
	sim.shape = (struct switchml_shape){workers, threads, window, packet_elements};
	sim.model = rig_switch_open(&sim.shape, carry_reply, NULL);
	for (uint32_t rank = 0; rank < workers; rank++) {
		for (uint32_t t = 0; t < threads; t++) {
			sim.threads[rank][t] = (struct rig_thread){.rank = rank,
								   .thread = t,
								   .data = &sim.data[rank][0].bits,
								   .sent = carry_request};
			rig_thread_open(&sim.threads[rank][t], &sim.shape);
		}
	}
}

static void
close_sim(void)
{
	for (struct rig_thread *thread = sim.threads[0]; thread != NULL;
	     thread = thread_after(thread)) {
		free(thread->worker);
	}
	switch_model_destroy(sim.model);
}

static int
deliver(const struct switch_frame *reply)
{
	uint32_t rank = ntohl(reply->ip.daddr) - rig_address(0).ip;

	return rig_thread_receive(&sim.threads[rank][ntohs(reply->udp.dest) - RIG_WORKER_PORT],
				  reply, sim.reply_bytes, sim.now_ns);
}

static void
poll_all(void)
{
	for (struct rig_thread *thread = sim.threads[0]; thread != NULL;
	     thread = thread_after(thread)) {
		thread->readable = UINT64_MAX;
		if (sim.staged)
			thread->readable = switchml_worker_undelivered(thread->worker) +
					   switchml_lookahead_bytes(&sim.shape) / sizeof(float);
		thread->out_of_packets = drand48() < sim.loss;
		switchml_worker_poll(thread->worker, sim.now_ns);
	}
}

static void
run_to_end(void)
{
	bool finished = false;

	for (int step = 0; !finished; step++) {
		CU_ASSERT_FATAL(step < MAX_STEPS);
		poll_all();
		sim.now_ns += STEP_NS;
		for (size_t i = 0; i < sim.reply_count; i++)
			CU_ASSERT_FALSE_FATAL(deliver(&sim.replies[i]));
		sim.reply_count = 0;
		finished = true;
		for (struct rig_thread *thread = sim.threads[0]; thread != NULL;
		     thread = thread_after(thread)) {
			finished &= switchml_worker_finished(thread->worker);
		}
	}
}

static void
start_job(uint32_t elements, enum switchml_type type)
{
	memcpy(sim.data, sim.inputs, sim.shape.workers * sizeof(sim.data[0]));
	for (struct rig_thread *thread = sim.threads[0]; thread != NULL;
	     thread = thread_after(thread)) {
		switchml_worker_start(thread->worker, elements, type);
	}
}

static void
run_job(uint32_t elements, enum switchml_type type)
{
	start_job(elements, type);
	run_to_end();
	for (uint32_t rank = 1; rank < sim.shape.workers; rank++)
		CU_ASSERT(!memcmp(sim.data[rank], sim.data[0], elements * sizeof(float)));
}

/* The bound in docs/switchml.md, with the job's largest magnitude standing in for the block's. */
static bool
sums_are_right(uint32_t elements, enum switchml_type type, double largest)
{
	double n = sim.shape.workers;
	double bound = (n * n * 0x1p-31 + n * 0x1p-22) * fmax(largest, 0x1p-97);

	for (uint32_t i = 0; i < elements; i++) {
		uint32_t wrapped = 0;
		double exact = 0;

		for (uint32_t rank = 0; rank < sim.shape.workers; rank++) {
			wrapped += sim.inputs[rank][i].bits;
			exact += sim.inputs[rank][i].real;
		}
		if (type == SWITCHML_INT32 ? sim.data[0][i].bits != wrapped
					   : !(fabs(sim.data[0][i].real - exact) <= bound))
			return false;
	}
	return true;
}

static void
run_mixed_jobs(int jobs)
{
	for (int job = 0; job < jobs; job++) {
		uint32_t elements = (uint32_t)pow(MAX_ELEMENTS, drand48()) - (job % 7 == 0);
		enum switchml_type type = drand48() < 0.3 ? SWITCHML_INT32 : SWITCHML_FLOAT32;
		double largest = ldexp(1 + drand48(), (int)(lrand48() % 240) - 120);

		for (uint32_t rank = 0; rank < sim.shape.workers; rank++)
			for (uint32_t i = 0; i < elements; i++)
				sim.inputs[rank][i].real = (float)((2 * drand48() - 1) * largest);
		sim.staged = job % 3 == 0;
		run_job(elements, type);
		CU_ASSERT(sums_are_right(elements, type, largest));
	}
}

static void
test_300_mixed_jobs_stay_within_the_bound_with_and_without_loss(void)
{
	static const struct switchml_shape shapes[] = {
		{1, 1, 4, 64}, {2, 1, 1, 256}, {3, 3, 5, 64}, {4, 2, 16, 256}, {32, 1, 8, 64},
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(shapes); i++) {
		const struct switchml_shape *shape = &shapes[i / 2];

		open_sim(shape->workers, shape->threads, shape->window, shape->packet_elements);
		sim.loss = i % 2 ? 0.05 : 0;
		run_mixed_jobs(300);
		CU_ASSERT_EQUAL(sim.threads[0][0].stats.retransmits > 0, i % 2);
		close_sim();
	}
}

static void
test_zero_blocks_give_zero_and_unrepresentable_ones_nan(void)
{
	const float unfit[] = {NAN, INFINITY, -INFINITY, FLT_MAX, -0x1p126F};

	for (uint32_t workers = 1; workers <= 3; workers++) {
		open_sim(workers, 1, 2, 64);
		for (size_t i = 0; i < ARRAY_SIZE(unfit); i++) {
			sim.inputs[workers - 1][70].real = unfit[i];
			sim.inputs[0][128].real = 0x1p-110F;
			run_job(129, SWITCHML_FLOAT32);
			for (uint32_t at = 0; at < 64; at++)
				CU_ASSERT(sim.data[0][at].bits == 0 &&
					  isnan(sim.data[0][64 + at].real));
			CU_ASSERT(fabsf(sim.data[0][128].real - 0x1p-110F) <= 0x1p-125F);
		}
		CU_ASSERT_EQUAL(sim.threads[0][0].stats.nan_blocks, ARRAY_SIZE(unfit));
		close_sim();
	}
}

static void
test_largest_values_never_overflow_the_sum(void)
{
	for (uint32_t workers = 1; workers <= SWITCHML_MAX_WORKERS; workers++) {
		open_sim(workers, 1, 1, 64);
		for (uint32_t rank = 0; rank < workers; rank++)
			for (uint32_t i = 0; i < 20; i++)
				sim.inputs[rank][i].real = nextafterf(i % 2 ? 1 : -1, 0);
		run_job(20, SWITCHML_FLOAT32);
		CU_ASSERT(sums_are_right(20, SWITCHML_FLOAT32, 1));
		close_sim();
	}
}

static void
test_ties_round_to_even_but_away_from_zero_in_a_slices_tail(void)
{
	open_sim(1, 1, 1, 64);
	sim.inputs[0][0].real = 0x1p30F; /* makes the scale 1 */
	sim.inputs[0][14].real = sim.inputs[0][16].real = 2.5F;
	sim.inputs[0][15].real = sim.inputs[0][17].real = -2.5F;
	run_job(18, SWITCHML_FLOAT32);
	CU_ASSERT(sim.data[0][14].real == 2 && sim.data[0][15].real == -2);
	CU_ASSERT(sim.data[0][16].real == 3 && sim.data[0][17].real == -3);
	close_sim();
}

/* Leaves the first result of a float job in sim.replies[0], undelivered. */
static struct switch_frame
first_result(void)
{
	open_sim(1, 1, 4, 64);
	sim.inputs[0][0].real = 1;
	start_job(1000, SWITCHML_FLOAT32);
	poll_all();
	return sim.replies[0];
}

static void
test_repeated_cut_and_foreign_results_are_ignored(void)
{
	struct switch_frame reply = first_result();
	struct rig_thread *thread = &sim.threads[0][0];

	CU_ASSERT_FALSE(rig_thread_receive(thread, &reply, sim.reply_bytes - 1, 0));
	CU_ASSERT_FALSE(deliver(&reply));
	CU_ASSERT_FALSE(deliver(&reply));
	reply.header.pool_be = htons(SWITCHML_POOL_SLOT_MASK);
	CU_ASSERT_FALSE(deliver(&reply));
	CU_ASSERT_EQUAL(thread->stats.rx_ignored, 3);
	run_to_end();
	CU_ASSERT(sums_are_right(1000, SWITCHML_FLOAT32, 1));
	close_sim();
}

static void
test_contradicting_results_fail(void)
{
	struct switch_frame replies[3];

	replies[0] = replies[1] = replies[2] = first_result();
	replies[0].header.job++;
	replies[1].header.packet_le = htole32(1);
	replies[2].header.exponents[0]--;
	for (size_t i = 0; i < ARRAY_SIZE(replies); i++)
		CU_ASSERT_EQUAL(deliver(&replies[i]), -EPROTO);
	close_sim();
}

/* Sends a rank's probe, as made for a shape, and returns how many replies are then on their way. */
static size_t
send_probe(uint32_t rank, struct switchml_shape shape)
{
	struct rig_thread *thread = &sim.threads[rank][0];
	struct packet packet = {.data = (uint8_t *)&thread->frame.header};

	switchml_probe_write(&shape, 0, &packet);
	carry_request(thread, &thread->frame, offsetof(struct switch_frame, header) + packet.bytes);
	return sim.reply_count;
}

static enum switchml_probe
judge_reply(size_t index)
{
	const struct packet packet = {.data = (uint8_t *)&sim.replies[index].header,
				      .bytes = switchml_payload_bytes(sim.shape.packet_elements)};

	return switchml_probe_check(&sim.shape, 0, &packet);
}

static void
test_probe_needs_all_workers_once_and_is_then_answered_to_each_alone(void)
{
	open_sim(2, 1, 4, 64);
	CU_ASSERT_EQUAL(send_probe(0, sim.shape), 0);
	CU_ASSERT_EQUAL(send_probe(1, sim.shape), 2);
	run_mixed_jobs(10);
	CU_ASSERT_EQUAL(judge_reply(0), SWITCHML_PROBE_UNANSWERED);
	CU_ASSERT_EQUAL(send_probe(0, sim.shape), 1);
	CU_ASSERT_EQUAL(judge_reply(0), SWITCHML_PROBE_RIGHT);
	close_sim();
}

static void
test_probe_notices_a_worker_with_other_settings(void)
{
	open_sim(2, 1, 4, 64);
	send_probe(0, sim.shape);
	CU_ASSERT_EQUAL(send_probe(1, (struct switchml_shape){2, 2, 4, 64}), 2);
	CU_ASSERT_EQUAL(judge_reply(0), SWITCHML_PROBE_WRONG);
	close_sim();
}

static void
test_resends_back_off_while_the_switch_is_silent(void)
{
	struct switchml_worker *worker;
	uint64_t resent;

	open_sim(2, 1, 4, 64);
	worker = sim.threads[0][0].worker;
	CU_ASSERT_EQUAL(switchml_worker_waiting_since(worker), NEVER);
	switchml_worker_start(worker, 1000, SWITCHML_INT32);
	for (uint64_t now = 7; now < 10 * NS_PER_S; now = switchml_worker_deadline(worker))
		switchml_worker_poll(worker, now);
	resent = sim.threads[0][0].stats.retransmits;
	CU_ASSERT(resent >= 80 && resent <= 120); /* four packets, twice a second in the end */
	CU_ASSERT_EQUAL(switchml_worker_waiting_since(worker), 7);
	close_sim();
}

static void
test_short_silences_do_not_flood_a_slow_switch(void)
{
	open_sim(1, 1, 64, 64);
	start_job(64 * 64, SWITCHML_INT32);
	poll_all();
	for (size_t i = 0; i < 64; i++) {
		sim.now_ns += i % 16 == 0 ? 5 * NS_PER_MS : 0;
		poll_all();
		CU_ASSERT_FALSE(deliver(&sim.replies[i]));
	}
	CU_ASSERT(switchml_worker_finished(sim.threads[0][0].worker));
	CU_ASSERT(sim.threads[0][0].stats.retransmits <= 32);
	close_sim();
}

static void
test_groups_that_a_switch_cannot_serve_are_refused(void)
{
	static const struct {
		uint32_t hosts, stock_workers, packet_elements;
		int code;
	} groups[] = {{32, 0, 64, 0},
		      {16, 0, 256, 0},
		      {33, 0, 64, -ECONNREFUSED},
		      {17, 0, 256, -ECONNREFUSED},
		      {2, 15, 256, -ECONNREFUSED}};

	for (size_t i = 0; i < ARRAY_SIZE(groups); i++) {
		struct switchml_plan plan = {true, true,
					     .settings = {1, 4, groups[i].packet_elements, 4000,
							  groups[i].stock_workers}};
		struct plan message = {0};
		struct error error;

		CU_ASSERT_EQUAL(switchml_plan_decide(&plan, groups[i].hosts, &message, &error),
				groups[i].code);
	}
}

RUN_TESTS(TEST(test_300_mixed_jobs_stay_within_the_bound_with_and_without_loss),
	  TEST(test_zero_blocks_give_zero_and_unrepresentable_ones_nan),
	  TEST(test_largest_values_never_overflow_the_sum),
	  TEST(test_ties_round_to_even_but_away_from_zero_in_a_slices_tail),
	  TEST(test_repeated_cut_and_foreign_results_are_ignored),
	  TEST(test_contradicting_results_fail),
	  TEST(test_probe_needs_all_workers_once_and_is_then_answered_to_each_alone),
	  TEST(test_probe_notices_a_worker_with_other_settings),
	  TEST(test_resends_back_off_while_the_switch_is_silent),
	  TEST(test_short_silences_do_not_flood_a_slow_switch),
	  TEST(test_groups_that_a_switch_cannot_serve_are_refused))
