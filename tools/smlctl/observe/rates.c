/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/rates.h"

#include "ipc/units.h"
#include "tools/smlctl/observe/view.h"

#include <math.h>

static void
put_rate(json_t *row, const char *key, double amount, double span_ns)
{
	put_real(row, key, share(amount * NS_PER_S, span_ns));
}

static void
put_traffic(json_t *row, const json_t *before, const json_t *after, double span_ns)
{
	put_rate(row, "tx_bits_per_s", 8 * growth(before, after, "tx_bytes"), span_ns);
	put_rate(row, "rx_bits_per_s", 8 * growth(before, after, "rx_bytes"), span_ns);
	put_real(row, "resend_share",
		 share(growth(before, after, "retransmits"), growth(before, after, "tx_packets")));
}

/* A running group is "waiting" if a local rank has been in one operation all this time. */
static void
put_state(json_t *row, const json_t *group, double span_ns)
{
	const char *state = text_of(group, "state");
	json_t *rank;
	size_t index;

	json_array_foreach (json_object_get(group, "ranks"), index, rank) {
		if (same(state, "running") && real_of(rank, "call_ns") > fmax(span_ns, NS_PER_S)) {
			state = "waiting";
		}
	}
	json_object_set_new(row, "state", json_string(state));
}

static void
put_group(json_t *row, const json_t *before, const json_t *after, double span_ns)
{
	json_object_update_new(row, json_pack("{ss ss sI}", "id", text_of(after, "id"), "name",
					      text_of(after, "name"), "size",
					      (json_int_t)number_of(after, "size")));
	put_state(row, after, span_ns);
	put_rate(row, "operations_per_s",
		 growth(before, after, "operations") + growth(before, after, "transfers"), span_ns);
	put_rate(row, "bytes_per_s",
		 growth(before, after, "bytes") + growth(before, after, "transfer_bytes"), span_ns);
	put_real(row, "moving_share", fmin(share(growth(before, after, "moving_ns"), span_ns), 1));
	json_object_set(row, "latency_ns", json_object_get(after, "latency_ns"));
}

static void
put_peer(json_t *row, const json_t *before, const json_t *after, double span_ns)
{
	json_object_set(row, "host", json_object_get(after, "host"));
	json_object_set(row, "groups", json_object_get(after, "groups"));
	json_object_set(row, "rtt_ns", json_object_get(after, "rtt_ns"));
	put_traffic(row, before, after, span_ns);
}

static void
put_lcore(json_t *row, const json_t *before, const json_t *after, double span_ns)
{
	put_real(row, "busy_share", fmin(share(growth(before, after, "busy_ns"), span_ns), 1));
}

static int
busiest_first(const json_t *a, const json_t *b)
{
	static const char *const keys[] = {"bytes_per_s", "resend_share", "tx_bits_per_s",
					   "groups"};
	int order = 0;

	for (size_t i = 0; i < sizeof(keys) / sizeof(keys[0]) && order == 0; i++) {
		order = compare_reals(real_of(b, keys[i]), real_of(a, keys[i]));
	}
	return order;
}

static double
count_drops(const json_t *before, const json_t *after)
{
	static const char *const keys[] = {"nic_missed",    "nic_no_buffer",  "nic_rx_errors",
					   "nic_tx_errors", "rx_malformed",   "rx_dropped",
					   "tx_dropped",    "rx_test_dropped"};
	double drops = 0;

	for (size_t i = 0; i < sizeof(keys) / sizeof(keys[0]); i++) {
		drops += growth(before, after, keys[i]);
	}
	return drops;
}

json_t *
find_rates(const json_t *before, const json_t *after)
{
	static const struct {
		const char *key, *identity;
		void (*put)(json_t *row, const json_t *before, const json_t *after, double span_ns);
	} lists[] = {{"lcores", "index", put_lcore},
		     {"groups", "id", put_group},
		     {"peers", "address", put_peer}};
	const json_t *then = json_object_get(before, "counters");
	const json_t *now = json_object_get(after, "counters");
	double span_ns = growth(before, after, "uptime_ns");
	json_t *rates = json_pack("{sO sI}", "schema", json_object_get(after, "schema"), "span_ns",
				  (json_int_t)span_ns);

	put_traffic(rates, then, now, span_ns);
	put_rate(rates, "drops_per_s", count_drops(then, now), span_ns);
	for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
		json_t *rows = json_array(), *item;
		size_t index;

		json_array_foreach (json_object_get(after, lists[i].key), index, item) {
			json_t *row = json_object();

			lists[i].put(row,
				     find_alike(json_object_get(before, lists[i].key), item,
						lists[i].identity),
				     item, span_ns);
			json_array_append_new(rows, row);
		}
		sort_array(rows, busiest_first);
		json_object_set_new(rates, lists[i].key, rows);
	}
	return rates;
}
