/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/metrics_page.h"

#include "control/admin/status.h"
#include "util/text.h"
#include "util/util.h"

#include <event2/buffer.h>
#include <string.h>

#define SECONDS 1e-9
#define BYTES_PER_MEGABIT 125000
#define LABELLED_ID_DIGITS 8 /* the whole id would let a reader forge the group's packets */
#define MAX_LABELS 3

#define COUNT(field, text) .key = #field, .name = #field "_total", .help = text
#define GAUGE(field, text) .key = #field, .name = #field, .help = text

/* A metric's name is "sml_", its family's prefix and `name`. "_total" ends a counter's. */
static const struct metric {
	const char *key; /* NULL: the value is 1, and the labels are the information */
	const char *name;
	const char *help;
	double scale; /* 0 stands for 1 */

	/* A row with a prefix is no metric, but starts a family. */
	const char *prefix;
	const char *source; /* an object or array in the status; NULL for the status itself */
	const char *labels[2 * MAX_LABELS]; /* each label's name, then its key in the source */
} metrics[] = {
	{.source = NULL,
	 .prefix = "build_",
	 .labels = {"version", "version", "kernels", "kernels"}},
	{NULL, "info", .help = "The daemon's version and reduction kernels."},
	{.source = NULL, .prefix = ""},
	{"uptime_ns", "uptime_seconds", "Time since the daemon started.", .scale = SECONDS},
	{GAUGE(draining, "1 while new jobs are refused.")},
	{.source = "work", .prefix = ""},
	{GAUGE(groups, "Groups that this daemon is in.")},
	{"joins", "pending_joins", .help = "Local ranks that wait for their group to form."},
	{.source = "port",
	 .prefix = "port_",
	 .labels = {"device", "device", "driver", "driver", "steering", "steering"}},
	{NULL, "info", .help = "The port's device, driver and steering mode."},
	{.source = "port", .prefix = "port_"},
	{GAUGE(link_up, "1 while the link is up.")},
	{GAUGE(address_conflict, "1 while another host claims the port's IP address.")},
	{"speed_mbps", "speed_bytes", "The link's bytes a second; 0 if unknown.",
	 .scale = BYTES_PER_MEGABIT},
	{"mtu", "mtu_bytes", .help = "The port's MTU."},
	{COUNT(link_changes, "Times that the link went up or down.")},
	{COUNT(resets, "Device resets.")},
	{.source = "rails", .prefix = "rail_", .labels = {"rail", "index", "address", "address"}},
	{GAUGE(link_up, "1 while the rail's link is up.")},
	{COUNT(tx_bytes, "Bytes of the frames that the rail sent.")},
	{COUNT(rx_bytes, "Bytes of the frames that the rail received.")},
	{.source = "counters", .prefix = ""},
	{COUNT(tx_packets, "Datagrams sent.")},
	{COUNT(tx_bytes, "Bytes of the frames sent.")},
	{COUNT(rx_packets, "Datagrams received.")},
	{COUNT(rx_bytes, "Bytes of the frames received.")},
	{COUNT(rx_handed_over, "Datagrams that arrived on another lcore's queue.")},
	{COUNT(rx_foreign, "Frames for another address or port.")},
	{COUNT(rx_malformed, "Frames with a bad length or checksum, and fragments.")},
	{COUNT(rx_dropped, "Datagrams lost to a full hand-over ring.")},
	{COUNT(rx_test_dropped, "Datagrams dropped by testing.loss_percent.")},
	{COUNT(rx_invalid, "Datagrams that are not sml's, or of another version.")},
	{COUNT(rx_stale, "Datagrams for a group that is not here.")},
	{COUNT(rx_forged, "Datagrams for a sealed group with a wrong tag.")},
	{COUNT(rx_replayed, "Sealed datagrams that had already arrived.")},
	{COUNT(rx_repeated, "Data packets that had already arrived.")},
	{COUNT(rx_rejected, "Packets of a group that were malformed or out of its window.")},
	{COUNT(tx_dropped,
	       "Datagrams lost to a full queue, a down link or an unresolved address.")},
	{COUNT(nic_missed, "Frames that the NIC dropped because a queue was full.")},
	{COUNT(nic_no_buffer, "Times that the NIC found no free buffer.")},
	{COUNT(nic_rx_errors, "Frames that the NIC received damaged.")},
	{COUNT(nic_tx_errors, "Frames that the NIC failed to send.")},
	{COUNT(retransmits, "Data packets sent again.")},
	{COUNT(timeouts, "Times that an acknowledgement was overdue.")},
	{COUNT(operations, "Collectives finished.")},
	{"bytes", "operation_bytes_total", .help = "Bytes of those collectives' larger buffers."},
	{COUNT(transfers, "Sends and receives finished.")},
	{COUNT(transfer_bytes, "Bytes of those sends and receives.")},
	{COUNT(zero_blocks, "Blocks of zeros sent as a header alone.")},
	{COUNT(packing_saved_bytes, "Bytes that packing kept off the wire.")},
	{COUNT(rail_moves, "Links that left a rail which gave no answer.")},
	{COUNT(switchml_operations, "Collectives summed by a SwitchML switch.")},
	{COUNT(groups_started, "Groups that started.")},
	{COUNT(groups_failed, "Groups that failed after they had started.")},
	{COUNT(joins_refused, "Joins that were refused.")},
	{COUNT(clients_accepted, "Client connections accepted.")},
	{COUNT(clients_refused, "Client connections refused.")},
	{COUNT(clients_dropped, "Clients disconnected for breaking the protocol.")},
	{COUNT(peers_rejected, "Stray, malformed or unauthenticated control connections.")},
	{.source = "pools", .prefix = "pool_", .labels = {"pool", "name"}},
	{GAUGE(buffers, "Packet buffers in the pool.")},
	{"free", "free_buffers", .help = "Packet buffers that are not in use."},
	{"lent", "lent_buffers", .help = "Packet buffers that groups have borrowed on an lcore."},
	{"lendable", "lendable_buffers",
	 .help = "Packet buffers that groups may borrow on an lcore."},
	{.source = "lcores", .prefix = "lcore_", .labels = {"lcore", "index"}},
	{"busy_ns", "busy_seconds_total", "Time in which the lcore did work.", .scale = SECONDS},
	{COUNT(sleeps, "Times that the lcore went to sleep.")},
	{COUNT(tx_packets, "Datagrams that the lcore sent.")},
	{COUNT(rx_packets, "Datagrams that the lcore received.")},
	{.source = "peers", .prefix = "peer_", .labels = {"peer", "host", "address", "address"}},
	{COUNT(tx_packets, "Data packets sent to the peer.")},
	{COUNT(tx_bytes, "Bytes of the data packets sent to the peer.")},
	{COUNT(rx_bytes, "Bytes of the data packets received from the peer.")},
	{COUNT(retransmits, "Data packets sent to the peer again.")},
	{"rtt_ns", "rtt_seconds", "The smoothed round trip; 0 without a group.", .scale = SECONDS},
	{.source = "groups", .prefix = "group_", .labels = {"group", "name", "id", "id"}},
	{"size", "ranks", .help = "Ranks in the group."},
	{COUNT(operations, "Collectives that the group finished.")},
	{"bytes", "operation_bytes_total", .help = "Bytes of those collectives' larger buffers."},
	{"moving_ns", "moving_seconds_total", "Time in which the group moved data.",
	 .scale = SECONDS},
	{COUNT(retransmits, "The group's data packets sent again.")},
	{.source = "ranks",
	 .prefix = "rank_",
	 .labels = {"group", "name", "id", "id", "rank", "rank"}},
	{"waited_ns", "waited_seconds_total", "Time from posting until all ranks had.",
	 .scale = SECONDS},
	{"call_ns", "call_seconds", "Age of the rank's oldest unfinished collective.",
	 .scale = SECONDS},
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
write_sample(struct evbuffer *out, const struct metric *family, const struct metric *metric,
	     const json_t *source)
{
	const json_t *value =
		metric->key == NULL ? json_true() : json_object_get(source, metric->key);
	size_t labels = 0;

	if (value == NULL) {
		return;
	}
	evbuffer_add_printf(out, "sml_%s%s", family->prefix, metric->name);
	for (; labels < ARRAY_SIZE(family->labels) && family->labels[labels] != NULL; labels += 2) {
		evbuffer_add_printf(out, "%c%s=\"", labels == 0 ? '{' : ',',
				    family->labels[labels]);
		write_label_value(out, json_object_get(source, family->labels[labels + 1]));
		evbuffer_add(out, "\"", 1);
	}
	evbuffer_add_printf(out, "%s %.15g\n", labels > 0 ? "}" : "",
			    (json_is_true(value) ? 1 : json_number_value(value)) *
				    (metric->scale != 0 ? metric->scale : 1));
}

static void
write_metric(struct evbuffer *out, const struct metric *family, const struct metric *metric,
	     const json_t *status)
{
	const json_t *source =
		family->source == NULL ? status : json_object_get(status, family->source);
	size_t count = json_is_array(source) ? json_array_size(source) : 1;

	if (count > 0) {
		evbuffer_add_printf(out, "# HELP sml_%s%s %s\n# TYPE sml_%s%s %s\n", family->prefix,
				    metric->name, metric->help, family->prefix, metric->name,
				    strstr(metric->name, "_total") != NULL ? "counter" : "gauge");
	}
	for (size_t i = 0; i < count; i++) {
		write_sample(out, family, metric,
			     json_is_array(source) ? json_array_get(source, i) : source);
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
metrics_page_write(const struct admin *admin, struct evbuffer *out)
{
	json_t *status = status_describe(admin, &(struct viewer){.privileged = true});

	if (!admin->self->settings->metrics.groups) {
		json_array_clear(json_object_get(status, "groups"));
	}
	flatten_groups(status);
	for (const struct metric *row = metrics, *family = row; row < metrics + ARRAY_SIZE(metrics);
	     row++) {
		if (row->prefix != NULL) {
			family = row;
		} else {
			write_metric(out, family, row, status);
		}
	}
	json_decref(status);
}
