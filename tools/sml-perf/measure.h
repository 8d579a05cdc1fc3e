/* SPDX-License-Identifier: Apache-2.0 */
/* Times and checks the calls of one size. Every rank calls these together. */
#pragma once

#include "buffer.h"
#include "pattern.h"

struct session {
	const struct options *options;
	sml_client *client;
	sml_group *group;
	int rank;
	int size;
	struct order order;   /* empty for whole numbers */
	void *stream;	      /* with device memory */
	void *receive_stream; /* behind its send on one stream, no receive of a ring would start */
	struct buffer in;
	struct buffer out; /* unused in place */
	uint64_t calls;	   /* made so far, so that each gets data of its own */
};

/* One line of the report. */
struct row {
	const struct type *type;
	const struct operation *operation;
	const struct pattern *pattern;
	size_t count; /* as the call takes it */
	size_t bytes; /* of the larger buffer */
};

/* Times are those of one call. Every rank gets the same measurement. */
struct measurement {
	double median_us, mean_us, min_us, p90_us, p99_us, max_us;
	uint64_t wrong; /* elements, over all ranks and calls */
};

void session_open(struct session *session, const struct options *options);
void session_close(struct session *session);

struct measurement measure(struct session *session, const struct row *row,
			   enum placement placement);
