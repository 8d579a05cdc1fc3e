/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A client's place in a group, from its request to join until it has left. docs/architecture.md
 * draws the states. A member talks to its client and its rendezvous; what it needs from its group,
 * it returns.
 */
#pragma once

#include "control/client/client.h"
#include "control/peer/peer.h"

#define SHRUNK_NAME_BYTES 48

enum member_state {
	MEMBER_ENROLLED,  /* at the rendezvous, which has sent no plan yet */
	MEMBER_RETRYING,  /* the rendezvous was out of reach; it enrols again at the next tick */
	MEMBER_PLANNED,	  /* its group is proving its paths */
	MEMBER_TIMED_OUT, /* it has withdrawn, and waits to hear which ranks were missing */
	MEMBER_JOINED,
	MEMBER_SHRINKING, /* it waits for the list of survivors */
	MEMBER_LEAVING,	  /* lcores may still touch its memory */
	MEMBER_GONE,
	MEMBER_STATES,
};

/* A request that is answered later. */
struct pending {
	bool waiting;
	uint32_t id;
};

struct member {
	LIST_ENTRY(member) entry;
	enum member_state state;
	struct client *client;
	struct self *self;
	struct peers *peers;
	uint32_t number; /* the client's */
	uint64_t ticket; /* names it at the rendezvous; random, so that no other can answer */
	struct ipc_join join;
	uint32_t request_id;  /* of the join or shrink request that the state is waiting on */
	uint64_t deadline_ns; /* of that request */
	struct pending leave, abort;

	struct peer *rendezvous;  /* NULL while retrying, and once it has withdrawn or was lost */
	struct error unreachable; /* why the last attempt failed */
	uint64_t frames_before;	  /* what that connection had received when the attempt began */
	bool is_last_attempt;
	uint64_t created_ns;

	struct group *group; /* NULL without a plan */
	uint32_t index;	     /* among the group's local ranks */
	struct error reason; /* for leaving or aborting; starts with the rank's name */
	uint8_t excluded[IPC_MAX_RANKS / 8]; /* by its request to shrink */
	char shrunk_name[SHRUNK_NAME_BYTES]; /* of the group that it was last told to join */
};

struct member_event {
	enum {
		MEMBER_ON_TICK,
		MEMBER_ON_REQUEST,	 /* `request`: leave, abort or shrink */
		MEMBER_ON_CLIENT_CLOSED, /* `how` completes "Rank 3 on host b ..." */
		MEMBER_ON_REFUSAL,	 /* `error` ends a join, and nothing else */
		MEMBER_ON_PEER_LOST,	 /* `peer` */

		/* From its group. These never need anything in return. */
		MEMBER_ON_PLAN,	     /* `group` and `index`; NULL if the plan is abandoned */
		MEMBER_ON_START,     /* `reply`, and `rings_fd` which it takes */
		MEMBER_ON_SURVIVORS, /* `reply`, or `error` */
		MEMBER_ON_FAILURE,   /* `error`; the lanes have stopped */
		MEMBER_ON_RELEASE,   /* no lcore can touch its memory any more */
	} type;
	const struct ipc_request *request;
	const char *how;
	const struct error *error;
	const struct peer *peer;
	struct group *group;
	uint32_t index;
	struct ipc_reply *reply;
	int rings_fd;
};

enum member_need {
	MEMBER_NEEDS_NOTHING,
	MEMBER_NEEDS_DETACH, /* for member->reason */
	MEMBER_NEEDS_ABORT,  /* the same */
	MEMBER_NEEDS_SURVIVORS,
	MEMBER_NEEDS_SHRINK_TIMEOUT, /* an error that names the ranks that have not spoken */
};

/* Enrols at once. Survivors all rejoin together, so each waits only briefly for the rest. */
struct member *member_create(struct peers *peers, struct client *client,
			     const struct ipc_request *request, bool is_survivor);

enum member_need member_handle(struct member *member, const struct member_event *event);

static inline bool
member_is_joining(const struct member *member)
{
	return member->state < MEMBER_JOINED;
}

/* Whether it waits for a plan or a refusal from the daemon at the far end of this connection. */
bool member_is_enrolled_at(const struct member *member, const struct peer *rendezvous);

const char *member_rendezvous_address(const struct member *member);
