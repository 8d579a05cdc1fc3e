/* SPDX-License-Identifier: Apache-2.0 */
#include "jobs.h"

#include "ipc/socket.h"
#include "util/text.h"

#include <sys/mman.h>
#include <unistd.h>

#define CLIENTS 6
#define MAX_STEPS 64

struct jobs {
	struct input *input;
	const struct mischief *mischief;
	struct world *world;
	int sockets[CLIENTS];		  /* -1: not connected */
	struct ipc_rings *rings[CLIENTS]; /* of the group that each joined last, or NULL */
};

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
		jobs->sockets[client] =
			world_connect_client(jobs->world, client % (WORLD_DAEMONS - 1));
		send_request(
			jobs, client,
			&(struct ipc_request){IPC_HELLO, .hello = {IPC_VERSION_MIN, IPC_VERSION}});
	}
	send_request(jobs, client, request);
}

static void
set_rings(struct jobs *jobs, uint32_t client, int fd)
{
	if (jobs->rings[client] != NULL) {
		munmap(jobs->rings[client], sizeof(struct ipc_rings));
	}
	jobs->rings[client] = fd < 0 ? NULL
				     : mmap(NULL, sizeof(struct ipc_rings), PROT_READ | PROT_WRITE,
					    MAP_SHARED, fd, 0);
}

static void
read_replies(struct jobs *jobs, uint32_t client)
{
	struct ipc_reply reply;
	int fds[IPC_MAX_FDS];
	ssize_t bytes;

	while (jobs->sockets[client] >= 0 &&
	       (bytes = ipc_receive(jobs->sockets[client], &reply, sizeof(reply), fds)) > 0) {
		REQUIRE(bytes == sizeof(reply) && reply.error <= 0 &&
			text_is_utf8(reply.error_text));
		REQUIRE(reply.error == 0
				? reply.error_text[0] == '\0'
				: reply.error_text[0] != '\0' || jobs->mischief->peers_lie);
		if (fds[0] >= 0 && fds[1] < 0) {
			set_rings(jobs, client, fds[0]);
		}
		for (uint32_t i = 0; i < IPC_MAX_FDS && fds[i] >= 0; i++) {
			close(fds[i]);
		}
	}
}

static void
disconnect(struct jobs *jobs, uint32_t client)
{
	read_replies(jobs, client);
	set_rings(jobs, client, -1);
	if (jobs->sockets[client] >= 0) {
		close(jobs->sockets[client]);
		jobs->sockets[client] = -1;
	}
}

/* The clients in the mask post none, so a barrier may finish, time out or be interrupted. */
static void
post_barriers(struct jobs *jobs, uint32_t absent)
{
	for (uint32_t client = 0; client < CLIENTS; client++) {
		struct ipc_rings *rings;

		read_replies(jobs, client);
		rings = jobs->rings[client];
		if (rings != NULL && (absent >> client & 1) == 0) {
			struct ipc_op *op = &rings->ops[rings->ops_posted % IPC_RING_OPS];

			op->descriptor.call.collective = COLLECTIVE_BARRIER;
			op->ready = IPC_ALL_MARKS;
			rings->ops_posted++;
		}
	}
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

	snprintf(common.rendezvous, sizeof(common.rendezvous), "%s",
		 jobs->world->cluster->nodes[options >> 6].address);
	for (; common.rank < size; common.rank++) {
		if ((absent >> common.rank & 1) == 0) {
			ask(jobs, (client + common.rank) % CLIENTS,
			    &(struct ipc_request){IPC_JOIN, 1, member, .join = common});
		}
	}
}

static void
cause_trouble(struct jobs *jobs)
{
	struct input *input = jobs->input;
	struct cluster *cluster = jobs->world->cluster;
	uint32_t daemon = take_below(input, WORLD_DAEMONS);
	uint32_t kind = take_below(input, 5);
	struct peer *peer;

	if (kind == 0 || kind == 2) {
		post_barriers(jobs, take_below(input, 1 << CLIENTS));
	} else if (kind == 1 && (peer = world_take_peer(jobs->world, input)) != NULL) {
		connection_reset(peer);
	} else if (kind == 3 && cluster->cut_count > 0) {
		cluster->cut_count = 0;
	} else if (kind == 3) {
		cluster_cut(cluster, (struct cut){daemon, ANY_NODE, .traffic = TRAFFIC_DATA});
	}
	world_control(jobs->world, daemon)->self.draining ^= kind == 4;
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
