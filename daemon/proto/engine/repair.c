/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/repair.h"

#include "proto/engine/records.h"
#include "util/alloc.h"

#include <search.h>

#define MAX_LOG_BYTES (64 * MIB)
#define WHOLE_TEAM NO_NODE /* but for this host */
#define POLL_RECORDS 256

/* A block that this host sums, or whose result it has been sent. */
struct repair {
	uint64_t position; /* first, as the tree's key */
	LIST_ENTRY(repair) entry;
	struct kept_record *result;
	struct kept_record **contributions; /* by place in the team; NULL unless it is gathering */
	uint32_t arrived;
};

struct repairs {
	struct backlog log[STREAM_TRANSFER]; /* by stream, each in the order of its blocks */
	uint64_t newest;		     /* position in the logs */
	uint64_t released;
	struct backlog outbox;
	void *by_position; /* for tsearch() */
	LIST_HEAD(, repair) all;
};

static uint64_t
position_of_record(const struct wire_record *record)
{
	return position_of(record->op, record->column);
}

static int
compare_positions(const void *one, const void *other)
{
	uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;

	return (a > b) - (a < b);
}

struct repairs *
repairs_create(struct lane *lane)
{
	struct repairs *repairs = must_alloc(1, sizeof(*repairs));

	backlog_init(&repairs->log[STREAM_UP], &lane->pool);
	backlog_init(&repairs->log[STREAM_DOWN], &lane->pool);
	backlog_init(&repairs->outbox, &lane->pool);
	repairs->released = position_of(lane->setup.first_op, 0);
	return repairs;
}

static void
free_contributions(struct lane *lane, struct repair *repair)
{
	for (uint32_t i = 0; repair->contributions != NULL && i < group_team_hosts(lane->layout);
	     i++) {
		record_pool_put(&lane->pool, repair->contributions[i]);
	}
	free((void *)repair->contributions);
	repair->contributions = NULL;
}

static void
forget(struct lane *lane, struct repair *repair)
{
	tdelete(repair, &lane->repairs->by_position, compare_positions);
	LIST_REMOVE(repair, entry);
	free_contributions(lane, repair);
	record_pool_put(&lane->pool, repair->result);
	free(repair);
}

void
repairs_destroy(struct lane *lane)
{
	struct repairs *repairs = lane->repairs;
	struct repair *repair, *next;

	LIST_FOREACH_SAFE (repair, &repairs->all, entry, next) {
		forget(lane, repair);
	}
	backlog_clear(&repairs->log[STREAM_UP]);
	backlog_clear(&repairs->log[STREAM_DOWN]);
	backlog_clear(&repairs->outbox);
	free(repairs);
}

static struct repair *
find(const struct lane *lane, uint64_t position)
{
	struct repair **found =
		(struct repair **)tfind(&position, &lane->repairs->by_position, compare_positions);

	return found != NULL ? *found : NULL;
}

static struct repair *
find_or_create(struct lane *lane, uint64_t position)
{
	struct repair *repair = find(lane, position);

	if (repair == NULL) {
		repair = must_alloc(1, sizeof(*repair));
		repair->position = position;
		must_have(tsearch(repair, &lane->repairs->by_position, compare_positions));
		LIST_INSERT_HEAD(&lane->repairs->all, repair, entry);
	}
	return repair;
}

static void
queue(struct lane *lane, uint32_t to, uint8_t kind, const struct kept_record *kept)
{
	struct kept_record *copy =
		backlog_push(&lane->repairs->outbox, &kept->record, kept->payload);

	copy->record.flags |= kind;
	copy->node = to;
}

/* In a rack the sum is only for the block's owner, which is this host. */
static void
sum(struct lane *lane, struct repair *repair, const struct reduce_format *format)
{
	const struct group_layout *layout = lane->layout;
	const struct tree *tree = &layout->tree;
	struct wire_record record = repair->contributions[0]->record;
	uint32_t hosts = group_team_hosts(layout);
	size_t count = reduce_wire_count(format, record.bytes);

	for (uint32_t i = 0; i < hosts; i++) {
		/* The calls differ, which lane 0 is about to report. */
		if (!record_matches(&repair->contributions[i]->record, &record)) {
			return;
		}
		record.flags &= repair->contributions[i]->record.flags;
		lane->partials[i] = record_values(&repair->contributions[i]->record);
	}
	if (layout->sums_in_racks) {
		reduce_rack(format, lane->partials,
			    &tree->host_ranks[tree->start[tree->branch_of[layout->self]]], hosts,
			    lane->scratch, count);
	} else {
		reduce_hosts(format, lane->partials, layout->ranks_of_host, hosts, lane->scratch,
			     count);
	}
	repair->result = record_pool_copy(&lane->pool, &record, lane->scratch);
	free_contributions(lane, repair);
	if (!layout->sums_in_racks) {
		queue(lane, WHOLE_TEAM, RECORD_RESULT, repair->result);
	}
}

bool
repair_take(struct lane *lane, uint32_t host, const struct wire_record *record)
{
	uint32_t hosts = group_team_hosts(lane->layout),
		 place = group_team_place(lane->layout, host);
	struct wire_record plain = *record;
	struct reduce_format format;
	struct repair *repair;

	if (!record_read_format(record, &format)) {
		return false;
	}
	if (position_before(position_of_record(record), lane->repairs->released)) {
		return true;
	}
	plain.flags &= RECORD_ZERO;
	repair = find_or_create(lane, position_of_record(record));
	if (repair->result != NULL) {
		return false;
	}
	if ((record->flags & RECORD_TAKEOVER) == RECORD_RESULT) {
		repair->result = record_pool_copy(&lane->pool, &plain, record_payload(record));
		return true;
	}
	if (repair->contributions == NULL) {
		repair->contributions = (struct kept_record **)must_alloc(hosts, sizeof(void *));
	}
	if (repair->contributions[place] != NULL) {
		return false;
	}
	repair->contributions[place] =
		record_pool_copy(&lane->pool, &plain, record_payload(record));
	if (++repair->arrived == hosts) {
		sum(lane, repair, &format);
	}
	return true;
}

const struct wire_record *
repair_find(struct lane *lane, const struct wire_record *block)
{
	const struct repair *repair = find(lane, position_of_record(block));

	return repair != NULL && repair->result != NULL ? &repair->result->record : NULL;
}

/* An aggregator's turns may be every nth one, so they are mixed before hosts share them. */
static uint32_t
substitute_for(const struct lane *lane, const struct wire_record *record)
{
	uint32_t turn = lane_turn(lane, record->op, record->column, 1);

	return group_team_host(lane->layout,
			       lane->layout->sums_in_racks ? turn : turn * 0x9e3779b1U >> 16);
}

static void
resend(struct lane *lane, enum stream_id stream, const struct kept_record *kept)
{
	if (stream == STREAM_UP) {
		queue(lane, substitute_for(lane, &kept->record), RECORD_CONTRIBUTION, kept);
	} else {
		queue(lane, WHOLE_TEAM, RECORD_RESULT, kept);
	}
}

bool
repair_log_has_room(const struct lane *lane, enum stream_id stream)
{
	return lane->repairs->log[stream].bytes < MAX_LOG_BYTES;
}

void
repair_log(struct lane *lane, uint32_t aggregator, enum stream_id stream,
	   const struct wire_record *record, const void *payload)
{
	struct kept_record *kept = backlog_push(&lane->repairs->log[stream], record, payload);

	kept->node = aggregator;
	if (stream == STREAM_UP) {
		lane->repairs->newest = position_of_record(record);
	}
	if (lane_has_lost(lane, aggregator)) {
		resend(lane, stream, kept);
	}
}

bool
repair_log_reaches(const struct lane *lane, uint64_t position)
{
	return backlog_head(&lane->repairs->log[STREAM_UP]) != NULL &&
	       !position_before(lane->repairs->newest, position);
}

void
repair_replay(struct lane *lane, uint32_t aggregator)
{
	const struct kept_record *kept;

	for (enum stream_id stream = STREAM_UP; stream <= STREAM_DOWN; stream++) {
		STAILQ_FOREACH(kept, &lane->repairs->log[stream].records, entry)
		{
			if (kept->node == aggregator) {
				resend(lane, stream, kept);
			}
		}
	}
}

void
repair_release(struct lane *lane, uint64_t position)
{
	struct repairs *repairs = lane->repairs;
	const struct kept_record *kept;
	struct repair *repair, *next;

	repairs->released = position;
	for (enum stream_id stream = STREAM_UP; stream <= STREAM_DOWN; stream++) {
		while ((kept = backlog_head(&repairs->log[stream])) != NULL &&
		       position_before(position_of_record(&kept->record), position)) {
			backlog_pop(&repairs->log[stream]);
		}
	}
	LIST_FOREACH_SAFE (repair, &repairs->all, entry, next) {
		if (position_before(repair->position, position)) {
			forget(lane, repair);
		}
	}
}

/* A host that has left needs nothing more. */
static bool
send_to(struct lane *lane, uint32_t host, const struct kept_record *kept)
{
	if (kept->node == lane->layout->self) {
		repair_take(lane, host, &kept->record);
	}
	return host == lane->layout->self || lane->links[host].closed ||
	       records_send(lane, host, STREAM_TRANSFER, &kept->record, kept->payload);
}

bool
repair_poll(struct lane *lane)
{
	struct kept_record *kept;
	uint32_t sent = 0;

	while (sent < POLL_RECORDS && (kept = backlog_head(&lane->repairs->outbox)) != NULL) {
		bool to_team = kept->node == WHOLE_TEAM;

		if (!send_to(lane,
			     to_team ? group_team_host(lane->layout, kept->progress) : kept->node,
			     kept)) {
			break;
		}
		if (!to_team || ++kept->progress == group_team_hosts(lane->layout)) {
			backlog_pop(&lane->repairs->outbox);
		}
		sent++;
	}
	return sent > 0;
}

bool
repair_is_idle(const struct lane *lane)
{
	return backlog_head(&lane->repairs->log[STREAM_UP]) == NULL &&
	       backlog_head(&lane->repairs->outbox) == NULL;
}
