/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A comm is one sml group: a Net connection's two ends, or a CollNet's hosts. Each has a group of
 * its own, so that aborting one NCCL communicator harms no other.
 *
 * A request is copied in, posted, and copied out, and a comm's requests pass each stage in order.
 * One thread at a time calls a comm, except that any may deregister its memory.
 */
#pragma once

#include "libsmlclient/failure.h"
#include "nccl/abi.h"
#include "nccl/copy.h"
#include "nccl/session.h"

struct comm {
	struct session *session;
	sml_group *group;
	sml_request *join; /* NULL once it has ended */
	struct failure failure;
	bool clears_input;
	_Atomic size_t copy_backlog;

	TAILQ_HEAD(, request) requests;
	struct request *next_to_post;
	struct request *next_to_finish;
};

/* NCCL's memory, and its place in the staging buffer. */
struct part {
	char *memory;
	size_t offset;
	size_t bytes;
};

/* A call that works in place on a staging buffer. */
struct operation {
	struct sml_call call; /* without its buffers */
	size_t bytes;
	bool starts_zeroed;
	struct part in, out;
};

int comm_create(struct comm **comm);
int comm_create_token(struct comm *comm, struct sml_token *token);
int comm_start_join(struct comm *comm, struct sml_group_opts *opts);

/* -EAGAIN if the group has not formed within the time. */
int comm_await_join(struct comm *comm, int timeout_ms);

/* Aborts whatever is unfinished, and frees the comm with its requests. Accepts NULL. */
void comm_destroy(struct comm *comm);

/* Never waits, and never asks NCCL to try again. */
int comm_submit(struct comm *comm, const struct operation *operation, void **handle);

/* These are entries of NCCL's tables. */
enum nccl_result comm_register(void *comm, void *data, size_t bytes, int type, void **region);
enum nccl_result comm_deregister(void *comm, void *region);
enum nccl_result comm_test(void *handle, int *done, int *bytes);
enum nccl_result comm_close(void *comm);
