/* SPDX-License-Identifier: Apache-2.0 */
#include "nccl/collnet.h"

#include "libsmlclient/environment.h"
#include "nccl/comm.h"
#include "nccl/log.h"

/* NCCL has just exchanged the handles, so a host that is this late has failed to join. */
#define JOIN_SECONDS 120

_Static_assert(sizeof(struct sml_token) <= NCCL_HANDLE_BYTES, "a handle is a token");

static const struct type {
	enum sml_dtype dtype;
	size_t bytes; /* 0: sml does not have it */
} types[] = {
	[NCCL_I8] = {SML_I8, 1},   [NCCL_U8] = {SML_U8, 1},	[NCCL_I32] = {SML_I32, 4},
	[NCCL_I64] = {SML_I64, 8}, [NCCL_F16] = {SML_F16, 2},	[NCCL_F32] = {SML_F32, 4},
	[NCCL_F64] = {SML_F64, 8}, [NCCL_BF16] = {SML_BF16, 2},
};

static const enum sml_op ops[] = {
	[NCCL_SUM] = SML_SUM, [NCCL_PROD] = SML_PROD, [NCCL_MAX] = SML_MAX, [NCCL_MIN] = SML_MIN};

/* A host that cannot take part leaves its handle empty, which tells the others. */
enum nccl_result
collnet_listen(int device, void *handle, void **listener)
{
	struct comm *comm = NULL;
	int rc = comm_create(&comm);

	memset(handle, 0, NCCL_HANDLE_BYTES);
	report(rc != 0 ? rc : comm_create_token(comm, handle));
	*listener = comm;
	return NCCL_SUCCESS;
}

static int
join(struct comm *comm, void *handles[], int size, int rank)
{
	struct sml_group_opts opts = SML_GROUP_OPTS_INIT;
	int rc;

	for (int host = 0; host < size; host++) {
		if (*(const char *)handles[host] == '\0' || (host == rank && comm == NULL)) {
			return fail(-ECONNREFUSED, "NCCL's host %d cannot use its sml daemon.",
				    host);
		}
	}
	opts.name = "nccl-collnet";
	opts.rank = rank;
	opts.size = size;
	opts.token = handles[0];
	rc = comm_start_join(comm, &opts);
	rc = rc != 0 ? rc : comm_await_join(comm, JOIN_SECONDS * 1000);
	return rc != -EAGAIN ? rc
			     : fail(-ETIMEDOUT, "Not every host joined the CollNet within %d s.",
				    JOIN_SECONDS);
}

/* The listener becomes the comm. After a failure NCCL forgets it without closing it. */
enum nccl_result
collnet_connect(void *handles[], int size, int rank, void *listener, void **comm)
{
	struct comm *made = listener;
	int rc = join(made, handles, size, rank);

	if (rc != 0) {
		comm_destroy(made);
		return report(rc);
	}
	/*
	 * NCCL pads a call with what its buffer held before. Where neighbouring values share a
	 * scale, an old NaN or a large value there would spoil the end of a later tensor.
	 */
	made->clears_input = environment("SML_SWITCHML") != NULL || environment("SML_WIRE") != NULL;
	*comm = made;
	return NCCL_SUCCESS;
}

enum nccl_result
collnet_close_listener(void *listener)
{
	return NCCL_SUCCESS;
}

static bool
is_supported(enum nccl_type type, enum nccl_op op)
{
	return (size_t)type < sizeof(types) / sizeof(types[0]) && types[type].bytes > 0 &&
	       (size_t)op < sizeof(ops) / sizeof(ops[0]);
}

enum nccl_result
collnet_reduce_support(enum nccl_type type, enum nccl_op op, int *supported)
{
	*supported = is_supported(type, op);
	return NCCL_SUCCESS;
}

static int
choose_reduction(enum nccl_type type, enum nccl_op op, struct sml_call *call)
{
	if (!is_supported(type, op)) {
		return fail(-EINVAL, "sml lacks NCCL's reduction %d of type %d.", (int)op,
			    (int)type);
	}
	call->dtype = types[type].dtype;
	call->op = ops[op];
	return 0;
}

enum nccl_result
collnet_iallreduce(void *comm, void *in, void *out, int count, enum nccl_type type, enum nccl_op op,
		   void *in_region, void *out_region, void **request)
{
	struct operation sum = {.call = {.collective = SML_ALLREDUCE, .count = (size_t)count}};
	int rc = choose_reduction(type, op, &sum.call);

	if (rc != 0) {
		return report(rc);
	}
	sum.bytes = sum.call.count * types[type].bytes;
	sum.in = (struct part){.memory = in, .bytes = sum.bytes};
	sum.out = (struct part){.memory = out, .bytes = sum.bytes};
	return report(comm_submit(comm, &sum, request));
}

struct window {
	size_t rank_bytes;
	size_t offset;
	size_t bytes;
};

static int
check_window(struct window window, int part_count)
{
	return part_count == 1 && window.rank_bytes > 0 && window.bytes > 0
		       ? 0
		       : fail(-EINVAL, "NCCL passed a window that is empty or not in one piece.");
}

/*
 * A window within one host's run is a call with that host as its root. One that spans several is
 * rare in a large tensor, and in a small one a single all-reduce beats a call for each host.
 */
static struct operation
plan_window(struct window window, enum sml_collective rooted)
{
	size_t first = window.offset / window.rank_bytes;
	size_t last = (window.offset + window.bytes - 1) / window.rank_bytes;

	return (struct operation){
		.call = {.collective = first == last ? rooted : SML_ALLREDUCE, .root = (int)first},
		.bytes = window.bytes};
}

static struct part
own_part(const struct comm *comm, struct window window, void *memory)
{
	size_t run = (size_t)sml_group_rank(comm->group) * window.rank_bytes;
	size_t start = MAX(run, window.offset);
	size_t end = MIN(run + window.rank_bytes, window.offset + window.bytes);

	return start < end ? (struct part){memory, start - window.offset, end - start}
			   : (struct part){0};
}

enum nccl_result
collnet_iallgather(void *comm, void *in, int part_count, struct nccl_part *out, size_t rank_bytes,
		   size_t window_offset, size_t window_bytes, void *in_region, void **request)
{
	struct window window = {rank_bytes, window_offset, window_bytes};
	struct operation gather;
	int rc = check_window(window, part_count);

	if (rc != 0) {
		return report(rc);
	}
	gather = plan_window(window, SML_BROADCAST);
	gather.call.dtype = SML_U8;
	gather.call.op = SML_OR;
	gather.call.count = window_bytes;
	gather.starts_zeroed = gather.call.collective == SML_ALLREDUCE;
	gather.in = own_part(comm, window, in);
	gather.out = (struct part){.memory = out->address, .bytes = window_bytes};
	return report(comm_submit(comm, &gather, request));
}

enum nccl_result
collnet_ireducescatter(void *comm, int part_count, struct nccl_part *in, void *out,
		       size_t rank_bytes, size_t window_offset, size_t window_bytes,
		       enum nccl_type type, enum nccl_op op, void *out_region, void **request)
{
	struct window window = {rank_bytes, window_offset, window_bytes};
	struct operation sum;
	int rc = check_window(window, part_count);

	if (rc == 0) {
		sum = plan_window(window, SML_REDUCE);
		rc = choose_reduction(type, op, &sum.call);
	}
	if (rc != 0) {
		return report(rc);
	}
	sum.call.count = window_bytes / types[type].bytes;
	sum.in = (struct part){.memory = in->address, .bytes = window_bytes};
	sum.out = own_part(comm, window, out);
	return report(comm_submit(comm, &sum, request));
}

/* Host memory needs no flush. */
enum nccl_result
collnet_iflush(void *comm, void *data, int bytes, void *region, void **request)
{
	*request = NULL;
	return NCCL_SUCCESS;
}
