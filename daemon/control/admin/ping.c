/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/ping.h"

#include "lcore/echo.h"
#include "proto/link/wire.h"
#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PINGS 32 /* at once, in both directions */
#define MAX_UNPRIVILEGED_PINGS 8
#define MIN_UNPRIVILEGED_INTERVAL_US 1000
#define AGREEMENT_NS (5 * NS_PER_S)
#define LONGEST_PING_NS ((PING_MAX_DURATION_MS + 2 * PING_MAX_WAIT_MS) * NS_PER_MS)
/* An answer is held for this long after the asking lcore has stopped spinning. */
#define ASLEEP_US 20000
#define SMALLEST_PROBE (IP_UDP_HEADER_BYTES + sizeof(struct wire_header))

struct ping {
	LIST_ENTRY(ping) entry;
	struct admin *admin;
	struct stats_connection *connection; /* at the asking end, until it has its answer */
	struct peer *peer; /* a reference at the asking end only; NULL once lost */
	struct daemon_info other;
	struct ping_terms terms;
	struct ping_answerer answerer; /* at the asking end */
	uint64_t deadline_ns;
	uint32_t local_mtu;
	bool on_lcore;
	struct echo echo;
};

static bool
asks(const struct ping *ping)
{
	return ping->echo.plan.count > 0;
}

/* The first release has one port, and lists none. */
static struct rail_info
rail_of(const struct daemon_info *daemon, uint32_t rail)
{
	if (rail == 0) {
		return (struct rail_info){.endpoint = daemon->endpoint,
					  .speed_mbps = daemon->speed_mbps,
					  .mtu = daemon->mtu};
	}
	return rail < daemon->rails.count ? daemon->rails.all[rail] : (struct rail_info){0};
}

/* NULL if this daemon lacks the rail. */
static struct transport *
transport_of(const struct ping *ping)
{
	const struct lcores *lcores = ping->admin->self->lcores;

	return ping->terms.rail < lcores->rail_count ? lcores->rails[ping->terms.rail].transport
						     : NULL;
}

static uint32_t
count_pings(const struct admin *admin)
{
	const struct ping *ping;
	uint32_t count = 0;

	LIST_FOREACH (ping, &admin->pings, entry) {
		count += !ping->echo.cancelled;
	}
	return count;
}

static struct ping *
ping_create(struct admin *admin, struct peer *peer, const struct message *opening)
{
	struct ping *ping = must_alloc(1, sizeof(*ping));

	*ping = (struct ping){
		.admin = admin, .peer = peer, .terms = opening->ping_terms, .echo.id = opening->id};
	ping->deadline_ns = admin->self->now_ns + AGREEMENT_NS;
	LIST_INSERT_HEAD(&admin->pings, ping, entry);
	return ping;
}

void
ping_end(struct ping *ping)
{
	struct transport *nic = transport_of(ping);

	if (ping->connection != NULL) {
		ping->connection->ping = NULL;
		ping->connection = NULL;
	}
	if (ping->on_lcore) {
		ping->echo.cancelled = true;
		return;
	}
	if (asks(ping)) {
		peer_send(ping->peer, &(struct message){MESSAGE_PING_CLOSE, .id = ping->echo.id});
		peer_put(ping->peer);
	}
	if (ping->echo.path != NULL) {
		nic->ops->close_path(nic, ping->echo.path);
	}
	LIST_REMOVE(ping, entry);
	free(ping);
}

static void
ping_fail(struct ping *ping, const char *reason)
{
	if (ping->connection != NULL) {
		stats_answer(
			ping->connection,
			stats_refusal(
				"Cannot ping the daemon at %s: %s%s", ping->peer->address, reason,
				reason[0] != '\0' && strchr(reason, '\0')[-1] == '.' ? "" : "."));
	}
	ping_end(ping);
}

static int
start_echo(struct ping *ping, struct error *error)
{
	struct self *self = ping->admin->self;
	const struct ping_terms *terms = &ping->terms;
	struct rail_info far = rail_of(&ping->peer->info, terms->rail);
	struct transport *nic = transport_of(ping);
	struct echo *echo = &ping->echo;
	uint32_t queue = asks(ping) ? terms->lane : 0;

	ping->other = ping->peer->info;
	if (nic == NULL || !endpoint_is_set(&far.endpoint)) {
		return error_set(error, -ENODEV, "%s has no port%.0u; set port%.0u.device there",
				 nic == NULL ? self->info.name : ping->other.name, terms->rail,
				 terms->rail);
	}
	if (asks(ping) && !ping->answerer.knows_terms && (terms->lane > 0 || terms->hold_us > 0)) {
		return error_set(error, -ENOTSUP, "it is too old for this test; upgrade sml there");
	}
	if (ping->other.id == self->info.id) {
		return error_set(error, -EINVAL, "that is this daemon; name another host");
	}
	if (nic->ops->open_path(nic, &far.endpoint, NULL, &echo->path, error) != 0) {
		return error->code;
	}
	ping->local_mtu = rail_of(&ping->peer->greeting->info, terms->rail).mtu;
	echo->queue = nic->ops->get_queue(nic, queue);
	echo->lane = asks(ping) ? 0 : terms->lane;
	echo->hold_ns = terms->hold_us * NS_PER_US;
	echo->compares = ping->answerer.knows_terms;
	echo->max_bytes = ping->local_mtu - IP_UDP_HEADER_BYTES;
	echo->message.type = LCORE_ECHO;
	ping->on_lcore = true;
	ping->deadline_ns = self->now_ns + LONGEST_PING_NS;
	mailbox_post(
		&self->lcores->lcore[self->lcores->rails[terms->rail].lcores.first + queue].inbox,
		&echo->message.entry);
	return 0;
}

static uint64_t
count_malformed(struct transport *nic)
{
	struct transport_stats stats;

	nic->ops->get_stats(nic, &stats);
	return stats.total.rx_malformed;
}

static void
agree_to_answer(struct admin *admin, struct peer *peer, const struct message *opening)
{
	struct message answer = {MESSAGE_PING_READY, .id = opening->id};
	struct error *error = &answer.failure.error;

	if (admin->self->settings->is_private && !groups_have_node(admin->groups, peer)) {
		error_set(error, -EACCES,
			  "it is a private daemon, which answers only its own job's hosts");
	} else if (count_pings(admin) >= MAX_PINGS || admin->self->stopping) {
		error_set(error, -EBUSY, "it is stopping or has too many pings; try again");
	} else {
		struct ping *ping = ping_create(admin, peer, opening);

		if (start_echo(ping, error) == 0) {
			answer.ping_answerer =
				(struct ping_answerer){true, count_malformed(transport_of(ping))};
		} else {
			ping_end(ping);
		}
	}
	peer_send(peer, &answer);
}

void
ping_on_message(struct admin *admin, struct peer *peer, const struct message *message)
{
	struct error error = message->failure.error;
	struct ping *ping;

	if (message->type == MESSAGE_PING_OPEN) {
		agree_to_answer(admin, peer, message);
		return;
	}
	LIST_FOREACH (ping, &admin->pings, entry) {
		if (ping->peer == peer && ping->echo.id == message->id) {
			break;
		}
	}
	if (ping != NULL && message->type == MESSAGE_PING_CLOSE && !asks(ping)) {
		ping_end(ping);
	} else if (ping != NULL && message->type == MESSAGE_PING_READY && !ping->on_lcore) {
		ping->answerer = message->ping_answerer;
		if (error.code != 0 || start_echo(ping, &error) != 0) {
			ping_fail(ping, error.text);
		}
	}
}

static json_t *
describe_result(const struct ping *ping)
{
	const struct echo_result *result = &ping->echo.result;
	struct rail_info far = rail_of(&ping->other, ping->terms.rail);
	struct transport *nic = transport_of(ping);
	char address[ENDPOINT_TEXT_BYTES];
	struct error problem = {0};
	json_t *reply;

	nic->ops->check_path(nic, ping->echo.path, &problem);
	reply = json_pack("{ss ss sb ss}", "host", ping->other.name, "address",
			  endpoint_address(&far.endpoint, address), "reached", result->reached,
			  "problem", problem.text);
	ADD_MEMBER(reply, &far.endpoint, udp_port);
	add_count(reply, "local_mtu", ping->local_mtu);
	add_count(reply, "remote_mtu", far.mtu);
	add_count(reply, "remote_speed_mbps", far.speed_mbps);
	add_count(reply, "remote_malformed", ping->answerer.malformed);
	add_count(reply, "size", ping->echo.plan.bytes + IP_UDP_HEADER_BYTES);
	ADD_MEMBER(reply, result, sent);
	ADD_MEMBER(reply, result, received);
	ADD_MEMBER(reply, result, damaged);
	ADD_MEMBER(reply, result, rtt_min_ns);
	add_count(reply, "rtt_mean_ns", result->rtt_sum_ns / MAX(result->received, 1));
	ADD_MEMBER(reply, result, rtt_max_ns);
	ADD_MEMBER(reply, result, elapsed_ns);
	return reply;
}

void
ping_on_lcore_done(struct lcore_message *message)
{
	struct ping *ping = CONTAINER_OF(message, struct ping, echo.message);

	ping->on_lcore = false;
	if (ping->connection != NULL) {
		stats_answer(ping->connection, describe_result(ping));
	}
	ping_end(ping);
}

json_t *
ping_start(struct stats_connection *connection, json_t *request)
{
	uint32_t limit = connection->viewer.privileged ? MAX_PINGS : MAX_UNPRIVILEGED_PINGS;
	int count = 100, window = PING_MAX_WINDOW, interval_us = 2000;
	int duration_ms = PING_MAX_DURATION_MS, wait_ms = 1000, rail = 0, lcore = 0, asleep = 0;
	struct message opening = {.type = MESSAGE_PING_OPEN};
	struct admin *admin = connection->admin;
	json_int_t size = SMALLEST_PROBE;
	const char *host = "";
	struct ping *ping;
	struct rail_info near;

	json_unpack(request, "{s?s s?i s?I s?i s?i s?i s?i s?i s?i s?b}", "host", &host, "count",
		    &count, "size", &size, "window", &window, "interval_us", &interval_us,
		    "duration_ms", &duration_ms, "wait_ms", &wait_ms, "rail", &rail, "lcore",
		    &lcore, "asleep", &asleep);
	near = rail_of(&admin->self->info, (uint32_t)rail);
	if (host[0] == '\0' || strlen(host) >= PEER_ADDRESS_BYTES) {
		return stats_refusal("\"host\" must be a daemon's HOST or HOST:PORT.");
	}
	if ((uint32_t)rail >= admin->self->lcores->rail_count) {
		return stats_refusal(
			"This daemon has no port%.0d to ping from. Set port%.0d.device.", rail,
			rail);
	}
	if ((uint32_t)lcore >= admin->self->lcores->rails[rail].lcores.count) {
		return stats_refusal("\"lcore\" must be under %u.",
				     admin->self->lcores->rails[rail].lcores.count);
	}
	if (asleep && (size != SMALLEST_PROBE || count > 1)) {
		return stats_refusal("\"asleep\" takes a \"count\" of 1, and no \"size\".");
	}
	if (count_pings(admin) >= limit || admin->self->stopping) {
		return stats_refusal("The daemon is stopping or has too many pings. Try again.");
	}
	if (size < (json_int_t)SMALLEST_PROBE || size > near.mtu) {
		return stats_refusal("\"size\" must be from %zu to %u.", SMALLEST_PROBE, near.mtu);
	}
	if (interval_us < MIN_UNPRIVILEGED_INTERVAL_US && !connection->viewer.privileged) {
		return stats_refusal(
			"Only root and the daemon's user may send probes less than %d us apart, "
			"since that takes the link from running jobs. Try sudo.",
			MIN_UNPRIVILEGED_INTERVAL_US);
	}
	randombytes_buf(&opening.id, sizeof(opening.id));
	opening.ping_terms = (struct ping_terms){
		(uint32_t)rail, (uint32_t)lcore,
		asleep ? MIN(admin->self->settings->lcores.spin_us + ASLEEP_US, PING_MAX_HOLD_US)
		       : 0};
	ping = connection->ping =
		ping_create(admin, peer_get(admin->groups->services.peers, host, 0), &opening);
	randombytes_buf(ping->echo.pattern, sizeof(ping->echo.pattern));
	ping->connection = connection;
	ping->echo.plan = (struct echo_plan){
		(uint32_t)count,	 (uint32_t)size - IP_UDP_HEADER_BYTES,
		(uint32_t)window,	 MIN(interval_us * NS_PER_US, duration_ms * NS_PER_MS),
		duration_ms * NS_PER_MS, wait_ms * NS_PER_MS};
	peer_send(ping->peer, &opening);
	return NULL;
}

void
pings_on_peer_lost(struct admin *admin, const struct peer *peer)
{
	struct ping *ping, *next;

	LIST_FOREACH_SAFE (ping, &admin->pings, entry, next) {
		if (ping->peer == peer) {
			bool stays = ping->on_lcore;
			struct error reason;

			error_set(&reason, -ECONNRESET,
				  "%s. Check that smld runs there, and that its TCP port is open.",
				  peer->reason.text);
			ping_fail(ping, reason.text);
			if (stays) {
				ping->peer = NULL;
			}
		}
	}
}

void
pings_tick(struct admin *admin)
{
	struct ping *ping, *next;

	LIST_FOREACH_SAFE (ping, &admin->pings, entry, next) {
		if (admin->self->stopping) {
			ping_fail(ping, "this daemon is stopping");
		} else if (admin->self->now_ns >= ping->deadline_ns) {
			ping_fail(ping, "it does not answer on its TCP port");
		}
	}
}
