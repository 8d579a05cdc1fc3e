/* SPDX-License-Identifier: Apache-2.0 */
#include "nccl/comm.h"

#include "libsmlclient/client.h"
#include "libsmlclient/environment.h"
#include "nccl/log.h"

struct request {
	struct comm *comm;
	struct operation operation;
	char *buffer;
	sml_request *posted; /* NULL before and after */
	bool has_result;
	struct copy copy_in, copy_out;
	TAILQ_ENTRY(request) entry;
};

static int
record(struct comm *comm, int rc)
{
	if (rc != 0 && rc != -EAGAIN) {
		failure_save(&comm->failure, rc);
		session_retire(comm->session);
	}
	return rc;
}

int
comm_create(struct comm **comm)
{
	struct comm *made = calloc(1, sizeof(*made));
	int rc = made != NULL ? session_acquire(&made->session) : fail_no_memory();

	if (rc != 0) {
		free(made);
		return rc;
	}
	TAILQ_INIT(&made->requests);
	*comm = made;
	return 0;
}

int
comm_create_token(struct comm *comm, struct sml_token *token)
{
	return record(comm, sml_token_create(session_client(comm->session), token));
}

int
comm_start_join(struct comm *comm, struct sml_group_opts *opts)
{
	/* NCCL has no timeouts. Its callers do, and theirs may be longer than sml's default. */
	opts->timeout_ms = environment("SML_TIMEOUT_MS") != NULL ? 0 : -1;
	return record(comm, sml_group_join_async(session_client(comm->session), opts, &comm->group,
						 &comm->join));
}

int
comm_await_join(struct comm *comm, int timeout_ms)
{
	int rc;

	if (comm->join == NULL) {
		return comm->failure.code != 0 ? failure_raise(&comm->failure) : 0;
	}
	rc = sml_wait(comm->join, timeout_ms);
	if (rc != -EAGAIN) {
		comm->join = NULL;
	}
	if (rc == 0) {
		copy_keep_up_with(group_lane_count(comm->group));
	}
	return record(comm, rc);
}

static void
free_request(struct request *request)
{
	struct comm *comm = request->comm;

	session_give_buffer(comm->session, request->operation.bytes, request->buffer);
	TAILQ_REMOVE(&comm->requests, request, entry);
	free(request);
}

void
comm_destroy(struct comm *comm)
{
	struct request *request, *next;
	struct failure last_error;

	if (comm == NULL) {
		return;
	}
	failure_save(&last_error, 0);
	copy_finish(&comm->copy_backlog);
	if (comm->join != NULL || comm->next_to_finish != NULL) {
		sml_group_abort(comm->group, "NCCL closed its communicator");
	}
	if (comm->join != NULL) {
		sml_wait(comm->join, -1);
	}
	for (request = TAILQ_FIRST(&comm->requests); request != NULL; request = next) {
		next = TAILQ_NEXT(request, entry);
		if (request->posted != NULL) {
			sml_wait(request->posted, -1);
		}
		free_request(request);
	}
	if (comm->group != NULL) {
		sml_group_leave(comm->group);
	}
	session_release(comm->session);
	free(comm);
	failure_raise(&last_error);
}

static int
post(struct request *request)
{
	struct sml_call call = request->operation.call;

	call.struct_size = sizeof(call);
	call.in = call.out = request->buffer;
	call.received = &request->operation.out.bytes; /* a receive counts in bytes */
	call.device = SML_DEVICE_CPU;
	return sml_post(request->comm->group, &call, &request->posted);
}

static void
start_copy_out(struct request *request)
{
	const struct part *out = &request->operation.out;

	request->has_result = true;
	request->copy_out = (struct copy){.to = out->memory,
					  .from = request->buffer + out->offset,
					  .bytes = out->bytes,
					  .is_watched = true,
					  .backlog = &request->comm->copy_backlog};
	copy_start(&request->copy_out);
}

static int
post_copied(struct comm *comm)
{
	struct request *request;

	while ((request = comm->next_to_post) != NULL && copy_is_done(&request->copy_in)) {
		if (record(comm, post(request)) != 0) {
			return comm->failure.code;
		}
		comm->next_to_post = TAILQ_NEXT(request, entry);
	}
	return 0;
}

static int
collect_results(struct comm *comm)
{
	struct request *request;

	while ((request = comm->next_to_finish) != comm->next_to_post) {
		int rc = record(comm, sml_test(request->posted));

		if (rc == -EAGAIN) {
			break;
		}
		request->posted = NULL;
		if (rc != 0) {
			return rc;
		}
		start_copy_out(request);
		comm->next_to_finish = TAILQ_NEXT(request, entry);
	}
	return 0;
}

static int
progress(struct comm *comm)
{
	int rc = comm->failure.code != 0 ? failure_raise(&comm->failure) : post_copied(comm);

	return rc != 0 ? rc : collect_results(comm);
}

int
comm_submit(struct comm *comm, const struct operation *operation, void **handle)
{
	struct request *request;
	int rc;

	*handle = NULL;
	if (comm->failure.code != 0) {
		return failure_raise(&comm->failure);
	}
	request = calloc(1, sizeof(*request));
	rc = request != NULL
		     ? session_take_buffer(comm->session, operation->bytes, &request->buffer)
		     : fail_no_memory();
	if (rc != 0) {
		free(request);
		return record(comm, rc);
	}
	request->comm = comm;
	request->operation = *operation;
	if (operation->starts_zeroed) {
		memset(request->buffer, 0, operation->bytes);
	}
	request->copy_in = (struct copy){.to = request->buffer + operation->in.offset,
					 .from = operation->in.memory,
					 .bytes = operation->in.bytes,
					 .clears_source = comm->clears_input,
					 .backlog = &comm->copy_backlog};
	copy_start(&request->copy_in);
	TAILQ_INSERT_TAIL(&comm->requests, request, entry);
	if (comm->next_to_post == NULL) {
		comm->next_to_post = request;
	}
	if (comm->next_to_finish == NULL) {
		comm->next_to_finish = request;
	}
	*handle = request;
	return post_copied(comm);
}

enum nccl_result
comm_test(void *handle, int *done, int *bytes)
{
	struct request *request = handle;
	const struct operation *operation = &request->operation;
	int rc = progress(request->comm);

	*done = request->has_result && copy_is_done(&request->copy_out);
	if (*done) {
		if (bytes != NULL) {
			*bytes = (int)MAX(operation->in.bytes, operation->out.bytes);
		}
		free_request(request);
	} else if (!request->has_result && rc != 0) {
		return report(rc);
	} else {
		copy_help();
	}
	return NCCL_SUCCESS;
}

enum nccl_result
comm_register(void *comm, void *data, size_t bytes, int type, void **region)
{
	*region = comm;
	return report(type == NCCL_HOST_POINTERS
			      ? 0
			      : fail(-EINVAL, "The plugin takes only host memory from NCCL."));
}

/* NCCL frees its buffers after this call, before it closes the comm. */
enum nccl_result
comm_deregister(void *comm, void *region)
{
	copy_finish(&((struct comm *)comm)->copy_backlog);
	return NCCL_SUCCESS;
}

enum nccl_result
comm_close(void *comm)
{
	comm_destroy(comm);
	return NCCL_SUCCESS;
}
