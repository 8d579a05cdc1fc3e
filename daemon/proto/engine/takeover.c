/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/takeover.h"

#include "proto/engine/records.h"
#include "proto/engine/repair.h"
#include "proto/link/link.h"
#include "util/alloc.h"

/* Progress is reported in strides, which grow with the team since one host hears them all. */
#define STRIDE_BYTES_PER_HOST (32 * KIB)
#define MIN_STRIDE_BYTES (256 * KIB)
#define MAX_STRIDE_BYTES (16 * MIB)
#define MAX_UNREPORTED_OPS (1U << 20) /* so that positions can be compared, although they wrap */
#define MAX_LEAD_BLOCKS 256	      /* of a lane's other roles over ROLE_SEND */

struct epoch {
	struct epoch *older; /* NULL once this lane is past it */
	uint64_t start;
	uint64_t aggregators;
	struct owners owners;
};

struct takeover {
	struct epoch *newest;
	uint64_t proved; /* aggregators, lost ones included */
	uint32_t stride; /* columns */
	struct wire_standing own;
	struct wire_standing team; /* as the leader last said */
	bool own_is_news;

	/* On the leader. */
	struct wire_standing *reports; /* by place */
	bool has_news;
	uint32_t untold; /* the hosts at places 1 to this have yet to be sent `team` */
};

static uint32_t
leader_of(const struct lane *lane)
{
	return group_team_host(lane->layout, 0);
}

static void
begin_epoch(struct lane *lane, uint64_t start, uint64_t aggregators)
{
	struct epoch *epoch = must_alloc(1, sizeof(*epoch));

	*epoch = (struct epoch){lane->takeover->newest, start, aggregators,
				owners_schedule(lane->layout, aggregators)};
	lane->takeover->newest = epoch;
}

static void
free_epochs(struct epoch *epoch)
{
	for (struct epoch *older; epoch != NULL; epoch = older) {
		older = epoch->older;
		free(epoch->owners.nodes);
		free(epoch);
	}
}

void
takeover_init(struct lane *lane)
{
	const struct group_layout *layout = lane->layout;
	struct takeover *takeover = lane->takeover = must_alloc(1, sizeof(*takeover));
	uint32_t hosts = group_team_hosts(layout);
	uint64_t start = position_of(lane->setup.first_op, 0);

	takeover->proved = group_team_aggregators(layout);
	takeover->own = takeover->team =
		(struct wire_standing){.done = start, .aggregators = takeover->proved};
	takeover->stride =
		(uint32_t)CLAMP(hosts * STRIDE_BYTES_PER_HOST, MIN_STRIDE_BYTES, MAX_STRIDE_BYTES) /
		layout->block_bytes * layout->lanes;
	begin_epoch(lane, start, takeover->proved);
	if (!layout->has_takeover) {
		return;
	}
	lane->repairs = repairs_create(lane);
	if (leader_of(lane) == layout->self) {
		takeover->reports = must_alloc(hosts, sizeof(*takeover->reports));
		for (uint32_t place = 0; place < hosts; place++) {
			takeover->reports[place] = takeover->own;
		}
	}
}

void
takeover_destroy(struct lane *lane)
{
	if (lane->repairs != NULL) {
		repairs_destroy(lane);
	}
	free_epochs(lane->takeover->newest);
	free(lane->takeover->reports);
	free(lane->takeover);
}

/* Once the leader has left, no block that it has not passed can finish, whoever owns it. */
static bool
awaits_change(const struct lane *lane)
{
	return lane->takeover->team.asked != lane->takeover->team.decided &&
	       !lane->links[leader_of(lane)].closed;
}

static const struct owners *
owners_of(const struct lane *lane, enum role role, uint64_t position)
{
	const struct epoch *epoch = lane->takeover->newest;
	uint64_t sent = cursor_position(&lane->cursors[ROLE_SEND]);

	if (awaits_change(lane) && !position_before(position, lane->takeover->own.boundary)) {
		return NULL;
	}
	while (epoch->older != NULL && position_before(position, epoch->start)) {
		epoch = epoch->older;
	}
	/* A role far ahead would put off the next change, and all between needs repair. */
	if (epoch->aggregators != 0 && lane->repairs != NULL && role != ROLE_SEND &&
	    position_before(sent + (uint64_t)MAX_LEAD_BLOCKS * lane->layout->lanes, position)) {
		return NULL;
	}
	return &epoch->owners;
}

const struct owners *
takeover_owners(const struct lane *lane, enum role role, uint64_t position, uint32_t *blocks)
{
	const struct owners *owners = owners_of(lane, role, position);

	if (*blocks > 1 && owners_of(lane, role, position + *blocks - 1) != owners) {
		*blocks = 1;
	}
	return owners;
}

static uint64_t
furthest_position(const struct lane *lane)
{
	uint64_t furthest = cursor_position(&lane->cursors[0]);

	for (enum role role = 1; role < FLAT_ROLES; role++) {
		furthest = position_later(furthest, cursor_position(&lane->cursors[role]));
	}
	return furthest;
}

static uint64_t
done_position(const struct lane *lane)
{
	uint64_t done = cursor_position(&lane->cursors[0]);

	for (enum role role = 1; role < lane->roles; role++) {
		done = position_earlier(done, cursor_position(&lane->cursors[role]));
	}
	return done;
}

static bool
follow(struct lane *lane, const struct wire_standing *team)
{
	struct takeover *takeover = lane->takeover;

	if (team->decided != takeover->team.decided) {
		if (team->aggregators & ~takeover->proved || team->decided != takeover->own.asked) {
			return false;
		}
		begin_epoch(lane, team->boundary, team->aggregators);
	}
	if (team->asked != takeover->own.asked) {
		takeover->own.asked = team->asked;
		takeover->own.boundary = furthest_position(lane);
		takeover->own_is_news = true;
	}
	if (team->done != takeover->team.done) {
		repair_release(lane, team->done);
	}
	takeover->team = *team;
	return true;
}

/* Returns whether the team's standing has changed. */
static bool
lead(struct lane *lane)
{
	struct takeover *takeover = lane->takeover;
	struct wire_standing team = takeover->team, all = takeover->reports[0];
	bool all_wait = true;

	for (uint32_t place = 0; place < group_team_hosts(lane->layout); place++) {
		const struct wire_standing *report = &takeover->reports[place];

		if (!lane->links[group_team_host(lane->layout, place)].closed) {
			all.done = position_earlier(all.done, report->done);
			all.aggregators &= report->aggregators;
			all.boundary = position_later(all.boundary, report->boundary);
			all_wait &= report->asked == team.asked;
		}
	}
	team.done = all.done;
	if (team.asked != team.decided && all_wait) {
		team.decided = team.asked;
		team.boundary = all.boundary;
		team.aggregators = all.aggregators;
	} else if (team.asked == team.decided && all.aggregators != team.aggregators) {
		team.asked++;
	}
	return memcmp(&team, &takeover->team, sizeof(team)) != 0 && follow(lane, &team);
}

void
takeover_lose(struct lane *lane, uint32_t aggregator)
{
	if (!lane_has_lost(lane, aggregator)) {
		lane->lost |= group_aggregator_bit(lane->layout, aggregator);
		link_close(&lane->links[aggregator]);
		receiver_drop_held(&lane->links[aggregator]);
		repair_replay(lane, aggregator);
	}
}

void
takeover_note_close(struct lane *lane)
{
	lane->takeover->has_news = true;
}

bool
takeover_take(struct lane *lane, uint32_t host, const struct wire_record *record)
{
	struct takeover *takeover = lane->takeover;
	struct wire_standing standing;

	if (lane->repairs == NULL || !group_in_team(lane->layout, host)) {
		return false;
	}
	if ((record->flags & RECORD_TAKEOVER) != RECORD_STANDING) {
		return repair_take(lane, host, record);
	}
	if (record->bytes != sizeof(standing)) {
		return false;
	}
	memcpy(&standing, record_values(record), sizeof(standing));
	if (takeover->reports == NULL) {
		return host == leader_of(lane) && follow(lane, &standing);
	}
	takeover->reports[group_team_place(lane->layout, host)] = standing;
	takeover->has_news = true;
	return true;
}

static void
review_aggregators(struct lane *lane)
{
	struct takeover *takeover = lane->takeover;

	for (uint64_t left = lane->added & ~takeover->proved; left != 0; left &= left - 1) {
		uint32_t index = (uint32_t)__builtin_ctzll(left);

		takeover->proved |= (uint64_t)lane->links[lane->layout->hosts + index].proved
				    << index;
	}
	if (takeover->own.aggregators != (takeover->proved & ~lane->lost)) {
		takeover->own.aggregators = takeover->proved & ~lane->lost;
		takeover->own_is_news = true;
	}
}

static void
review_progress(struct lane *lane)
{
	struct takeover *takeover = lane->takeover;
	uint64_t done = done_position(lane);

	for (struct epoch *epoch = takeover->newest; epoch->older != NULL; epoch = epoch->older) {
		if (!position_before(done, epoch->start)) {
			free_epochs(epoch->older);
			epoch->older = NULL;
			break;
		}
	}
	if (repair_log_reaches(lane, takeover->own.done) ||
	    (done - takeover->own.done) >> 32 >= MAX_UNREPORTED_OPS) {
		done -= (uint32_t)done % takeover->stride;
		takeover->own_is_news |= done != takeover->own.done;
		takeover->own.done = done;
	}
}

static bool
tell(struct lane *lane, uint32_t host, const struct wire_standing *standing)
{
	struct wire_record record = {.bytes = sizeof(*standing), .flags = RECORD_STANDING};

	return lane->links[host].closed ||
	       link_put(&lane->links[host], STREAM_TRANSFER, &record, standing);
}

static bool
poll_as_leader(struct lane *lane)
{
	struct takeover *takeover = lane->takeover;
	bool worked = takeover->has_news || takeover->own_is_news;

	if (worked) {
		takeover->reports[0] = takeover->own;
		takeover->own_is_news = false;
		takeover->has_news = lead(lane);
	}
	if (takeover->has_news) {
		takeover->untold = group_team_hosts(lane->layout) - 1;
	}
	while (takeover->untold > 0 &&
	       tell(lane, group_team_host(lane->layout, takeover->untold), &takeover->team)) {
		takeover->untold--;
		worked = true;
	}
	return worked;
}

bool
takeover_poll(struct lane *lane)
{
	struct takeover *takeover = lane->takeover;
	bool worked = false;

	review_aggregators(lane);
	review_progress(lane);
	if (takeover->reports != NULL) {
		worked = poll_as_leader(lane);
	} else if (takeover->own_is_news && tell(lane, leader_of(lane), &takeover->own)) {
		takeover->own_is_news = false;
		worked = true;
	}
	return repair_poll(lane) || worked;
}

bool
takeover_is_settled(const struct lane *lane)
{
	return repair_is_idle(lane) && lane->takeover->untold == 0;
}
