/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Whether a group runs on RDMA or on UDP. It never uses both: their packets differ in size, so a
 * lane could not move between them.
 */
#pragma once

#include "control/peer/message.h"

struct rdma_plan {
	struct error obstacle; /* a sentence, or "" */
	bool has_failed;       /* the obstacle is a path that an earlier plan could not prove */
	bool has_fallback;     /* the newest plan is on RDMA, and could be on UDP */
};

/* Whether the two have ports on one network. */
bool rdma_plan_connects(const struct daemon_info *one, const struct daemon_info *other);

void rdma_plan_take_offer(struct rdma_plan *rdma, const struct enrol *enrol, const char *host);

/* Before lanes are dealt: rules out the rails of one kind, and notes why if that is RDMA. */
void rdma_plan_decide(struct rdma_plan *rdma, struct plan *plan);

/* A node has rejected the plan. Returns whether to send another, which will be on UDP. */
bool rdma_plan_veto(struct rdma_plan *rdma, const struct failure *failure);
