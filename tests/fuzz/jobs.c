/* SPDX-License-Identifier: Apache-2.0 */
#include "jobs.h"

#include "core/text.h"
#include "ipc/socket.h"

#include <unistd.h>

#define CLIENTS 6
#define MAX_STEPS 64

struct jobs {
	struct input *input;
	const struct mischief *mischief;
	struct world *world;
	int sockets[CLIENTS]; /* -1: not connected */
};

static struct daemon *
daemon_of(const struct jobs *jobs, uint32_t client)
{
	return &jobs->world->daemons[client % (WORLD_DAEMONS - 1)];
}

static void
send_request(struct jobs *jobs, uint32_t client, struct ipc_request *request)
{
	size_t bytes = sizeof(*request);

	if (jobs->mischief->request != NULL) {
		bytes = jobs->mischief->request(jobs->input, request);
	}
	ipc_send(jobs->sockets[client], request, bytes, NULL, 0);
}

static void
ask(struct jobs *jobs, uint32_t client, struct ipc_request *request)
{
	if (jobs->sockets[client] < 0) {
		jobs->sockets[client] = world_connect_client(daemon_of(jobs, client));
		send_request(
			jobs, client,
			&(struct ipc_request){IPC_HELLO, .hello = {IPC_VERSION_MIN, IPC_VERSION}});
	}
	send_request(jobs, client, request);
}

static void
disconnect(struct jobs *jobs, uint32_t client)
{
	struct ipc_reply reply;
	ssize_t bytes;

	if (jobs->sockets[client] < 0) {
		return;
	}
	while ((bytes = ipc_receive(jobs->sockets[client], &reply, sizeof(reply), NULL)) > 0) {
		REQUIRE(bytes == sizeof(reply) && reply.error <= 0 &&
			text_is_utf8(reply.error_text));
		REQUIRE(reply.error == 0
				? reply.error_text[0] == '\0'
				: reply.error_text[0] != '\0' || jobs->mischief->peers_lie);
	}
	close(jobs->sockets[client]);
	jobs->sockets[client] = -1;
}

/* Some or all ranks of a group, on clients from `client` on. */
static void
join(struct jobs *jobs, uint32_t client, uint32_t member)
{
	struct input *input = jobs->input;
	uint32_t size = 1 + (2 + take_below(input, CLIENTS)) % CLIENTS;
	uint32_t absent = take_below(input, 256);
	uint32_t options = take_below(input, 256);
	struct ipc_join common = {
		.size = size,
		.timeout_ms = options & 1 ? 300 : -1,
		.aggregators = options & 2   ? IPC_OFFLOAD_OFF
			       : options & 4 ? IPC_OFFLOAD_REQUIRE
					     : IPC_OFFLOAD_TRY,
		.switchml = options & 8 ? IPC_OFFLOAD_TRY : IPC_OFFLOAD_OFF,
		.name = {options & 16 ? 'a' : 'b'},
		.secret = {options & 32 ? 's' : '\0'},
	};

	memcpy(common.rendezvous, jobs->world->daemons[options >> 6].control.self.address,
	       sizeof(common.rendezvous));
	for (; common.rank < size; common.rank++) {
		if ((absent >> common.rank & 1) == 0) {
			ask(jobs, (client + common.rank) % CLIENTS,
			    &(struct ipc_request){IPC_JOIN, 1, member, .join = common});
		}
	}
}

static void
cut_one_connection(struct daemon *daemon, uint32_t skipped)
{
	struct peer *peer;

	LIST_FOREACH (peer, &daemon->control.peers, entry) {
		if (skipped-- == 0) {
			world_cut(peer);
		}
	}
}

static void
cause_trouble(struct jobs *jobs)
{
	struct input *input = jobs->input;
	struct world *world = jobs->world;
	struct daemon *daemon = &world->daemons[take_below(input, WORLD_DAEMONS)];
	uint32_t kind = take_below(input, 5);

	if (kind == 0) {
		world_report_fault(daemon, input);
	} else if (kind == 1) {
		cut_one_connection(daemon, take_below(input, 8));
	}
	world->detach_interrupts ^= kind == 2;
	world->paths_are_down ^= kind == 3;
	daemon->control.draining ^= kind == 4;
}

static void
take_step(struct jobs *jobs)
{
	struct input *input = jobs->input;
	uint32_t kind = take_below(input, 12);
	uint32_t choice = take_below(input, 256);
	uint32_t client = choice % CLIENTS, member = choice / CLIENTS % 2;

	if (kind <= 1) {
		join(jobs, client, member);
	} else if (kind == 2) {
		ask(jobs, client,
		    &(struct ipc_request){IPC_LEAVE + take_below(input, 3), 2, member,
					  .excluded = {choice >> 4}});
	} else if (kind == 3) {
		ask(jobs, client,
		    &(struct ipc_request){member ? IPC_TRIM : IPC_COMMIT, 3,
					  .range = {choice * KIB, 4 * KIB}});
	} else if (kind == 4) {
		disconnect(jobs, client);
	} else if (kind == 5) {
		cause_trouble(jobs);
	} else if (kind == 6) {
		for (uint32_t ticks = 1 + choice % 12; ticks > 0; ticks--) {
			world_tick(jobs->world);
		}
	} else if (kind <= 8 && jobs->mischief->step != NULL) {
		jobs->mischief->step(input, jobs->world);
	} else {
		for (uint32_t turns = 1 + choice % 32; turns > 0; turns--) {
			world_turn(jobs->world);
		}
	}
}

void
jobs_run(struct input *input, const struct mischief *mischief)
{
	struct jobs jobs = {input, mischief, .world = world_open(take_below(input, 4) == 1)};

	memset(jobs.sockets, -1, sizeof(jobs.sockets));
	for (uint32_t step = 0; step < MAX_STEPS && input->bytes > 0; step++) {
		take_step(&jobs);
	}
	world_settle(jobs.world);
	for (uint32_t client = 0; client < CLIENTS; client++) {
		disconnect(&jobs, client);
	}
	world_close(jobs.world, mischief->peers_lie);
}
