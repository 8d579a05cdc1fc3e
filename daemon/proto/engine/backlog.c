/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/backlog.h"

#include "util/alloc.h"

#include <string.h>

static size_t
memory_of(const struct record_pool *pool, const struct wire_record *record)
{
	return sizeof(struct kept_record) + (record->flags & RECORD_ZERO ? 0 : pool->payload_bytes);
}

void
record_pool_init(struct record_pool *pool, uint32_t payload_bytes)
{
	pool->payload_bytes = payload_bytes;
	STAILQ_INIT(&pool->spare);
}

void
record_pool_trim(struct record_pool *pool)
{
	struct kept_record *kept;

	while ((kept = STAILQ_FIRST(&pool->spare)) != NULL) {
		STAILQ_REMOVE_HEAD(&pool->spare, entry);
		free(kept);
	}
}

struct kept_record *
record_pool_copy(struct record_pool *pool, const struct wire_record *record, const void *payload)
{
	bool is_zero = record->flags & RECORD_ZERO;
	struct kept_record *kept = is_zero ? NULL : STAILQ_FIRST(&pool->spare);

	if (kept != NULL) {
		STAILQ_REMOVE_HEAD(&pool->spare, entry);
	} else {
		kept = must_have(malloc(memory_of(pool, record)));
	}
	*kept = (struct kept_record){.record = *record};
	if (!is_zero) {
		memcpy(kept->payload, payload, record->bytes);
	}
	return kept;
}

void
record_pool_put(struct record_pool *pool, struct kept_record *kept)
{
	if (kept == NULL || kept->record.flags & RECORD_ZERO) {
		free(kept);
	} else {
		STAILQ_INSERT_HEAD(&pool->spare, kept, entry);
	}
}

void
backlog_init(struct backlog *backlog, struct record_pool *pool)
{
	*backlog = (struct backlog){.pool = pool};
	STAILQ_INIT(&backlog->records);
}

void
backlog_clear(struct backlog *backlog)
{
	while (backlog_head(backlog) != NULL) {
		backlog_pop(backlog);
	}
}

struct kept_record *
backlog_push(struct backlog *backlog, const struct wire_record *record, const void *payload)
{
	struct kept_record *kept = record_pool_copy(backlog->pool, record, payload);

	STAILQ_INSERT_TAIL(&backlog->records, kept, entry);
	backlog->bytes += memory_of(backlog->pool, record);
	return kept;
}

void
backlog_pop(struct backlog *backlog)
{
	struct kept_record *kept = backlog_head(backlog);

	STAILQ_REMOVE_HEAD(&backlog->records, entry);
	backlog->bytes -= memory_of(backlog->pool, &kept->record);
	record_pool_put(backlog->pool, kept);
}
