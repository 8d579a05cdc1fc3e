/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Splits a job's time into compute, waiting for late ranks, round trips and moving data. Every
 * figure is a difference on one host's clock, so no two clocks are ever compared.
 */
#include "tools/smlctl/observe/diagnosis.h"

#include "ipc/units.h"
#include "tools/smlctl/observe/findings.h"
#include "tools/smlctl/observe/loss.h"
#include "tools/smlctl/observe/racks.h"
#include "tools/smlctl/observe/view.h"
#include "tools/smlctl/observe/words.h"

#include <math.h>

#define LATE_SHARE 0.10			   /* a rank is late if it costs this share of the time */
#define PLAINLY_LATE_NS (50.0 * NS_PER_MS) /* or if it costs each operation this much */
#define AWAITED_NS (100.0 * NS_PER_MS)	   /* longer than the gap between the hosts' reports */
#define STALLED_NS (1.0 * NS_PER_S)
#define FULL_LINK_SHARE 0.70
#define FULL_LCORE_SHARE 0.75
#define MAX_NAMED_RANKS 4

/* What may limit the job, over all its hosts. Shares are fractions of the job's time. */
struct usage {
	double span_ns, operations, bytes, sent_bytes;
	double moving, late, latency, compute;
	double late_ns;				    /* the latest rank's delay for each operation */
	const json_t *fullest_link, *busiest_lcore; /* nodes of the result */
};

static const json_t *
report_of(const json_t *nodes, size_t node)
{
	return json_object_get(json_array_get(nodes, node), "report");
}

static const json_t *
group_of(const json_t *nodes, size_t node)
{
	return json_object_get(report_of(nodes, node), "group");
}

static double
total_growth(const json_t *before, const json_t *after, const char *key)
{
	double total = 0;

	for (size_t node = 0; node < json_array_size(after); node++) {
		if (group_of(before, node) != NULL) {
			total += growth(group_of(before, node), group_of(after, node), key);
		}
	}
	return total;
}

static void
put_integer(json_t *object, const char *key, double value)
{
	json_object_set_new(object, key, json_integer(llround(fmin(value, 0x1p62))));
}

/*
 * Link and lcore load always cover the interval between the two reports, never the group's life,
 * because their counters start before the group does.
 */
static void
put_load(json_t *row, const json_t *node, const json_t *earlier, const json_t *report)
{
	const json_t *busy_before = json_object_get(earlier, "lcore_busy_ns");
	double span_ns = growth(earlier, report, "uptime_ns"), busy_ns = 0;
	double tx = share(growth(earlier, report, "port_tx_bytes") * 8 * NS_PER_S, span_ns);
	double rx = share(growth(earlier, report, "port_rx_bytes") * 8 * NS_PER_S, span_ns);
	json_t *busy;
	size_t lcore;

	json_array_foreach (json_object_get(report, "lcore_busy_ns"), lcore, busy) {
		busy_ns = fmax(busy_ns, json_number_value(busy) - json_number_value(json_array_get(
									  busy_before, lcore)));
	}
	put_integer(row, "tx_bits_per_s", tx);
	put_integer(row, "rx_bits_per_s", rx);
	put_real(row, "link_share", share(fmax(tx, rx), real_of(node, "speed_mbps") * 1e6));
	put_real(row, "lcore_share", fmin(share(busy_ns, span_ns), 1));
}

static void
add_ranks(json_t *ranks, const char *host, const json_t *earlier, const json_t *group)
{
	double operations = growth(earlier, group, "operations");
	json_t *rank;
	size_t index;

	json_array_foreach (json_object_get(group, "ranks"), index, rank) {
		const json_t *then = json_array_get(json_object_get(earlier, "ranks"), index);
		json_t *row = json_copy(rank);

		json_object_set_new(row, "host", json_string(host));
		json_object_del(row, "waited_ns");
		if (operations > 0) {
			put_integer(row, "mean_wait_ns",
				    growth(then, rank, "waited_ns") / operations);
		}
		json_array_append_new(ranks, row);
	}
}

static void
add_node(json_t *result, struct usage *usage, const json_t *node, const json_t *earlier,
	 bool since_start)
{
	const json_t *report = json_object_get(node, "report");
	const json_t *group = json_object_get(report, "group");
	const json_t *then = since_start ? NULL : json_object_get(earlier, "group");
	double span_ns = growth(then, group, "age_ns");
	json_t *row = json_pack("{ss ss sb}", "host", text_of(node, "host"), "role",
				text_of(node, "role"), "answered", group != NULL);

	json_array_append_new(json_object_get(result, "nodes"), row);
	if (group == NULL) {
		if (flag_of(node, "asked")) {
			add_finding(result,
				    textf("The daemon on %s did not answer. Check that host.",
					  text_of(node, "host")));
		}
		return;
	}
	put_load(row, node, earlier, report);
	put_real(row, "resend_share",
		 share(growth(then, group, "retransmits"), growth(then, group, "tx_packets")));
	put_integer(row, "rtt_ns", real_of(group, "rtt_ns"));
	add_ranks(json_object_get(result, "ranks"), text_of(node, "host"), then, group);
	if (real_of(row, "link_share") >= real_of(usage->fullest_link, "link_share")) {
		usage->fullest_link = row;
	}
	if (real_of(row, "lcore_share") >= real_of(usage->busiest_lcore, "lcore_share")) {
		usage->busiest_lcore = row;
	}
	if (usage->span_ns == 0 || growth(then, group, "operations") > usage->operations) {
		usage->span_ns = span_ns;
		usage->operations = growth(then, group, "operations");
		usage->bytes = growth(then, group, "bytes");
	}
	usage->sent_bytes +=
		growth(then, group, "tx_bytes") + growth(then, group, "transfer_bytes");
	usage->moving =
		fmax(usage->moving, fmin(share(growth(then, group, "moving_ns"), span_ns), 1));
}

static const char *
name_rank(const json_t *rank)
{
	return textf("%ld on %s", number_of(rank, "rank"), text_of(rank, "host"));
}

static int
shortest_wait_first(const json_t *a, const json_t *b)
{
	return compare_reals(real_of(a, "mean_wait_ns"), real_of(b, "mean_wait_ns"));
}

/*
 * Whether a rank's mean wait may be nothing but the skew with which the ranks started. The group's
 * whole life includes that. So may a sample that ends with everyone waiting for another rank.
 */
static bool
may_be_skew(const json_t *result, const json_t *rank)
{
	const json_t *awaited = json_object_get(result, "awaited_ranks");

	return flag_of(result, "since_start") ||
	       (json_array_size(awaited) > 0 && real_of(rank, "call_ns") >= STALLED_NS);
}

/*
 * All ranks learn at nearly the same time that an operation can start, so whoever waits least came
 * last. A rank is named only if it trails the median one, since one early rank makes nobody late.
 */
static void
find_late_ranks(json_t *result, struct usage *usage)
{
	json_t *timed = keep(json_array()), *late = json_array(), *rank;
	double per_ns = share(usage->operations, usage->span_ns), median_ns, longest_ns;
	size_t index;

	json_array_foreach (json_object_get(result, "ranks"), index, rank) {
		if (json_object_get(rank, "mean_wait_ns") != NULL) {
			json_array_append(timed, rank);
		}
	}
	sort_array(timed, shortest_wait_first);
	median_ns = real_of(json_array_get(timed, json_array_size(timed) / 2), "mean_wait_ns");
	longest_ns = real_of(json_array_get(timed, json_array_size(timed) - 1), "mean_wait_ns");
	json_array_foreach (timed, index, rank) {
		double wait_ns = real_of(rank, "mean_wait_ns"), behind_ns = median_ns - wait_ns;
		double cost = fmin(behind_ns * per_ns, 1 - usage->moving);

		if (index == 0) {
			usage->late_ns = behind_ns;
			usage->late = cost;
			usage->latency = fmin(wait_ns * per_ns, 1 - usage->moving - cost);
		}
		if (may_be_skew(result, rank)) {
			continue;
		}
		put_integer(rank, "mean_late_ns", longest_ns - wait_ns);
		if (cost < LATE_SHARE && behind_ns < PLAINLY_LATE_NS) {
			continue;
		}
		json_array_append(late, json_object_get(rank, "rank"));
		if (index < MAX_NAMED_RANKS) {
			add_finding(
				result,
				textf("Rank %s is late: the others wait %s an operation for it, %s "
				      "of their time. Look at its data loading and compute.",
				      name_rank(rank), of_duration(behind_ns).text,
				      of_share(cost).text));
		}
	}
	json_object_set_new(result, "late_ranks", late);
}

/*
 * Finds the ranks that have not posted the oldest pending operation. Returns whether the job is
 * stalled.
 */
static bool
find_awaited_ranks(json_t *result, bool moves)
{
	const json_t *ranks = json_object_get(result, "ranks"), *blocked = NULL;
	json_t *awaited = json_array(), *rank;
	const char *names = "";
	uint32_t operation;
	size_t index, count = 0;

	json_object_set_new(result, "awaited_ranks", awaited);
	json_array_foreach (ranks, index, rank) {
		blocked = real_of(rank, "call_ns") > real_of(blocked, "call_ns") ? rank : blocked;
	}
	if (real_of(blocked, "call_ns") < AWAITED_NS) {
		return false;
	}
	operation = (uint32_t)(number_of(blocked, "posted") - number_of(blocked, "pending"));
	json_array_foreach (ranks, index, rank) {
		if (!flag_of(rank, "left") &&
		    (int32_t)((uint32_t)number_of(rank, "posted") - operation) <= 0) {
			json_array_append(awaited, json_object_get(rank, "rank"));
			if (++count <= MAX_NAMED_RANKS) {
				names = textf("%s%s%s", names, count > 1 ? ", " : "",
					      name_rank(rank));
			}
		}
	}
	if (moves || real_of(blocked, "call_ns") < STALLED_NS) {
		return false;
	}
	add_finding(
		result,
		textf("Operation %u, %s, has been waiting for %s%s.", operation,
		      text_of(blocked, "call"), of_duration(real_of(blocked, "call_ns")).text,
		      count == 0 ? ", and no rank that answered is missing from it. A rank may "
				   "have stopped while its buffer was being copied"
				 : textf(" for rank%s %s%s to post it", count > 1 ? "s" : "", names,
					 count > MAX_NAMED_RANKS
						 ? textf(" and %zu more", count - MAX_NAMED_RANKS)
						 : "")));
	return true;
}

static void
conclude(json_t *result, const char *limit, const char *sentence)
{
	json_object_set_new(result, "limit", json_string(limit));
	json_object_set_new(result, "verdict", json_text(sentence));
}

static void
judge_moving(json_t *result, const struct usage *usage)
{
	double link = fmin(share(real_of(usage->fullest_link, "link_share"), usage->moving), 1);
	double lcore = fmin(share(real_of(usage->busiest_lcore, "lcore_share"), usage->moving), 1);

	if (link >= FULL_LINK_SHARE) {
		conclude(result, "link",
			 textf("The link: that of %s is %s full while data moves. Send less with "
			       "the bf16 wire or aggregators, or use a faster link.",
			       text_of(usage->fullest_link, "host"), of_share(link).text));
	} else if (lcore >= FULL_LCORE_SHARE) {
		conclude(result, "lcores",
			 textf("The lcores: one on %s is %s busy while data moves. Raise "
			       "lcores.count or port.mtu on every host.",
			       text_of(usage->busiest_lcore, "host"), of_share(lcore).text));
	} else {
		conclude(result, "latency",
			 "Latency: while data moves, neither a link nor an lcore is full. Use "
			 "larger operations and sml_alloc buffers, give the lcores their own "
			 "CPUs, raise memory.window_kib, or look for a slower hop between the "
			 "hosts.");
	}
}

static void
judge(json_t *result, const struct usage *usage, bool loses_packets)
{
	double network = usage->moving + usage->latency;

	if (usage->operations == 0 && usage->sent_bytes == 0) {
		conclude(result, "idle", "Nothing: no operation has finished yet.");
	} else if (usage->compute >= network && usage->compute >= usage->late) {
		conclude(
			result, "compute",
			textf("Compute: the ranks spend %s of their time outside collectives, so a "
			      "faster network would save at most %s.",
			      of_share(usage->compute).text, of_share(network).text));
	} else if (flag_of(result, "since_start")) {
		conclude(result, "idle", "Nothing: no operation ran. Try a longer --interval.");
	} else if (usage->late >= network &&
		   (!loses_packets || usage->late_ns >= PLAINLY_LATE_NS)) {
		conclude(result, "rank", "A late rank.");
	} else if (loses_packets) {
		conclude(result, "loss", "Packet loss.");
	} else if (usage->latency > usage->moving) {
		conclude(
			result, "latency",
			"Latency: operations spend longer starting than moving data. Use fewer and "
			"larger ones, and give the lcores their own CPUs.");
	} else {
		judge_moving(result, usage);
	}
}

static int
by_rank(const json_t *a, const json_t *b)
{
	return compare_reals(real_of(a, "rank"), real_of(b, "rank"));
}

json_t *
diagnose(const json_t *group, const json_t *before, const json_t *after)
{
	static const char *const copied[] = {"id",   "name",  "state",	     "failure", "notes",
					     "size", "hosts", "aggregators", "age_ns"};
	bool moves = total_growth(before, after, "operations") > 0 ||
		     total_growth(before, after, "tx_bytes") > 0 ||
		     total_growth(before, after, "transfer_bytes") > 0;
	json_t *result = json_pack("{s[] s[] s[]}", "findings", "ranks", "nodes");
	struct usage usage = {0};
	bool stalled, loses_packets;

	for (size_t i = 0; i < sizeof(copied) / sizeof(copied[0]); i++) {
		json_object_set(result, copied[i], json_object_get(group, copied[i]));
	}
	for (size_t node = 0; node < json_array_size(after); node++) {
		if (!flag_of(json_array_get(after, node), "lost")) {
			add_node(result, &usage, json_array_get(after, node),
				 report_of(before, node), !moves);
		}
	}
	sort_array(json_object_get(result, "ranks"), by_rank);
	if (usage.operations == 0 && moves) {
		/*
		 * Sends, receives and unfinished operations are not timed. The load of the busiest
		 * link or lcore is a lower bound for their share of the time.
		 */
		usage.moving = fmin(fmax(real_of(usage.fullest_link, "link_share"),
					 real_of(usage.busiest_lcore, "lcore_share")),
				    1);
	}
	json_object_set_new(result, "since_start", json_boolean(!moves));
	stalled = find_awaited_ranks(result, moves);
	find_late_ranks(result, &usage);
	loses_packets = diagnose_loss(result, before, after);
	usage.compute = fmax(1 - usage.moving - usage.late - usage.latency, 0);
	if (text_of(group, "failure")[0] != '\0') {
		conclude(result, "failed", text_of(group, "failure"));
	} else if (stalled) {
		conclude(result, "stalled", "The job stands still.");
	} else {
		judge(result, &usage, loses_packets);
	}
	diagnose_racks(result, group, after);
	put_integer(result, "span_ns", usage.span_ns);
	put_integer(result, "operations", usage.operations);
	put_integer(result, "bytes", usage.bytes);
	json_object_set_new(result, "time_shares",
			    json_pack("{sf sf sf sf}", "compute", usage.compute, "late", usage.late,
				      "latency", usage.latency, "moving", usage.moving));
	return result;
}
