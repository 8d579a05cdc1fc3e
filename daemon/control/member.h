/* SPDX-License-Identifier: Apache-2.0 */
/* A client's place in a group, from its request to join until it has left. */
#pragma once

#include "control/client.h"
#include "control/fields.h"
#include "control/peer.h"

#define SHRUNK_NAME_PREFIX "survivors of "

/* A request that is answered later. */
struct pending {
	bool waiting;
	uint32_t id;
};

struct member {
	LIST_ENTRY(member) entry;
	struct client *client;
	uint32_t number; /* the client's */
	uint64_t ticket; /* names it at the rendezvous; random, so that no other can answer */
	struct ipc_join join;

	struct peer *rendezvous;  /* NULL between attempts, and once its seat is given up */
	struct error unreachable; /* why the last attempt failed */
	uint64_t frames_before;	  /* what that connection had received when the attempt began */
	bool is_last_attempt;
	uint64_t deadline_ns; /* of the pending join or survivors request */
	bool timed_out;	      /* and the rendezvous is being asked who is missing */

	struct group *group; /* NULL until a plan comes */
	uint32_t index;	     /* among the group's local ranks */
	struct pending joining, leaving, aborting, surviving;
};

/* Each returns an error for the client, or arranges the answer itself. */
int member_join(struct client *client, const struct ipc_request *request, struct error *error);
int member_request(struct client *client, const struct ipc_request *request, struct error *error);

const char *member_rendezvous_address(const struct member *member);

/* The member whose join is waiting for a plan from this rendezvous, or NULL. */
struct member *member_find_enrolled(struct peer *rendezvous, uint64_t ticket);

/* Answers a pending request, if there is one. error may be NULL. */
void member_answer(struct member *member, struct pending *pending, const struct error *error);

/* Gives up its seat at the rendezvous. If the group is still forming, reason ends it for all. */
void member_withdraw(struct member *member, const struct error *reason);

/* Once its group has let go of it. */
void member_free(struct member *member);

/* The client is going away. `how` completes "Rank 3 on host b ...". */
void members_end(struct client *client, const char *how);

/* Fails every pending join. */
void members_cancel_joins(struct control *control, const struct error *error);

void member_on_refuse(struct peer *peer, struct fields *fields);
void members_peer_lost(struct peer *peer);
void members_tick(struct control *control);
