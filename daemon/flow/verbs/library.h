/* SPDX-License-Identifier: Apache-2.0 */
/* libibverbs, loaded at run time so that smld starts without it. Its data path is inline. */
#pragma once

#include "util/error.h"

#include <infiniband/verbs.h>

/* clang-format off */
#define FOR_EACH_VERB(VERB) \
	VERB(get_device_list) VERB(free_device_list) VERB(open_device) VERB(close_device) \
	VERB(query_device) VERB(query_port) VERB(get_pkey_index) \
	VERB(get_async_event) VERB(ack_async_event) \
	VERB(alloc_pd) VERB(dealloc_pd) VERB(reg_mr_iova2) VERB(dereg_mr) \
	VERB(create_comp_channel) VERB(destroy_comp_channel) \
	VERB(create_cq) VERB(destroy_cq) VERB(get_cq_event) VERB(ack_cq_events) \
	VERB(create_qp) VERB(destroy_qp) VERB(modify_qp) VERB(query_qp) \
	VERB(create_ah) VERB(destroy_ah)
/* clang-format on */

#define DECLARE_VERB(name) __typeof__(ibv_##name) *(name);

struct verbs_library {
	FOR_EACH_VERB(DECLARE_VERB)
	__typeof__(_ibv_query_gid_table) *query_gid_table;
};

/* Constant once library_load() has succeeded. */
extern struct verbs_library ibv;

int library_load(struct error *error);

/* Words the errno of a call that failed to do `what` on a device. Returns the error's code. */
int library_explain(const struct ibv_device *device, const char *what, int code,
		    struct error *error);
