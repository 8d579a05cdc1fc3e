/* SPDX-License-Identifier: Apache-2.0 */
/* A rank's connection to its daemon: requests, replies and shared memory. */
#include "job.h"

#include "util/alloc.h"
#include "util/util.h"

#include <stdlib.h>
#include <sys/mman.h>

#define REQUEST_TYPES 16 /* a request's id is its member and its type */

struct shared_rings {
	struct ipc_rings rings;
	struct process *process;
};

/* The linker sends the daemon's calls here. */
void __wrap_ipc_wake(struct ipc_rings *rings);

static struct process *
process_of(struct client *client)
{
	return CONTAINER_OF(client, struct process, client);
}

static bool
is_acting(enum phase phase)
{
	return phase != PHASE_UNSTARTED && phase < PHASE_FINISHED;
}

void
rank_set_phase(struct rank *rank, enum phase phase)
{
	rank->job->unsettled += is_acting(phase) - is_acting(rank->phase);
	rank->phase = phase;
	rank->settled_ns = cluster_now_ns(rank->job->cluster);
}

static void
fail(struct rank *rank, int code, const char *text)
{
	if (is_acting(rank->phase)) {
		cluster_trace(rank->job->cluster, "rank %u fails: %s", rank->number, text);
		error_set(&rank->error, code, "%s", text);
		rank_set_phase(rank, PHASE_FAILED);
	}
}

static void
abandon_members(struct process *process)
{
	for (uint32_t member = 0; member < process->member_count; member++) {
		if (is_acting(process->members[member]->phase)) {
			rank_set_phase(process->members[member], PHASE_GONE);
		}
	}
}

static struct rank *
find_member(const struct process *process, const struct ipc_rings *rings)
{
	for (uint32_t member = 0; member < process->member_count; member++) {
		if (process->members[member]->rings == rings) {
			return process->members[member];
		}
	}
	return NULL;
}

void
__wrap_ipc_wake(struct ipc_rings *rings)
{
	struct process *process = CONTAINER_OF(rings, struct shared_rings, rings)->process;
	struct rank *rank = find_member(process, rings);

	if (rank != NULL && rings->error == 0) {
		rank_wake(rank);
	} else if (rank != NULL && process->daemon->state != DAEMON_DEAD) {
		fail(rank, rings->error, rings->error_text);
		rank_withdraw_memory(rank);
	}
}

/* ---- The daemon's calls. A descriptor is an index into g_offered. ---- */

static struct ipc_rings *g_offered[1 << 16];
static uint32_t g_offered_count;

static void
take_reply(struct client *client, const struct ipc_reply *reply, const int *fds, size_t fd_count)
{
	struct process *process = process_of(client);
	struct rank *rank = process->members[reply->id / REQUEST_TYPES];
	uint32_t type = reply->id % REQUEST_TYPES;

	if (process->daemon->state == DAEMON_DEAD || !is_acting(rank->phase)) {
		return;
	}
	if (reply->error != 0) {
		fail(rank, reply->error, reply->error_text);
	} else if (type == IPC_JOIN) {
		rank->rings = g_offered[fds[0]];
		rank->lanes = reply->joined.lanes;
		rank->features = reply->joined.features;
		rank->first_lane = reply->joined.first_lane;
		rank_set_phase(rank, PHASE_WORKING);
		rank_begin_work(rank);
	} else if (type == IPC_SURVIVORS) {
		rank->join = reply->survivors;
		rank_set_phase(rank, PHASE_SHRUNK);
	}
}

static struct ipc_rings *
create_rings(struct client *client, int *fd)
{
	struct shared_rings *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
					   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint32_t first_op = process_of(client)->daemon->node->cluster->conditions.first_op;

	shared->process = process_of(client);
	shared->rings.ops_posted = first_op;
	for (uint32_t lane = 0; lane < IPC_MANY_LANES; lane++) {
		IPC_LANE(&shared->rings, lane)->position = ipc_position(first_op, 0);
	}
	*fd = (int)(g_offered_count++ % ARRAY_SIZE(g_offered));
	return g_offered[*fd] = &shared->rings;
}

/* The address is never used again, so that any later access is a crash. */
static void
free_rings(struct client *client, struct ipc_rings *rings, int fd)
{
	struct rank *rank = find_member(process_of(client), rings);

	if (rank != NULL) {
		if (process_of(client)->daemon->state != DAEMON_DEAD && is_acting(rank->phase)) {
			cluster_broken(rank->job->cluster, "rank %u lost its rings", rank->number);
		}
		rank_withdraw_memory(rank);
	}
	madvise(rings, sizeof(struct shared_rings), MADV_DONTNEED);
	mprotect(rings, sizeof(struct shared_rings), PROT_NONE);
}

static void
hang_up(struct client *client)
{
	abandon_members(process_of(client));
}

/* Ranks keep their process, to ask whether it is closed. */
static void
forget(struct client *client)
{
}

static const struct client_io process_io = {
	.reply = take_reply,
	.create_rings = create_rings,
	.free_rings = free_rings,
	.wake = __wrap_ipc_wake,
	.close = hang_up,
	.free = forget,
};

/* ---- The rank's calls ---- */

static struct process *
start_process(struct daemon *daemon, uint32_t pid)
{
	struct process *process = must_alloc(1, sizeof(*process));

	process->daemon = daemon;
	process->heap = mmap(NULL, MEMBERS_PER_PROCESS * ARENA_BYTES, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	madvise(process->heap, MEMBERS_PER_PROCESS * ARENA_BYTES, MADV_NOHUGEPAGE);
	process->client.pid = (pid_t)pid;
	process->client.heap.base = process->heap;
	daemon->control.clients.io = &process_io;
	client_add(&daemon->control.clients, &process->client);
	return process;
}

static void
deliver_request(void *subject, uint64_t request_address)
{
	struct ipc_request *request = (struct ipc_request *)request_address;
	struct process *process = subject;

	if (process->daemon->state != DAEMON_DEAD && !process->client.closed) {
		client_request(&process->client, request,
			       cluster_now_ns(process->daemon->node->cluster));
	}
	free(request);
}

void
rank_ask(struct rank *rank, struct ipc_request request)
{
	struct ipc_request *copy = must_alloc(1, sizeof(*copy));

	*copy = request;
	copy->member = rank->member;
	copy->id = rank->member * REQUEST_TYPES + request.type;
	daemon_send(rank->process->daemon, deliver_request, rank->process, (uintptr_t)copy);
}

void
rank_start(struct rank *rank)
{
	if (rank->node->daemon == NULL) {
		rank_set_phase(rank, PHASE_GONE);
		return;
	}
	if (rank->process == NULL) {
		rank->process = start_process(rank->node->daemon, 1000 + rank->number);
	}
	rank->member = rank->process->member_count++;
	rank->process->members[rank->member] = rank;
	arena_init(&rank->arena, rank->process->heap, rank->member * ARENA_BYTES);
	rank_set_phase(rank, PHASE_JOINING);
	rank_ask(rank, (struct ipc_request){IPC_JOIN, .join = rank->join});
}

static void
deliver_exit(void *subject, uint64_t unused)
{
	struct process *process = subject;

	if (process->daemon->state != DAEMON_DEAD) {
		client_close(&process->client, "exited",
			     cluster_now_ns(process->daemon->node->cluster));
	}
}

void
rank_exit(struct rank *rank)
{
	if (rank->process != NULL) {
		abandon_members(rank->process);
		daemon_send(rank->process->daemon, deliver_exit, rank->process, 0);
	}
}
