/* SPDX-License-Identifier: Apache-2.0 */
/* The reply to "status", in Prometheus's text format. */
#pragma once

#include "control/admin/context.h"

struct evbuffer;

void metrics_page_write(const struct admin *admin, struct evbuffer *out);
