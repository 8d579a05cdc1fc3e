/* SPDX-License-Identifier: Apache-2.0 */
/* The short forms of sml_post(). */
#include "sml.h"

#define POST(kind, ...)                                                                            \
	sml_post(group, &(struct sml_call){.collective = kind, __VA_ARGS__}, request)

int
sml_allreduce(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
	      enum sml_op op, sml_request **request)
{
	return POST(SML_ALLREDUCE, .in = in, .out = out, .count = count, .dtype = dtype, .op = op);
}

int
sml_reduce(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
	   enum sml_op op, int root, sml_request **request)
{
	return POST(SML_REDUCE, .in = in, .out = out, .count = count, .dtype = dtype, .op = op,
		    .root = root);
}

int
sml_reduce_scatter(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
		   enum sml_op op, sml_request **request)
{
	return POST(SML_REDUCE_SCATTER, .in = in, .out = out, .count = count, .dtype = dtype,
		    .op = op);
}

int
sml_broadcast(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
	      int root, sml_request **request)
{
	return POST(SML_BROADCAST, .in = in, .out = out, .count = count, .dtype = dtype,
		    .root = root);
}

int
sml_allgather(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
	      sml_request **request)
{
	return POST(SML_ALLGATHER, .in = in, .out = out, .count = count, .dtype = dtype);
}

int
sml_gather(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
	   int root, sml_request **request)
{
	return POST(SML_GATHER, .in = in, .out = out, .count = count, .dtype = dtype, .root = root);
}

int
sml_scatter(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
	    int root, sml_request **request)
{
	return POST(SML_SCATTER, .in = in, .out = out, .count = count, .dtype = dtype,
		    .root = root);
}

int
sml_alltoall(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
	     sml_request **request)
{
	return POST(SML_ALLTOALL, .in = in, .out = out, .count = count, .dtype = dtype);
}

int
sml_alltoallv(sml_group *group, const void *in, const size_t *in_counts, const size_t *in_offsets,
	      void *out, const size_t *out_counts, const size_t *out_offsets, enum sml_dtype dtype,
	      sml_request **request)
{
	return POST(SML_ALLTOALLV, .in = in, .in_counts = in_counts, .in_offsets = in_offsets,
		    .out = out, .out_counts = out_counts, .out_offsets = out_offsets,
		    .dtype = dtype);
}

int
sml_barrier(sml_group *group, sml_request **request)
{
	return POST(SML_BARRIER, .device = SML_DEVICE_CPU);
}

int
sml_send(sml_group *group, const void *in, size_t count, enum sml_dtype dtype, int peer, int tag,
	 sml_request **request)
{
	return POST(SML_SEND, .in = in, .count = count, .dtype = dtype, .root = peer, .tag = tag);
}

int
sml_recv(sml_group *group, void *out, size_t count, enum sml_dtype dtype, int peer, int tag,
	 size_t *received, sml_request **request)
{
	return POST(SML_RECV, .out = out, .count = count, .dtype = dtype, .root = peer, .tag = tag,
		    .received = received);
}

int
sml_recv_any(sml_group *group, void *out, size_t count, enum sml_dtype dtype, int tag, int *source,
	     size_t *received, sml_request **request)
{
	return POST(SML_RECV, .struct_size = sizeof(struct sml_call), .out = out, .count = count,
		    .dtype = dtype, .root = SML_ANY_SOURCE, .tag = tag, .source = source,
		    .received = received);
}
