/* SPDX-License-Identifier: Apache-2.0 */
/* A client that knows only ipc/rings.h: it posts its part of the workload and checks results. */
#include "job.h"

#include "tests/unit/random.h"
#include "util/util.h"

#include <stdlib.h>

#define MAX_UNFINISHED IPC_RING_OPS

/* A rank's part in an op. */
struct task {
	struct buffers buffers;
	uint32_t op;
	uint32_t sequence; /* of a collective */
	uint32_t slot;	   /* of a send or receive */
	bool waits;	   /* for every earlier task, before it is posted */
	bool all_ready;	   /* so IPC_ALL_MARKS stands for the last mark */
	bool done;
};

static bool
is_transfer(const struct task *task)
{
	return call_is_transfer(&task->buffers.descriptor.call);
}

static struct ipc_descriptor *
add_task(struct rank *rank, uint32_t index, const struct op *op)
{
	struct task *task = &rank->tasks[rank->task_count++];

	task->op = index;
	task->buffers = (struct buffers){&rank->job->workload, op, &rank->arena, rank->number,
					 .descriptor = {.call = op->call, .tag = op->tag}};
	return &task->buffers.descriptor;
}

static void
add_tasks(struct rank *rank, uint32_t index)
{
	const struct workload *workload = &rank->job->workload;
	const struct op *op = &workload->ops[index];
	const uint16_t *host_of_rank = workload->layout->host_of_rank;
	bool differs = workload->whole_host
			       ? host_of_rank[rank->number] == host_of_rank[workload->culprit]
			       : rank->number == workload->culprit;
	struct ipc_descriptor *receive;

	if (op->call.collective != COLLECTIVE_SEND) {
		add_task(rank, index, differs && op->variant != NULL ? op->variant : op);
		return;
	}
	if (op->sender == rank->number) {
		add_task(rank, index, op);
	}
	if (op->call.root == (int32_t)rank->number) {
		receive = add_task(rank, index, op);
		receive->call = (struct call){op->capacity, (int32_t)op->sender, COLLECTIVE_RECV,
					      .dtype = op->call.dtype};
		receive->accepts_shorter = op->accepts_shorter;
		if (op->any_source && workload->any_source &&
		    rank->features & IPC_FEATURE_ANY_SOURCE) {
			receive->call.root = CALL_ANY_SOURCE;
		}
	}
}

static bool
may_swap(const struct task *a, const struct task *b)
{
	const struct ipc_descriptor *one = &a->buffers.descriptor, *other = &b->buffers.descriptor;

	if (!is_transfer(a) || !is_transfer(b)) {
		return is_transfer(a) || is_transfer(b);
	}
	return one->call.collective != other->call.collective || one->tag != other->tag ||
	       a->buffers.op->sender != b->buffers.op->sender ||
	       a->buffers.op->call.root != b->buffers.op->call.root;
}

static void
shuffle(struct task *tasks, uint32_t count, uint64_t *random)
{
	for (uint32_t swaps = 0; count > 1 && swaps < 2 * count; swaps++) {
		struct task *first = &tasks[random_below(random, count - 1)];
		struct task kept = *first;

		if (may_swap(first, first + 1)) {
			first[0] = first[1];
			first[1] = kept;
		}
	}
}

void
rank_begin_work(struct rank *rank)
{
	const struct workload *workload = &rank->job->workload;
	uint64_t *random = &rank->job->cluster->random;
	uint32_t wait_percent = RANDOM_PICK(random, 0, 50, 100);
	uint32_t batch = 0;

	rank->tasks = calloc(2 * (size_t)workload->count + 1, sizeof(*rank->tasks));
	for (uint32_t op = 0; op < workload->count; op++) {
		add_tasks(rank, op);
		if (workload->ops[op].ends_batch && batch < rank->task_count) {
			shuffle(&rank->tasks[batch], rank->task_count - batch, random);
			rank->tasks[batch].waits =
				workload->in_step || random_chance(random, wait_percent);
			batch = rank->task_count;
		}
	}
	rank_wake(rank);
}

void
rank_withdraw_memory(struct rank *rank)
{
	rank->rings = NULL;
	for (uint32_t i = rank->oldest; i < rank->posted; i++) {
		if (!rank->tasks[i].done) {
			buffers_release(&rank->tasks[i].buffers);
		}
	}
	if (!arena_close(&rank->arena)) {
		cluster_broken(rank->job->cluster,
			       "rank %u's heap was written outside an operation's output",
			       rank->number);
	}
}

static void
ring_doorbell(struct rank *rank)
{
	struct daemon *daemon = rank->process->daemon;

	for (uint32_t lane = 0; lane < rank->lanes; lane++) {
		if (IPC_LANE(rank->rings, lane)->asleep) {
			for (uint32_t core = 0; core < daemon->lcores.count; core++) {
				worker_ring(&daemon->cores[core].worker);
				core_wake(&daemon->cores[core]);
			}
			return;
		}
	}
}

static struct ipc_op *
shared_op(const struct rank *rank, const struct task *task)
{
	return is_transfer(task) ? &rank->rings->transfers[task->slot].op
				 : &rank->rings->ops[task->sequence % IPC_RING_OPS];
}

static void
fill(struct rank *rank, struct task *task, uint32_t end_mark)
{
	struct buffers *buffers = &task->buffers;

	buffers_fill(buffers, end_mark);
	shared_op(rank, task)->ready = task->all_ready && buffers->filled == buffers->marks
					       ? IPC_ALL_MARKS
					       : buffers->filled;
	ring_doorbell(rank);
}

static void
post(struct rank *rank, struct task *task)
{
	struct job *job = rank->job;
	struct cluster *cluster = job->cluster;
	struct ipc_descriptor *descriptor = &task->buffers.descriptor;
	struct ipc_rings *rings = rank->rings;

	buffers_place(&task->buffers, &cluster->random);
	rank->process->client.heap.limit = rank->arena.used;
	descriptor->posted_ns = cluster->last_work_ns = cluster_now_ns(cluster);
	if (is_transfer(task)) {
		uint32_t index = ipc_transfer_lane(
			task->buffers.op->sender, (uint32_t)task->buffers.op->call.root,
			descriptor->tag, rank->lanes, rank->features, rank->first_lane);
		struct ipc_lane *lane = IPC_LANE(rings, index);

		while (rank->slot_used[task->slot]) {
			task->slot++;
		}
		rank->slot_used[task->slot] = true;
		rings->transfers[task->slot].finished = 0;
		lane->transfer_queue[lane->transfers_queued++ % IPC_TRANSFERS] =
			(uint16_t)task->slot;
	} else {
		task->sequence = rings->ops_posted++;
	}
	shared_op(rank, task)->descriptor = *descriptor;
	task->all_ready = random_chance(&cluster->random, 50) || task->buffers.marks == 0;
	fill(rank, task,
	     random_chance(&cluster->random, 70) || job->workload.plain ? task->buffers.window : 0);
	cluster_trace(cluster, "rank %u posts op %u", rank->number, task->op);
	job->newest_op = job->newest_op == NO_OP ? task->op : MAX(job->newest_op, task->op);
}

static uint32_t
finished_marks(const struct rank *rank, const struct task *task)
{
	uint32_t marks = IPC_ALL_MARKS;

	if (is_transfer(task)) {
		return rank->rings->transfers[task->slot].finished;
	}
	for (uint32_t lane = 0; lane < rank->lanes; lane++) {
		uint64_t position = IPC_LANE(rank->rings, lane)->position;

		if (!ipc_position_reached(position, ipc_position(task->sequence + 1, 0))) {
			marks = MIN(marks,
				    position >> 32 == task->sequence ? (uint32_t)position : 0);
		}
	}
	return marks;
}

/* Whether the reported source sent a message of the op's run that no other receive has had. */
static bool
claim_source(struct workload *workload, uint32_t index, uint32_t source)
{
	struct op *op = &workload->ops[index - workload->ops[index].place];

	do {
		if (!op->claimed && op->sender == source) {
			op->claimed = true;
			return true;
		}
	} while (++op < workload->ops + workload->count && op->place > 0);
	return false;
}

static void
finish(struct rank *rank, struct task *task)
{
	const struct workload *workload = &rank->job->workload;
	const struct cluster *cluster = rank->job->cluster;
	struct buffers *buffers = &task->buffers;

	buffers_fill(buffers, buffers->marks); /* any that are left must be empty */
	buffers_drain(buffers, buffers->marks);
	if (task->op == workload->troubled && workload->misconduct != MISCONDUCT_LATE) {
		cluster_broken(cluster, "rank %u succeeded in op %u, which had to fail",
			       rank->number, task->op);
	}
	if (buffers->wrong[0] != '\0') {
		cluster_broken(cluster, "rank %u, op %u: %s", rank->number, task->op,
			       buffers->wrong);
	}
	if (buffers->descriptor.call.collective == COLLECTIVE_RECV &&
	    rank->rings->transfers[task->slot].message_bytes != buffers->op->row_bytes) {
		cluster_broken(cluster, "rank %u, op %u: wrong length of message", rank->number,
			       task->op);
	}
	if (call_has_any_source(&buffers->descriptor.call) &&
	    !claim_source(&rank->job->workload, task->op,
			  rank->rings->transfers[task->slot].source)) {
		cluster_broken(cluster, "rank %u, op %u: wrong source", rank->number, task->op);
	}
	if (is_transfer(task)) {
		rank->slot_used[task->slot] = false;
	}
	buffers_release(buffers);
	task->done = true;
	rank->job->results++;
	cluster_trace(cluster, "rank %u finishes op %u", rank->number, task->op);
}

/* Returns whether the task can do more without the lanes' help. */
static bool
advance(struct rank *rank, struct task *task)
{
	struct buffers *buffers = &task->buffers;
	uint32_t finished = finished_marks(rank, task);
	uint32_t fillable;

	if (finished == IPC_ALL_MARKS) {
		finish(rank, task);
		return false;
	}
	buffers_drain(buffers, MIN(finished, buffers->filled));
	fillable = MIN(buffers->drained + buffers->window, buffers->marks);
	if (buffers->filled == fillable) {
		return false;
	}
	fill(rank, task,
	     random_between(&rank->job->cluster->random, buffers->filled + 1, fillable));
	return true;
}

static void
set_wake_conditions(struct rank *rank)
{
	bool collective_seen = false;

	rank->rings->wake_on_transfer = 0;
	for (uint32_t i = rank->oldest; i < rank->posted; i++) {
		const struct task *task = &rank->tasks[i];

		if (!task->done && is_transfer(task)) {
			rank->rings->wake_on_transfer = 1;
		} else if (!task->done && !collective_seen) {
			collective_seen = true;
			rank->rings->wake_position =
				task->buffers.filled < task->buffers.marks
					? ipc_position(task->sequence, task->buffers.drained + 1)
					: ipc_position(task->sequence + 1, 0);
		}
	}
}

static void
on_alarm(void *subject, uint64_t unused)
{
	rank_wake(subject);
}

static void
leave(struct rank *rank, enum phase phase)
{
	cluster_trace(rank->job->cluster, "rank %u leaves", rank->number);
	rank_set_phase(rank, phase);
	if (rank->job->workload.lingers) {
		return;
	}
	if (rank->member == 0 && random_chance(&rank->job->cluster->random, 50)) {
		rank_exit(rank);
	} else {
		rank_ask(rank, (struct ipc_request){.type = IPC_LEAVE});
	}
}

/* Whether the culprit stops short of this task, for a while or for good. */
static bool
misbehaves(struct rank *rank, const struct task *task)
{
	const struct workload *workload = &rank->job->workload;
	struct cluster *cluster = rank->job->cluster;

	if (rank->number != workload->culprit || task->op != workload->troubled) {
		return false;
	}
	if (workload->misconduct == MISCONDUCT_LEAVES && rank->oldest == rank->posted) {
		leave(rank, PHASE_GONE);
	}
	if (workload->misconduct == MISCONDUCT_LATE && rank->resume_ns == 0) {
		rank->resume_ns = cluster_now_ns(cluster) + workload->lateness_ns;
		events_add(&cluster->events, workload->lateness_ns, on_alarm, rank, 0);
	}
	return workload->misconduct == MISCONDUCT_LEAVES ||
	       workload->misconduct == MISCONDUCT_STUCK ||
	       cluster_now_ns(cluster) < rank->resume_ns;
}

static void
post_some(struct rank *rank)
{
	for (uint32_t left = RANDOM_PICK(&rank->job->cluster->random, 1, 1, 4, 300); left > 0;
	     left--) {
		struct task *task = &rank->tasks[rank->posted];

		if (rank->posted == rank->task_count || misbehaves(rank, task) ||
		    rank->posted - rank->oldest >= (task->waits ? 1 : MAX_UNFINISHED)) {
			return;
		}
		rank->posted++;
		post(rank, task);
		rank_wake(rank);
	}
}

static void
run(void *subject, uint64_t unused)
{
	struct rank *rank = subject;

	rank->scheduled = false;
	if (rank->phase != PHASE_WORKING) {
		return;
	}
	for (uint32_t i = rank->oldest; i < rank->posted; i++) {
		if (!rank->tasks[i].done && advance(rank, &rank->tasks[i])) {
			rank_wake(rank);
		}
	}
	while (rank->oldest < rank->posted && rank->tasks[rank->oldest].done) {
		rank->oldest++;
	}
	set_wake_conditions(rank);
	if (rank->oldest == rank->task_count) {
		leave(rank, PHASE_FINISHED);
	} else {
		post_some(rank);
	}
}

void
rank_wake(struct rank *rank)
{
	struct cluster *cluster = rank->job->cluster;

	if (!rank->scheduled) {
		rank->scheduled = true;
		events_add(&cluster->events, cluster_pause_ns(cluster), run, rank, 0);
	}
}

void
rank_print(const struct rank *rank)
{
	char text[CALL_TEXT_BYTES];

	printf("  rank %u on %s is in phase %d", rank->number, rank->node->name, rank->phase);
	if (rank->phase == PHASE_WORKING && rank->oldest < rank->posted) {
		const struct task *task = &rank->tasks[rank->oldest];

		printf(", op %u, %s: of %u marks %u are ready, %u finished", task->op,
		       call_describe(&task->buffers.descriptor.call, text), task->buffers.marks,
		       task->buffers.filled, MIN(finished_marks(rank, task), task->buffers.marks));
	}
	printf(". %s\n", rank->error.text);
}
