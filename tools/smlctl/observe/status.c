/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/view.h"
#include "tools/smlctl/observe/waiting.h"
#include "tools/smlctl/observe/words.h"

#include <string.h>

#define MIN_TX_DROPS 100
#define MIN_TX_DROP_SHARE 0.001

static void
show_port(const json_t *port, const char *heading)
{
	print_wrapped(heading, "%s at %s, %s, %s, MTU %.0f, steering %s", text_of(port, "device"),
		      text_of(port, "address"), flag_of(port, "link_up") ? "up" : "LINK DOWN",
		      of_speed(real_of(port, "speed_mbps") * 1e6).text, real_of(port, "mtu"),
		      text_of(port, "steering"));
	if (flag_of(port, "address_conflict")) {
		print_line("         ANOTHER DEVICE CLAIMS THIS ADDRESS");
	}
}

static void
show_rails(const json_t *status)
{
	double moved = 0;
	json_t *entry;
	size_t index;

	json_array_foreach (json_object_get(status, "rails"), index, entry) {
		char heading[32];

		snprintf(heading, sizeof(heading), "Rail %-4zu", index);
		show_port(entry, heading);
	}
	json_array_foreach (json_object_get(status, "groups"), index, entry) {
		moved += real_of(entry, "moved_links");
	}
	if (moved > 0) {
		print_line(
			"         LINKS HAVE LEFT A RAIL THAT GIVES NO ANSWER; the log says which");
	}
}

static void
show_ports(const json_t *status)
{
	const json_t *port = json_object_get(status, "port");
	const json_t *pool = fullest_pool(status);
	const json_t *counters = json_object_get(status, "counters");

	if (text_of(port, "device")[0] == '\0') {
		print_line("Port     none, so groups are limited to this host");
		return;
	}
	if (json_array_size(json_object_get(status, "rails")) > 1) {
		show_rails(status);
	} else {
		show_port(port, "Port     ");
	}
	print_wrapped("Traffic  ", "sent %s in %s packets (%s again), received %s",
		      of_bytes(real_of(counters, "tx_bytes")).text,
		      of_count(real_of(counters, "tx_packets")).text,
		      of_count(real_of(counters, "retransmits")).text,
		      of_bytes(real_of(counters, "rx_bytes")).text);
	print_line("Buffers  %.0f of %.0f free; groups have reserved %s of their limit",
		   real_of(pool, "free"), real_of(pool, "buffers"),
		   of_share(share(real_of(pool, "lent"), real_of(pool, "lendable"))).text);
}

/* Every join drops a few packets while ARP answers, and they are sent again. */
static bool
needs_action(const json_t *counters, const char *key)
{
	double count = real_of(counters, key);

	if (same(key, "tx_dropped")) {
		return count >= MIN_TX_DROPS &&
		       count >= MIN_TX_DROP_SHARE * real_of(counters, "tx_packets");
	}
	return count > 0;
}

static void
show_trouble(const json_t *counters)
{
	static const char *const keys[] = {
		"nic_missed",	   "nic_no_buffer",   "nic_rx_errors",	 "nic_tx_errors",
		"rx_malformed",	   "rx_dropped",      "rx_test_dropped", "rx_invalid",
		"rx_rejected",	   "tx_dropped",      "groups_failed",	 "joins_refused",
		"clients_refused", "clients_dropped", "peers_rejected",	 "rx_forged",
		"rx_replayed",	   "rail_moves",
	};
	char list[1024] = "";

	for (size_t i = 0; i < sizeof(keys) / sizeof(keys[0]); i++) {
		size_t used = strlen(list);

		if (needs_action(counters, keys[i])) {
			snprintf(list + used, sizeof(list) - used, " %s=%.0f", keys[i],
				 real_of(counters, keys[i]));
		}
	}
	print_wrapped("Errors   ", "%s", list[0] != '\0' ? list + 1 : "none");
}

static void
show_lcores(const json_t *status)
{
	char list[1024] = "";
	json_t *lcore;
	size_t index;

	json_array_foreach (json_object_get(status, "lcores"), index, lcore) {
		double busy = share(real_of(lcore, "busy_ns"), real_of(status, "uptime_ns"));
		size_t used = strlen(list);

		snprintf(list + used, sizeof(list) - used, "%s ", of_share(busy).text);
	}
	print_wrapped("Lcores   ", "%sbusy since the start, with %s kernels", list,
		      text_of(status, "kernels"));
}

static void
show_clients(const json_t *clients)
{
	json_t *client, *join;
	double heap_bytes = 0;
	size_t i, j;

	json_array_foreach (clients, i, client) {
		heap_bytes += real_of(client, "heap_bytes");
	}
	print_line("Clients  %zu, with %s of heap", json_array_size(clients),
		   of_bytes(heap_bytes).text);
	json_array_foreach (clients, i, client) {
		json_array_foreach (json_object_get(client, "joins"), j, join) {
			print_wrapped("Joining  ",
				      "process %.0f as rank %.0f of %.0f in \"%s\", at %s",
				      real_of(client, "pid"), real_of(join, "rank"),
				      real_of(join, "size"), text_of(join, "name"),
				      text_of(join, "rendezvous"));
		}
	}
}

static void
show_groups(const json_t *status)
{
	const json_t *groups = json_object_get(status, "groups");
	double hidden = real_of(json_object_get(status, "work"), "groups") -
			(double)json_array_size(groups);
	json_t *group;
	size_t index;

	print_line("Groups   %zu%s", json_array_size(groups),
		   hidden > 0 ? " of yours; only root sees the other users'" : "");
	json_array_foreach (groups, index, group) {
		const json_t *latency = json_object_get(group, "latency_ns");

		if (index == 0) {
			print_line("%s", "");
			print_line(
				"ID       GROUP               STATE     RANKS     OPS    BYTES   "
				"MEDIAN      P99");
		}
		print_line("%.8s %s %-9s %5.0f %7s %8s %8s %8s", text_of(group, "id"),
			   fitted(text_of(group, "name"), 19).text, text_of(group, "state"),
			   real_of(group, "size"), of_count(real_of(group, "operations")).text,
			   of_bytes(real_of(group, "bytes")).text,
			   of_duration(real_of(latency, "p50")).text,
			   of_duration(real_of(latency, "p99")).text);
		print_wrapped("         ", "%s", text_of(group, "failure"));
		print_wrapped("         ", "%s", text_of(group, "notes"));
	}
}

static void
show_failures(const json_t *ended_groups)
{
	json_t *group;
	size_t index;

	json_array_foreach (ended_groups, index, group) {
		if (same(text_of(group, "state"), "failed")) {
			print_wrapped(
				"Failed   ", "%s, %s ago: %s", text_of(group, "name"),
				of_duration((double)unix_now_ns() - real_of(group, "ended_unix_ns"))
					.text,
				text_of(group, "failure"));
		}
	}
}

static void
show_peers(const json_t *peers)
{
	json_t *peer;
	size_t index;

	json_array_foreach (peers, index, peer) {
		if (index == 0) {
			print_line("%s", "");
			print_line(
				"PEER                    ADDRESS         GROUPS     SENT RECEIVED  "
				"RESENT     RTT");
		}
		print_line(
			"%s %-15s %6.0f %8s %8s %7s %7s", fitted(text_of(peer, "host"), 23).text,
			text_of(peer, "address"), real_of(peer, "groups"),
			of_bytes(real_of(peer, "tx_bytes")).text,
			of_bytes(real_of(peer, "rx_bytes")).text,
			of_share(share(real_of(peer, "retransmits"), real_of(peer, "tx_packets")))
				.text,
			real_of(peer, "rtt_ns") > 0 ? of_duration(real_of(peer, "rtt_ns")).text
						    : "-");
	}
}

static void
show_paths(const json_t *peers)
{
	bool first = true;
	json_t *peer;
	size_t index;

	json_array_foreach (peers, index, peer) {
		const json_t *path = json_object_get(peer, "path");

		if (!json_is_object(path)) {
			continue;
		}
		if (first) {
			print_line("%s", "");
			print_line("PATH TO                 LEAST RTT       RATE  LIMIT            "
				   " AGE");
		}
		first = false;
		print_line("%s %9s %10s  %-12s %8s", fitted(text_of(peer, "host"), 23).text,
			   of_duration(real_of(path, "least_rtt_ns")).text,
			   of_bit_rate(real_of(path, "rate_bps")).text, text_of(path, "limit"),
			   of_duration(real_of(path, "age_ns")).text);
	}
}

static void
show(const json_t *status)
{
	print_wrapped("Daemon   ", "smld %s on %s (%s), process %.0f, up %s%s%s",
		      text_of(status, "version"), text_of(status, "host"),
		      text_of(status, "control_address"), real_of(status, "pid"),
		      of_duration(real_of(status, "uptime_ns")).text,
		      flag_of(status, "aggregator") ? ", an aggregator" : "",
		      flag_of(status, "draining") ? ", DRAINING" : "");
	show_ports(status);
	show_lcores(status);
	show_trouble(json_object_get(status, "counters"));
	show_clients(json_object_get(status, "clients"));
	show_failures(json_object_get(status, "ended_groups"));
	show_groups(status);
	show_peers(json_object_get(status, "peers"));
	show_paths(json_object_get(status, "peers"));
}

static int
run(const struct invocation *invocation)
{
	return ask_and_show(invocation, json_pack("{ss}", "command", "status"), show);
}

static const struct command status_command = {
	.name = "status",
	.summary = "Show the daemon's port, lcores, clients, groups and peers",
	.description =
		"Figures are totals since the daemon or the group started. Users other than\n"
		"root see only their own clients and groups.",
	.run = run,
};

REGISTER_COMMAND(status_command)
