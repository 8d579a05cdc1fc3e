/* SPDX-License-Identifier: Apache-2.0 */
/*
 * "ping": probes over the data path to another daemon, which answers them only after it has agreed
 * to over the control connection.
 */
#include "control/stats.h"

#include "core/echo.h"
#include "core/text.h"
#include "core/util.h"
#include "proto/wire.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PINGS 32 /* at once, in both directions */
#define MAX_UNPRIVILEGED_PINGS 8
#define MAX_DURATION_MS 60000
#define MAX_WAIT_MS 5000
#define MAX_WINDOW 4096
#define MIN_UNPRIVILEGED_INTERVAL_US 1000
#define AGREEMENT_NS (5 * NS_PER_S)
#define LONGEST_PING_NS ((MAX_DURATION_MS + 2 * MAX_WAIT_MS) * NS_PER_MS)
#define SMALLEST_PROBE (IP_UDP_HEADER_BYTES + sizeof(struct wire_header))

struct ping {
	LIST_ENTRY(ping) entry;
	struct control *control;
	struct asker *asker; /* NULL at the answering end, and once the asker has its answer */
	struct peer *peer;   /* a reference at the asking end only; NULL once lost */
	struct daemon_info other;
	uint64_t deadline_ns;
	bool on_lcore;
	struct echo echo;
};

static bool
asks(const struct ping *ping)
{
	return ping->echo.plan.count > 0;
}

static uint32_t
count_pings(const struct control *control)
{
	const struct ping *ping;
	uint32_t count = 0;

	LIST_FOREACH (ping, &control->pings, entry) {
		count += !ping->echo.cancelled;
	}
	return count;
}

static struct ping *
ping_create(struct peer *peer, uint64_t id, uint64_t lifetime_ns)
{
	struct ping *ping = control_alloc(1, sizeof(*ping));

	ping->control = peer->control;
	ping->peer = peer;
	ping->deadline_ns = clock_now_ns() + lifetime_ns;
	ping->echo.id = id;
	LIST_INSERT_HEAD(&peer->control->pings, ping, entry);
	return ping;
}

/* Frees it, now or once the lcore has handed it back. */
static void
ping_end(struct ping *ping)
{
	ping->asker = NULL;
	if (ping->on_lcore) {
		ping->echo.cancelled = true;
		return;
	}
	if (asks(ping)) {
		peer_send(ping->peer, message_about("ping_close", ping->echo.id));
		peer_put(ping->peer);
	}
	if (ping->echo.neighbour != NULL) {
		port_neighbour_put(ping->control->port, ping->echo.neighbour);
	}
	LIST_REMOVE(ping, entry);
	free(ping);
}

static void
ping_fail(struct ping *ping, const char *reason)
{
	if (ping->asker != NULL) {
		stats_refuse(ping->asker, "Cannot ping the daemon at %s: %s%s", ping->peer->address,
			     reason,
			     reason[0] != '\0' && strchr(reason, '\0')[-1] == '.' ? "" : ".");
	}
	ping_end(ping);
}

static int
lend_to_lcore(struct ping *ping, struct error *error)
{
	struct control *control = ping->control;
	struct echo *echo = &ping->echo;

	ping->other = ping->peer->info;
	if (control->port == NULL || ping->other.ip == 0) {
		return error_set(error, -ENODEV, "%s has no port; set port.device there",
				 control->port == NULL ? control->self.name : ping->other.name);
	}
	if (ping->other.id == control->self.id) {
		return error_set(error, -EINVAL, "that is this daemon; name another host");
	}
	if (port_neighbour_get(control->port, ping->other.ip, NULL, &echo->neighbour, error) != 0) {
		return error->code;
	}
	echo->udp_port = (uint16_t)ping->other.udp_port;
	echo->max_bytes = control->self.mtu - IP_UDP_HEADER_BYTES;
	echo->message.type = LCORE_ECHO;
	ping->on_lcore = true;
	ping->deadline_ns = clock_now_ns() + LONGEST_PING_NS;
	mailbox_post(&control->lcores->lcore[0].inbox, &echo->message.letter);
	return 0;
}

static struct ping *
find_ping(const struct peer *peer, struct fields *fields)
{
	uint64_t id = field_id(fields, "id");
	struct ping *ping;

	LIST_FOREACH (ping, &peer->control->pings, entry) {
		if (ping->peer == peer && ping->echo.id == id) {
			return ping;
		}
	}
	return NULL;
}

void
ping_on_open(struct peer *peer, struct fields *fields)
{
	uint64_t id = field_id(fields, "id");
	json_t *answer = message_about("ping_ready", id);
	struct error error;

	if (count_pings(peer->control) >= MAX_PINGS || peer->control->stopping) {
		error_set(&error, -EBUSY, "it is stopping or has too many pings; try again");
		with_error(answer, &error);
	} else {
		struct ping *ping = ping_create(peer, id, 0);

		if (lend_to_lcore(ping, &error) != 0) {
			with_error(answer, &error);
			ping_end(ping);
		}
	}
	peer_send(peer, answer);
}

void
ping_on_ready(struct peer *peer, struct fields *fields)
{
	struct ping *ping = find_ping(peer, fields);
	struct error error;

	if (ping == NULL || ping->on_lcore) {
		return;
	}
	if (json_object_get(fields->message, "code") != NULL) {
		field_error(fields, &error);
	} else if (lend_to_lcore(ping, &error) == 0) {
		return;
	}
	ping_fail(ping, error.text);
}

void
ping_on_close(struct peer *peer, struct fields *fields)
{
	struct ping *ping = find_ping(peer, fields);

	if (ping != NULL && !asks(ping)) {
		ping_end(ping);
	}
}

static json_t *
describe_result(const struct ping *ping)
{
	const struct echo_result *result = &ping->echo.result;
	const struct control *control = ping->control;
	char ip[IP_TEXT_BYTES], problem[IPC_ERROR_BYTES] = "";
	struct error error;
	json_t *reply;

	if (port_neighbour_check(control->port, ping->echo.neighbour, &error) != 0) {
		text_escape(problem, sizeof(problem), error.text);
	}
	reply = json_pack("{ss ss sb ss}", "host", ping->other.name, "address",
			  text_of_ip(ping->other.ip, ip), "reached", result->reached, "problem",
			  problem);
	PUT_MEMBER(reply, &ping->other, udp_port);
	put_count(reply, "local_mtu", control->self.mtu);
	put_count(reply, "remote_mtu", ping->other.mtu);
	put_count(reply, "size", ping->echo.plan.bytes + IP_UDP_HEADER_BYTES);
	PUT_MEMBER(reply, result, sent);
	PUT_MEMBER(reply, result, received);
	PUT_MEMBER(reply, result, rtt_min_ns);
	put_count(reply, "rtt_mean_ns", result->rtt_sum_ns / MAX(result->received, 1));
	PUT_MEMBER(reply, result, rtt_max_ns);
	PUT_MEMBER(reply, result, elapsed_ns);
	return reply;
}

void
ping_on_lcore_done(struct lcore_message *message)
{
	struct ping *ping = CONTAINER_OF(message, struct ping, echo.message);

	ping->on_lcore = false;
	if (ping->asker != NULL) {
		stats_answer(ping->asker, describe_result(ping));
	}
	ping_end(ping);
}

static bool
read_plan(struct asker *asker, json_t *request, struct echo_plan *plan)
{
	uint32_t size = SMALLEST_PROBE, interval_us = 2000, duration_ms = MAX_DURATION_MS;
	uint32_t wait_ms = 1000;

	*plan = (struct echo_plan){.count = 100, .window = MAX_WINDOW};
	if (!stats_read_number(asker, request, "count", 1, INT32_MAX, &plan->count) ||
	    !stats_read_number(asker, request, "size", SMALLEST_PROBE, asker->control->self.mtu,
			       &size) ||
	    !stats_read_number(asker, request, "window", 1, MAX_WINDOW, &plan->window) ||
	    !stats_read_number(asker, request, "interval_us", 0, INT32_MAX, &interval_us) ||
	    !stats_read_number(asker, request, "duration_ms", 1, MAX_DURATION_MS, &duration_ms) ||
	    !stats_read_number(asker, request, "wait_ms", 1, MAX_WAIT_MS, &wait_ms)) {
		return false;
	}
	if (interval_us < MIN_UNPRIVILEGED_INTERVAL_US && !asker->viewer.privileged) {
		stats_refuse(
			asker,
			"Only root and the daemon's user may send probes less than %d us apart, "
			"since that takes the link from running jobs. Try sudo.",
			MIN_UNPRIVILEGED_INTERVAL_US);
		return false;
	}
	plan->bytes = size - IP_UDP_HEADER_BYTES;
	plan->duration_ns = duration_ms * NS_PER_MS;
	plan->interval_ns = MIN(interval_us * NS_PER_US, plan->duration_ns);
	plan->wait_ns = wait_ms * NS_PER_MS;
	return true;
}

void
stats_on_ping(struct asker *asker, json_t *request)
{
	const char *host = json_string_value(json_object_get(request, "host"));
	uint32_t limit = asker->viewer.privileged ? MAX_PINGS : MAX_UNPRIVILEGED_PINGS;
	struct control *control = asker->control;
	struct echo_plan plan;
	struct ping *ping;
	uint64_t id;

	if (host == NULL || host[0] == '\0' || strlen(host) >= PEER_ADDRESS_BYTES) {
		stats_refuse(asker, "\"host\" must be a daemon's HOST or HOST:PORT.");
	} else if (control->port == NULL) {
		stats_refuse(asker, "This daemon has no port to ping from. Set port.device.");
	} else if (count_pings(control) >= limit || control->stopping) {
		stats_refuse(asker, "The daemon is stopping or has too many pings. Try again.");
	} else if (read_plan(asker, request, &plan)) {
		randombytes_buf(&id, sizeof(id));
		ping = ping_create(peer_get(control, host), id, AGREEMENT_NS);
		ping->asker = asker;
		ping->echo.plan = plan;
		peer_send(ping->peer, message_about("ping_open", id));
	}
}

void
pings_forget(const struct asker *asker)
{
	struct ping *ping, *next;

	LIST_FOREACH_SAFE (ping, &asker->control->pings, entry, next) {
		if (ping->asker == asker) {
			ping_end(ping);
		}
	}
}

void
pings_peer_lost(struct peer *peer)
{
	struct ping *ping, *next;

	LIST_FOREACH_SAFE (ping, &peer->control->pings, entry, next) {
		if (ping->peer == peer) {
			bool lingers = ping->on_lcore;
			struct error reason;

			error_set(&reason, -ECONNRESET,
				  "%s. Check that smld runs there, and that its TCP port is open.",
				  peer->reason.text);
			ping_fail(ping, reason.text);
			if (lingers) {
				ping->peer = NULL;
			}
		}
	}
}

void
pings_tick(struct control *control)
{
	struct ping *ping, *next;

	LIST_FOREACH_SAFE (ping, &control->pings, entry, next) {
		if (control->stopping) {
			ping_fail(ping, "this daemon is stopping");
		} else if (clock_now_ns() >= ping->deadline_ns) {
			ping_fail(ping, "it does not answer on its TCP port");
		}
	}
}
