/* SPDX-License-Identifier: Apache-2.0 */
/* What a daemon knows about a group's ranks, and the shared memory of its own ones. */
#pragma once

#include "control/group/member.h"

/* A rank only moves forward through these. */
enum rank_state { RANK_PRESENT, RANK_SURVIVOR, RANK_GONE };

struct group_rank {
	enum rank_state state;
	bool late;
	char *departure; /* such as "Rank 3 on host b (process 7) left the group" */
};

struct local_rank {
	struct member *member; /* NULL once released, or waiting for a newer plan */
	struct client *client; /* keeps the heap mapped; NULL once released */
	uid_t user;
	struct ipc_rings *rings; /* NULL once released */
	uint32_t beats;
	int rings_fd;		    /* until the client gets it */
	uint32_t lanes_detached;    /* since it began to leave */
	struct departure departure; /* over those lanes */
};

struct ranks {
	const struct group_layout *layout;
	struct group_rank *all;
	struct local_rank *local; /* in the order of their ranks */
	uint32_t local_count;
	uint32_t unreleased;
};

/* The layout must be finished. */
void ranks_init(struct ranks *ranks, const struct group_layout *layout);
void ranks_destroy(struct ranks *ranks);

static inline uint32_t
ranks_number_of(const struct ranks *ranks, uint32_t index)
{
	return group_rank_at(ranks->layout, ranks->layout->self, index);
}

/* Gives a local rank its rings. member is what the plan's ticket named, and may be NULL. */
int ranks_claim(struct ranks *ranks, uint32_t index, struct member *member, struct group *group,
		struct error *error);

/* Shows the local ranks that their daemon is alive. */
void ranks_beat(struct ranks *ranks);

/* Sends the members back to waiting for a plan, except those that are leaving. */
void ranks_abandon(struct ranks *ranks);

/* Answers the joins. */
void ranks_start(struct ranks *ranks, uint32_t min_window_bytes, uint64_t bytes_in_flight);

/* Once the lanes have stopped, since a rank may reuse its buffers as soon as it hears. */
void ranks_report_failure(struct ranks *ranks, const struct error *error);

/* Whether a local rank is leaving or abandoned, and still holds its memory. */
bool ranks_is_leaving(const struct ranks *ranks, uint32_t index);
void ranks_note_detach(struct ranks *ranks, uint32_t index, const struct departure *departure);

/* Once no lcore can touch the rank. */
void ranks_release(struct ranks *ranks, uint32_t index);
