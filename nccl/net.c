/* SPDX-License-Identifier: Apache-2.0 */
#include "nccl/net.h"

#include "nccl/comm.h"
#include "nccl/log.h"

#include <stdlib.h>

enum { RECEIVER, SENDER };

/* NCCL passes the same bytes, at any alignment, to each call of net_connect(). */
struct __attribute__((packed)) handle {
	char token[NCCL_HANDLE_BYTES - sizeof(void *)];
	struct comm *connecting;
};

struct listener {
	struct comm *comm; /* NULL once it is accepted */
};

static int
start_join(struct comm *comm, const struct sml_token *token, int rank)
{
	struct sml_group_opts opts = SML_GROUP_OPTS_INIT;

	opts.name = "nccl-net";
	opts.rank = rank;
	opts.size = 2;
	opts.token = token;
	opts.aggregators = SML_OFFLOAD_OFF;
	opts.switchml = SML_OFFLOAD_OFF;
	return comm_start_join(comm, &opts);
}

/* Moves the comm from *joining to *joined once its group has formed. */
static int
poll_join(struct comm **joining, void **joined)
{
	int rc = comm_await_join(*joining, 0);

	if (rc == 0) {
		*joined = *joining;
		*joining = NULL;
	}
	return rc == -EAGAIN ? 0 : rc;
}

enum nccl_result
net_listen(int device, void *handle_bytes, void **listener)
{
	struct listener *made = calloc(1, sizeof(*made));
	struct handle *handle = memset(handle_bytes, 0, sizeof(*handle));
	struct sml_token token;
	int rc = made != NULL ? comm_create(&made->comm) : fail_no_memory();

	rc = rc != 0 ? rc : comm_create_token(made->comm, &token);
	rc = rc != 0 ? rc : start_join(made->comm, &token, RECEIVER);
	if (rc != 0) {
		net_close_listener(made);
		return report(rc);
	}
	copy_text(handle->token, sizeof(handle->token), token.text);
	*listener = made;
	return NCCL_SUCCESS;
}

enum nccl_result
net_connect(int device, void *handle_bytes, void **comm)
{
	struct handle *handle = handle_bytes;
	struct comm *connecting = handle->connecting;
	int rc = 0;

	*comm = NULL;
	if (connecting == NULL) {
		struct sml_token token = {0};

		memcpy(token.text, handle->token, sizeof(handle->token));
		rc = comm_create(&connecting);
		rc = rc != 0 ? rc : start_join(connecting, &token, SENDER);
	}
	rc = rc != 0 ? rc : poll_join(&connecting, comm);
	if (rc != 0) {
		comm_destroy(connecting);
	}
	handle->connecting = rc == 0 ? connecting : NULL;
	return report(rc);
}

enum nccl_result
net_accept(void *listener, void **comm)
{
	*comm = NULL;
	return report(poll_join(&((struct listener *)listener)->comm, comm));
}

enum nccl_result
net_close_listener(void *listener)
{
	if (listener != NULL) {
		comm_destroy(((struct listener *)listener)->comm);
		free(listener);
	}
	return NCCL_SUCCESS;
}

static struct operation
transfer(enum sml_collective kind, int peer, int bytes)
{
	return (struct operation){
		.call = {.collective = kind, .dtype = SML_U8, .count = (size_t)bytes, .root = peer},
		.bytes = (size_t)bytes};
}

enum nccl_result
net_isend(void *comm, void *data, int bytes, int tag, void *region, void **request)
{
	struct operation send = transfer(SML_SEND, RECEIVER, bytes);

	send.in = (struct part){.memory = data, .bytes = send.bytes};
	return report(comm_submit(comm, &send, request));
}

enum nccl_result
net_irecv(void *comm, int count, void **data, int *bytes, int *tags, void **regions, void **request)
{
	struct operation receive;

	if (count != 1) {
		return report(fail(-EINVAL, "NCCL grouped %d receives; the limit is 1.", count));
	}
	receive = transfer(SML_RECV, SENDER, bytes[0]);
	receive.out = (struct part){.memory = data[0], .bytes = receive.bytes};
	return report(comm_submit(comm, &receive, request));
}

/* Host memory needs no flush. */
enum nccl_result
net_iflush(void *comm, int count, void **data, int *bytes, void **regions, void **request)
{
	*request = NULL;
	return NCCL_SUCCESS;
}
