/* SPDX-License-Identifier: Apache-2.0 */
/* A client that knows only ipc/rings.h: it posts its share of the workload and checks each result.
 */
#include "sim.h"

#include "core/util.h"
#include "tests/unit/random.h"

#include <stdlib.h>
#include <sys/mman.h>

#define MAX_UNFINISHED IPC_RING_OPS

/* A rank's part in an op. */
struct job {
	struct buffers buffers;
	uint32_t op;
	uint32_t sequence; /* of a collective */
	uint32_t slot;	   /* of a send or receive */
	bool waits;	   /* for every earlier job, before it is posted */
	bool all_ready;	   /* so IPC_ALL_MARKS stands for the last mark */
	bool done;
};

static bool
is_transfer(const struct job *job)
{
	return call_is_transfer(&job->buffers.descriptor.call);
}

static struct ipc_descriptor *
add_job(struct rank *rank, uint32_t index, const struct op *op)
{
	struct job *job = &rank->jobs[rank->job_count++];

	job->op = index;
	job->buffers = (struct buffers){&rank->sim->workload, op, &rank->heap, rank->number,
					.descriptor = {.call = op->call, .tag = op->tag}};
	return &job->buffers.descriptor;
}

static void
add_jobs(struct rank *rank, uint32_t index)
{
	const struct sim *sim = rank->sim;
	const struct op *op = &sim->workload.ops[index];
	const uint16_t *host_of_rank = sim->scenario.host_of_rank;
	bool differs = sim->workload.whole_host
			       ? host_of_rank[rank->number] == host_of_rank[sim->scenario.rank]
			       : rank->number == sim->scenario.rank;
	struct ipc_descriptor *receive;

	if (op->call.collective != COLLECTIVE_SEND) {
		add_job(rank, index, differs && op->variant != NULL ? op->variant : op);
		return;
	}
	if (op->sender == rank->number) {
		add_job(rank, index, op);
	}
	if (op->call.root == (int32_t)rank->number) {
		receive = add_job(rank, index, op);
		receive->call = (struct call){op->capacity, (int32_t)op->sender, COLLECTIVE_RECV,
					      .dtype = op->call.dtype};
		receive->accepts_shorter = op->accepts_shorter;
	}
}

static bool
may_swap(const struct job *a, const struct job *b)
{
	const struct ipc_descriptor *one = &a->buffers.descriptor, *other = &b->buffers.descriptor;

	if (!is_transfer(a) || !is_transfer(b)) {
		return is_transfer(a) || is_transfer(b);
	}
	return one->call.collective != other->call.collective ||
	       one->call.root != other->call.root || one->tag != other->tag;
}

static void
shuffle(struct job *jobs, uint32_t count, uint64_t *random)
{
	for (uint32_t swaps = 0; count > 1 && swaps < 2 * count; swaps++) {
		struct job *first = &jobs[random_below(random, count - 1)];
		struct job kept = *first;

		if (may_swap(first, first + 1)) {
			first[0] = first[1];
			first[1] = kept;
		}
	}
}

void
rank_create(struct sim *sim, uint32_t number)
{
	struct rank *rank = &sim->ranks[number];
	uint32_t wait_percent = RANDOM_PICK(&sim->random, 0, 50, 100);
	uint32_t batch = 0;

	*rank = (struct rank){sim, &sim->nodes[sim->scenario.host_of_rank[number]],
			      .number = number};
	rank->rings = mmap(NULL, sizeof(*rank->rings), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	rank->rings->ops_posted = sim->scenario.first_op;
	for (uint32_t lane = 0; lane < sim->scenario.lanes; lane++) {
		rank->rings->lanes[lane].position = ipc_position(sim->scenario.first_op, 0);
	}
	heap_create(&rank->heap);
	rank->jobs = calloc(2 * (size_t)sim->workload.count, sizeof(*rank->jobs));
	for (uint32_t op = 0; op < sim->workload.count; op++) {
		add_jobs(rank, op);
		if (sim->workload.ops[op].ends_batch && batch < rank->job_count) {
			shuffle(&rank->jobs[batch], rank->job_count - batch, &sim->random);
			rank->jobs[batch].waits = random_chance(&sim->random, wait_percent);
			batch = rank->job_count;
		}
	}
}

void
rank_destroy(struct rank *rank)
{
	if (rank->gone) {
		return;
	}
	rank->gone = true;
	mprotect(rank->rings, sizeof(*rank->rings), PROT_NONE);
	for (uint32_t i = rank->oldest; i < rank->posted; i++) {
		if (!rank->jobs[i].done) {
			buffers_release(&rank->jobs[i].buffers);
		}
	}
	if (!heap_destroy(&rank->heap)) {
		sim_broken(rank->sim, "rank %u's heap was written outside an operation's output",
			   rank->number);
	}
}

static void
ring_doorbell(struct rank *rank)
{
	for (uint32_t lane = 0; lane < rank->sim->scenario.lanes; lane++) {
		if (rank->rings->lanes[lane].asleep) {
			worker_wake(&rank->node->workers[lane]);
		}
	}
}

static struct ipc_op *
shared_op(const struct rank *rank, const struct job *job)
{
	return is_transfer(job) ? &rank->rings->transfers[job->slot].op
				: &rank->rings->ops[job->sequence % IPC_RING_OPS];
}

static void
fill(struct rank *rank, struct job *job, uint32_t end_mark)
{
	struct buffers *buffers = &job->buffers;

	buffers_fill(buffers, end_mark);
	shared_op(rank, job)->ready = job->all_ready && buffers->filled == buffers->marks
					      ? IPC_ALL_MARKS
					      : buffers->filled;
	ring_doorbell(rank);
}

static void
post(struct rank *rank, struct job *job)
{
	struct sim *sim = rank->sim;
	struct ipc_descriptor *descriptor = &job->buffers.descriptor;
	struct ipc_rings *rings = rank->rings;

	buffers_place(&job->buffers, &sim->random);
	descriptor->posted_ns = sim->last_work_ns = sim->events.now_ns;
	if (is_transfer(job)) {
		struct ipc_lane *lane = &rings->lanes[ipc_transfer_lane(
			rank->number, (uint32_t)descriptor->call.root, sim->scenario.lanes)];

		while (rank->slot_used[job->slot]) {
			job->slot++;
		}
		rank->slot_used[job->slot] = true;
		rings->transfers[job->slot].finished = 0;
		lane->transfer_queue[lane->transfers_queued++ % IPC_TRANSFERS] =
			(uint16_t)job->slot;
	} else {
		job->sequence = rings->ops_posted++;
	}
	shared_op(rank, job)->descriptor = *descriptor;
	job->all_ready = random_chance(&sim->random, 50);
	fill(rank, job, random_chance(&sim->random, 70) ? job->buffers.window : 0);
	sim_trace(sim, "rank %u posts op %u", rank->number, job->op);
	control_note_posted(sim, job->op);
}

static uint32_t
finished_marks(const struct rank *rank, const struct job *job)
{
	uint32_t marks = IPC_ALL_MARKS;

	if (is_transfer(job)) {
		return rank->rings->transfers[job->slot].finished;
	}
	for (uint32_t lane = 0; lane < rank->sim->scenario.lanes; lane++) {
		uint64_t position = rank->rings->lanes[lane].position;

		if (!ipc_position_reached(position, ipc_position(job->sequence + 1, 0))) {
			marks = MIN(marks,
				    position >> 32 == job->sequence ? (uint32_t)position : 0);
		}
	}
	return marks;
}

static void
finish(struct rank *rank, struct job *job)
{
	struct sim *sim = rank->sim;
	struct buffers *buffers = &job->buffers;

	buffers_fill(buffers, buffers->marks); /* any that are left must be empty */
	buffers_drain(buffers, buffers->marks);
	if (job->op == sim->workload.troubled && sim->scenario.trouble != TROUBLE_LATE_RANK) {
		sim_broken(sim, "rank %u succeeded in op %u, which had to fail", rank->number,
			   job->op);
	}
	if (buffers->wrong[0] != '\0') {
		sim_broken(sim, "rank %u, op %u: %s", rank->number, job->op, buffers->wrong);
	}
	if (buffers->descriptor.call.collective == COLLECTIVE_RECV &&
	    rank->rings->transfers[job->slot].message_bytes != buffers->op->row_bytes) {
		sim_broken(sim, "rank %u, op %u: wrong length of message", rank->number, job->op);
	}
	if (is_transfer(job)) {
		rank->slot_used[job->slot] = false;
	}
	buffers_release(buffers);
	job->done = true;
	sim->totals->operations++;
	sim_trace(sim, "rank %u finishes op %u", rank->number, job->op);
}

/* Returns whether the job can do more without the lanes' help. */
static bool
advance(struct rank *rank, struct job *job)
{
	struct buffers *buffers = &job->buffers;
	uint32_t finished = finished_marks(rank, job);
	uint32_t fillable;

	if (finished == IPC_ALL_MARKS) {
		finish(rank, job);
		return false;
	}
	buffers_drain(buffers, MIN(finished, buffers->filled));
	fillable = MIN(buffers->drained + buffers->window, buffers->marks);
	if (buffers->filled == fillable) {
		return false;
	}
	fill(rank, job, random_between(&rank->sim->random, buffers->filled + 1, fillable));
	return true;
}

static void
set_wake_conditions(struct rank *rank)
{
	bool collective_seen = false;

	rank->rings->wake_on_transfer = 0;
	for (uint32_t i = rank->oldest; i < rank->posted; i++) {
		const struct job *job = &rank->jobs[i];

		if (!job->done && is_transfer(job)) {
			rank->rings->wake_on_transfer = 1;
		} else if (!job->done && !collective_seen) {
			collective_seen = true;
			rank->rings->wake_position =
				job->buffers.filled < job->buffers.marks
					? ipc_position(job->sequence, job->buffers.drained + 1)
					: ipc_position(job->sequence + 1, 0);
		}
	}
}

static void
on_alarm(void *subject, uint64_t unused)
{
	rank_wake(subject);
}

/* Whether the culprit stops short of this job, for a while or for good. */
static bool
misbehaves(struct rank *rank, const struct job *job)
{
	struct sim *sim = rank->sim;

	if (rank->number != sim->scenario.rank || job->op != sim->workload.troubled) {
		return false;
	}
	if (sim->scenario.trouble == TROUBLE_EARLY_LEAVE && rank->oldest == rank->posted) {
		control_leave(rank);
	}
	if (sim->scenario.trouble == TROUBLE_LATE_RANK && rank->resume_ns == 0) {
		uint64_t delay_ns = random_between(&sim->random, 1, 20000) * NS_PER_MS;

		rank->resume_ns = sim->events.now_ns + delay_ns;
		events_add(&sim->events, delay_ns, on_alarm, rank, 0);
	}
	return sim->scenario.trouble == TROUBLE_EARLY_LEAVE ||
	       sim->scenario.trouble == TROUBLE_STUCK_RANK || sim->events.now_ns < rank->resume_ns;
}

static void
post_some(struct rank *rank)
{
	for (uint32_t left = RANDOM_PICK(&rank->sim->random, 1, 1, 4, 300); left > 0; left--) {
		struct job *job = &rank->jobs[rank->posted];

		if (rank->posted == rank->job_count || misbehaves(rank, job) ||
		    rank->posted - rank->oldest >= (job->waits ? 1 : MAX_UNFINISHED)) {
			return;
		}
		rank->posted++;
		post(rank, job);
		rank_wake(rank);
	}
}

static void
run(void *subject, uint64_t unused)
{
	struct rank *rank = subject;

	rank->scheduled = false;
	if (rank->gone) {
		return;
	}
	for (uint32_t i = rank->oldest; i < rank->posted; i++) {
		if (!rank->jobs[i].done && advance(rank, &rank->jobs[i])) {
			rank_wake(rank);
		}
	}
	while (rank->oldest < rank->posted && rank->jobs[rank->oldest].done) {
		rank->oldest++;
	}
	set_wake_conditions(rank);
	if (rank->oldest == rank->job_count) {
		control_leave(rank);
	} else {
		post_some(rank);
	}
}

void
rank_wake(struct rank *rank)
{
	if (!rank->scheduled) {
		rank->scheduled = true;
		events_add(&rank->sim->events, sim_pause_ns(rank->sim), run, rank, 0);
	}
}

void
rank_print(const struct rank *rank, FILE *out)
{
	const struct job *job = &rank->jobs[rank->oldest];
	char text[CALL_TEXT_BYTES];

	if (!rank->gone && rank->oldest < rank->posted) {
		fprintf(out,
			"  rank %u on host %u is in op %u, %s: of %u marks %u are ready, %u "
			"finished\n",
			rank->number, rank->node->layout->self, job->op,
			call_describe(&job->buffers.descriptor.call, text), job->buffers.marks,
			job->buffers.filled, MIN(finished_marks(rank, job), job->buffers.marks));
	}
}
