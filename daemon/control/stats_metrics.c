/* SPDX-License-Identifier: Apache-2.0 */
/* The reply to "status" in Prometheus's text format. */
#include "control/stats.h"

#include "core/text.h"
#include "core/util.h"

#include <event2/buffer.h>
#include <string.h>

#define SECONDS 1e-9
#define BYTES_PER_MEGABIT 125000
#define LABELLED_ID_DIGITS 8 /* the whole id would let a reader forge the group's packets */
#define MAX_LABELS 3

/* Its name is "sml_", the family's prefix and `name`. One that ends in "_total" is a counter. */
struct metric {
	const char *key; /* NULL: the value is 1, and the labels are the information */
	const char *name;
	const char *help;
	double scale; /* 0 stands for 1 */
};

#define COUNT(key, help)                                                                           \
	{                                                                                          \
#key, #key "_total", help, 0                                                       \
	}
#define GAUGE(key, help)                                                                           \
	{                                                                                          \
#key, #key, help, 0                                                                \
	}

static const struct metric build_metrics[] = {
	{NULL, "info", "The daemon's version and reduction kernels.", 0},
	{0},
};

static const struct metric daemon_metrics[] = {
	{"uptime_ns", "uptime_seconds", "Time since the daemon started.", SECONDS},
	GAUGE(draining, "1 while new jobs are refused."),
	{0},
};

static const struct metric work_metrics[] = {
	GAUGE(groups, "Groups that this daemon is in."),
	{"joins", "pending_joins", "Local ranks that wait for their group to form.", 0},
	{0},
};

static const struct metric port_info_metrics[] = {
	{NULL, "info", "The port's device, driver and steering rung.", 0},
	{0},
};

static const struct metric port_metrics[] = {
	GAUGE(link_up, "1 while the link is up."),
	GAUGE(address_conflict, "1 while another station claims the port's IP address."),
	{"speed_mbps", "speed_bytes", "The link's bytes a second; 0 if unknown.",
	 BYTES_PER_MEGABIT},
	{"mtu", "mtu_bytes", "The port's MTU.", 0},
	COUNT(link_changes, "Times that the link went up or down."),
	COUNT(resets, "Device resets."),
	{0},
};

static const struct metric counter_metrics[] = {
	COUNT(tx_packets, "Datagrams sent."),
	COUNT(tx_bytes, "Bytes of the frames sent."),
	COUNT(rx_packets, "Datagrams received."),
	COUNT(rx_bytes, "Bytes of the frames received."),
	COUNT(rx_handed_over, "Datagrams that arrived on another lcore's queue."),
	COUNT(rx_foreign, "Frames for another address or port."),
	COUNT(rx_malformed, "Frames with a bad length or checksum, and fragments."),
	COUNT(rx_dropped, "Datagrams lost to a full hand-over ring."),
	COUNT(rx_test_dropped, "Datagrams dropped by testing.loss_percent."),
	COUNT(rx_invalid, "Datagrams that are not sml's, or of another version."),
	COUNT(rx_stale, "Datagrams for a group that is not here."),
	COUNT(rx_repeated, "Data packets that had already arrived."),
	COUNT(rx_rejected, "Packets of a group that were malformed or out of its window."),
	COUNT(tx_dropped, "Datagrams lost to a full queue, a down link or an unresolved address."),
	COUNT(nic_missed, "Frames that the NIC dropped because a queue was full."),
	COUNT(nic_no_buffer, "Times that the NIC found no free buffer."),
	COUNT(nic_rx_errors, "Frames that the NIC received damaged."),
	COUNT(nic_tx_errors, "Frames that the NIC failed to send."),
	COUNT(retransmits, "Data packets sent again."),
	COUNT(timeouts, "Times that an acknowledgement was overdue."),
	COUNT(operations, "Collectives finished."),
	{"bytes", "operation_bytes_total", "Bytes of those collectives' larger buffers.", 0},
	COUNT(transfers, "Sends and receives finished."),
	COUNT(transfer_bytes, "Bytes of those sends and receives."),
	COUNT(zero_blocks, "Blocks of zeros sent as a header alone."),
	COUNT(switchml_operations, "Collectives summed by a SwitchML switch."),
	COUNT(groups_started, "Groups that started."),
	COUNT(groups_failed, "Groups that failed after they had started."),
	COUNT(joins_refused, "Joins that were refused."),
	COUNT(clients_accepted, "Client connections accepted."),
	COUNT(clients_refused, "Client connections refused."),
	COUNT(clients_dropped, "Clients disconnected for breaking the protocol."),
	COUNT(peers_rejected, "Stray, malformed or unauthenticated control connections."),
	{0},
};

static const struct metric pool_metrics[] = {
	GAUGE(buffers, "Packet buffers in the pool."),
	{"free", "free_buffers", "Packet buffers that are not in use.", 0},
	{"lent", "lent_buffers", "Packet buffers that groups have reserved on an lcore.", 0},
	{"lendable", "lendable_buffers", "Packet buffers that groups may reserve on an lcore.", 0},
	{0},
};

static const struct metric lcore_metrics[] = {
	{"busy_ns", "busy_seconds_total", "Time in which the lcore did work.", SECONDS},
	COUNT(sleeps, "Times that the lcore went to sleep."),
	COUNT(tx_packets, "Datagrams that the lcore sent."),
	COUNT(rx_packets, "Datagrams that the lcore received."),
	{0},
};

static const struct metric peer_metrics[] = {
	COUNT(tx_packets, "Data packets sent to the peer."),
	COUNT(tx_bytes, "Bytes of the data packets sent to the peer."),
	COUNT(rx_bytes, "Bytes of the data packets received from the peer."),
	COUNT(retransmits, "Data packets sent to the peer again."),
	{"rtt_ns", "rtt_seconds", "The smoothed round trip; 0 without a group.", SECONDS},
	{0},
};

static const struct metric group_metrics[] = {
	{"size", "ranks", "Ranks in the group.", 0},
	COUNT(operations, "Collectives that the group finished."),
	{"bytes", "operation_bytes_total", "Bytes of those collectives' larger buffers.", 0},
	{"moving_ns", "moving_seconds_total", "Time in which the group moved data.", SECONDS},
	COUNT(retransmits, "The group's data packets sent again."),
	{0},
};

static const struct metric rank_metrics[] = {
	{"waited_ns", "waited_seconds_total", "Time from posting until all ranks had.", SECONDS},
	{"call_ns", "call_seconds", "Age of the rank's oldest unfinished collective.", SECONDS},
	{0},
};

static const struct family {
	const char *source; /* an object or array in the status; NULL for the status itself */
	const char *prefix;
	const struct metric *metrics;
	struct {
		const char *name, *key;
	} labels[MAX_LABELS];
} families[] = {
	{NULL, "build_", build_metrics, {{"version", "version"}, {"kernels", "kernels"}}},
	{NULL, "", daemon_metrics, {{0}}},
	{"work", "", work_metrics, {{0}}},
	{"port",
	 "port_",
	 port_info_metrics,
	 {{"device", "device"}, {"driver", "driver"}, {"steering", "steering"}}},
	{"port", "port_", port_metrics, {{0}}},
	{"counters", "", counter_metrics, {{0}}},
	{"pools", "pool_", pool_metrics, {{"pool", "name"}}},
	{"lcores", "lcore_", lcore_metrics, {{"lcore", "index"}}},
	{"peers", "peer_", peer_metrics, {{"peer", "host"}, {"address", "address"}}},
	{"groups", "group_", group_metrics, {{"group", "name"}, {"id", "id"}}},
	{"ranks", "rank_", rank_metrics, {{"group", "name"}, {"id", "id"}, {"rank", "rank"}}},
};

static void
write_label_value(struct evbuffer *out, const json_t *value)
{
	char text[4 * IPC_NAME_BYTES] = "";

	if (json_is_integer(value)) {
		snprintf(text, sizeof(text), "%lld", json_integer_value(value));
	} else if (json_is_string(value)) {
		text_escape(text, sizeof(text), json_string_value(value));
	}
	for (const char *c = text; *c != '\0'; c++) {
		if (*c == '\\' || *c == '"') {
			evbuffer_add(out, "\\", 1);
		}
		evbuffer_add(out, c, 1);
	}
}

static void
write_sample(struct evbuffer *out, const struct family *family, const struct metric *metric,
	     const json_t *source)
{
	const json_t *value =
		metric->key == NULL ? json_true() : json_object_get(source, metric->key);
	size_t labels = 0;

	if (value == NULL) {
		return;
	}
	evbuffer_add_printf(out, "sml_%s%s", family->prefix, metric->name);
	for (; labels < MAX_LABELS && family->labels[labels].name != NULL; labels++) {
		evbuffer_add_printf(out, "%c%s=\"", labels == 0 ? '{' : ',',
				    family->labels[labels].name);
		write_label_value(out, json_object_get(source, family->labels[labels].key));
		evbuffer_add(out, "\"", 1);
	}
	evbuffer_add_printf(out, "%s %.15g\n", labels > 0 ? "}" : "",
			    (json_is_true(value) ? 1 : json_number_value(value)) *
				    (metric->scale != 0 ? metric->scale : 1));
}

static void
write_family(struct evbuffer *out, const struct family *family, const json_t *source)
{
	size_t count = json_is_array(source) ? json_array_size(source) : 1;

	for (const struct metric *metric = family->metrics; count > 0 && metric->name != NULL;
	     metric++) {
		evbuffer_add_printf(out, "# HELP sml_%s%s %s\n# TYPE sml_%s%s %s\n", family->prefix,
				    metric->name, metric->help, family->prefix, metric->name,
				    strstr(metric->name, "_total") != NULL ? "counter" : "gauge");
		for (size_t i = 0; i < count; i++) {
			write_sample(out, family, metric,
				     json_is_array(source) ? json_array_get(source, i) : source);
		}
	}
}

/* Shortens the groups' ids, and lists all their ranks as "ranks", each with its group's labels. */
static void
flatten_groups(json_t *status)
{
	json_t *ranks = json_array(), *group, *rank;
	size_t i, j;

	json_array_foreach (json_object_get(status, "groups"), i, group) {
		const char *id = json_string_value(json_object_get(group, "id"));

		json_object_set_new(group, "id", json_stringn(id, LABELLED_ID_DIGITS));
		json_array_foreach (json_object_get(group, "ranks"), j, rank) {
			json_object_set(rank, "id", json_object_get(group, "id"));
			json_object_set(rank, "name", json_object_get(group, "name"));
			json_array_append(ranks, rank);
		}
	}
	json_object_set_new(status, "ranks", ranks);
}

void
stats_write_metrics(struct control *control, struct evbuffer *out)
{
	json_t *status = stats_status(control, &(struct viewer){.privileged = true});

	if (!control->settings->metrics.groups) {
		json_array_clear(json_object_get(status, "groups"));
	}
	flatten_groups(status);
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		const char *source = families[i].source;

		write_family(out, &families[i],
			     source == NULL ? status : json_object_get(status, source));
	}
	json_decref(status);
}
