/* SPDX-License-Identifier: Apache-2.0 */
/* NCCL's CollNet: collectives among one GPU of each host. */
#pragma once

#include "nccl/abi.h"

enum nccl_result collnet_listen(int device, void *handle, void **listener);

/* Blocks. If it fails, it does so on every host, and NCCL goes on with its Net. */
enum nccl_result collnet_connect(void *handles[], int size, int rank, void *listener, void **comm);

enum nccl_result collnet_close_listener(void *listener);

enum nccl_result collnet_reduce_support(enum nccl_type type, enum nccl_op op, int *supported);

enum nccl_result collnet_iallreduce(void *comm, void *in, void *out, int count, enum nccl_type type,
				    enum nccl_op op, void *in_region, void *out_region,
				    void **request);

/*
 * These two work on a window of the tensor that holds every host's run of rank_bytes. Their other
 * buffer holds just what this host's run has in common with the window, which may be nothing.
 */
enum nccl_result collnet_iallgather(void *comm, void *in, int part_count, struct nccl_part *out,
				    size_t rank_bytes, size_t window_offset, size_t window_bytes,
				    void *in_region, void **request);
enum nccl_result collnet_ireducescatter(void *comm, int part_count, struct nccl_part *in, void *out,
					size_t rank_bytes, size_t window_offset,
					size_t window_bytes, enum nccl_type type, enum nccl_op op,
					void *out_region, void **request);

enum nccl_result collnet_iflush(void *comm, void *data, int bytes, void *region, void **request);
