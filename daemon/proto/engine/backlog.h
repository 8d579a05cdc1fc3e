/* SPDX-License-Identifier: Apache-2.0 */
/* Queues of records that a lane keeps on the heap. */
#pragma once

#include "proto/link/wire.h"

#include <sys/queue.h>

struct kept_record {
	STAILQ_ENTRY(kept_record) entry;
	uint32_t node;
	uint32_t progress; /* for the queue's owner */
	struct wire_record record;
	uint8_t payload[]; /* none with RECORD_ZERO */
};

STAILQ_HEAD(kept_records, kept_record);

/* Saves a busy lane from going to the allocator for every block. */
struct record_pool {
	uint32_t payload_bytes;
	struct kept_records spare;
};

struct backlog {
	struct record_pool *pool;
	struct kept_records records;
	uint64_t bytes; /* of memory */
};

void record_pool_init(struct record_pool *pool, uint32_t payload_bytes);

/* Frees the spare records. The pool stays usable. */
void record_pool_trim(struct record_pool *pool);

struct kept_record *record_pool_copy(struct record_pool *pool, const struct wire_record *record,
				     const void *payload);

/* kept may be NULL. */
void record_pool_put(struct record_pool *pool, struct kept_record *kept);

void backlog_init(struct backlog *backlog, struct record_pool *pool);
void backlog_clear(struct backlog *backlog);

/* Copies the record. */
struct kept_record *backlog_push(struct backlog *backlog, const struct wire_record *record,
				 const void *payload);
void backlog_pop(struct backlog *backlog);

/* NULL if it is empty. */
static inline struct kept_record *
backlog_head(const struct backlog *backlog)
{
	return STAILQ_FIRST(&backlog->records);
}
