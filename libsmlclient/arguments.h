/* SPDX-License-Identifier: Apache-2.0 */
/* Checks a call's arguments and turns them into a request. */
#pragma once

#include "libsmlclient/group.h"

/* The new request holds the call's sml_alloc() buffers until request_drop_buffers(). */
int arguments_read(struct sml_group *group, const struct sml_call *given,
		   struct sml_request **request);
