/* SPDX-License-Identifier: Apache-2.0 */
/* Puts a lane's failures into words. Each call halts the lane, and only the first is kept. */
#pragma once

#include "proto/engine/lane_state.h"

void lane_fail(struct lane *lane, enum fault_kind kind, int code, const char *format, ...)
	__attribute__((format(printf, 4, 5)));
void lane_fail_mismatch(struct lane *lane, uint32_t op, uint32_t rank, const struct call *call,
			uint32_t other_rank, const struct call *other_call);
void lane_fail_path(struct lane *lane, const struct link *link);
void lane_fail_gone(struct lane *lane, uint32_t absent_rank, const struct call *call);
void lane_fail_invalid(struct lane *lane, const struct lane_rank *local);

/* The words alone, for a dead path that the lane can do without. */
void lane_describe_path(const struct lane *lane, const struct link *link, struct fault *fault);
