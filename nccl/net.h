/* SPDX-License-Identifier: Apache-2.0 */
/* NCCL's Net: one-way connections, whose messages match in order. */
#pragma once

#include "nccl/abi.h"

enum nccl_result net_listen(int device, void *handle_bytes, void **listener);

/* These two give NULL until the connection is made. */
enum nccl_result net_connect(int device, void *handle_bytes, void **comm);
enum nccl_result net_accept(void *listener, void **comm);

enum nccl_result net_close_listener(void *listener);

enum nccl_result net_isend(void *comm, void *data, int bytes, int tag, void *region,
			   void **request);
enum nccl_result net_irecv(void *comm, int count, void **data, int *bytes, int *tags,
			   void **regions, void **request);
enum nccl_result net_iflush(void *comm, int count, void **data, int *bytes, void **regions,
			    void **request);
