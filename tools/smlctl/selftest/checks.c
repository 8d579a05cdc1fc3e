/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/selftest/checks.h"

#include "ipc/units.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/observe/words.h"

#include <math.h>

#define PROBES 32
#define PATIENCE_MS 300
#define WAKE_UPS 5
/* A timer wakes an lcore within 5 ms. After a lost interrupt it sleeps for another 80 ms. */
#define MAX_WAKE_UP_NS (20.0 * NS_PER_MS)
/* Floors for one lcore, far under what a sound host does. */
#define MIN_LINK_SHARE 0.5
#define MIN_CARD_FRAMES_PER_S 250e3
#define MIN_KERNEL_FRAMES_PER_S 25e3

static int
conclude(struct selftest *test, const char *check, const char *result, const char *detail)
{
	json_array_append_new(test->checks, json_pack("{ss ss so}", "check", check, "result",
						      result, "detail", json_text(detail)));
	return EXIT_OK;
}

static int
judge(struct selftest *test, const char *check, bool passed, const char *detail)
{
	return conclude(test, check, passed ? "pass" : "fail", detail);
}

/* One at a time, so that a NIC that holds a frame back until others follow loses it. */
static int
send_singly(struct selftest *test, long lcore, json_t **reply)
{
	return probes_send(&test->pinger,
			   json_pack("{si si si si si si}", "lcore", (int)lcore, "count", PROBES,
				     "window", 1, "interval_us", 0, "wait_ms", PATIENCE_MS,
				     "duration_ms", 4 * PATIENCE_MS),
			   reply);
}

static int
read_status(struct selftest *test, json_t **status)
{
	int result = stats_ask_status(test->pinger.stats, status);

	keep(*status);
	return result;
}

static double
counter_growth(const json_t *before, const json_t *after, const char *key)
{
	return growth(json_object_get(before, "counters"), json_object_get(after, "counters"), key);
}

/* Of the rail's lcore with this number. */
static double
lcore_growth(const struct selftest *test, const json_t *before, const json_t *after, long lcore,
	     const char *key)
{
	size_t index = (size_t)(number_of(test->port, "first_lcore") + lcore);

	return growth(json_array_get(json_object_get(before, "lcores"), index),
		      json_array_get(json_object_get(after, "lcores"), index), key);
}

static int
check_path(struct selftest *test)
{
	const json_t *reply = test->pinger.result;
	const char *problem = text_of(reply, "problem");

	if (!flag_of(reply, "reached") || problem[0] != '\0') {
		return judge(
			test, "path", false,
			problem[0] != '\0'
				? problem
				: "No probe came back. Check both links, port.vlan and firewalls.");
	}
	return judge(test, "path", number_of(reply, "received") == number_of(reply, "sent"),
		     textf("%ld of %ld single probes came back; the round trip is %s at best and "
			   "%s on average.",
			   number_of(reply, "received"), number_of(reply, "sent"),
			   of_duration(real_of(reply, "rtt_min_ns")).text,
			   of_duration(real_of(reply, "rtt_mean_ns")).text));
}

static int
check_steering(struct selftest *test)
{
	const char *mode = text_of(test->port, "steering");
	bool has_rules = has_text(split("isolated rules reduced", " "), mode);
	long lcores = number_of(test->port, "lcores");
	double handed_over = 0, received = 0;
	json_t *before, *after, *reply;
	int status = read_status(test, &before);

	for (long lcore = 0; status == EXIT_OK && lcore < lcores; lcore++) {
		status = send_singly(test, lcore, &reply);
		if (status == EXIT_OK && number_of(reply, "received") == 0) {
			return judge(test, "steering", false,
				     textf("Nothing reaches lcore %ld, at UDP port %ld. Check "
					   "firewalls, or try port.steering = \"single\".",
					   lcore, number_of(test->port, "udp_port") + lcore));
		}
		received += real_of(reply, "received");
	}
	status = status == EXIT_OK ? read_status(test, &after) : status;
	if (status != EXIT_OK) {
		return status;
	}
	for (long lcore = 0; lcore < lcores; lcore++) {
		handed_over += lcore_growth(test, before, after, lcore, "rx_handed_over");
	}
	return judge(
		test, "steering", !has_rules || handed_over == 0,
		textf("%.0f answers reached %s, and %.0f frames were handed over in software%s.",
		      received, of_things((double)lcores, "lcore").text, handed_over,
		      handed_over == 0 ? ""
		      : has_rules      ? ", although the NIC took rules for them"
				       : ", as this mode must"));
}

static int
check_large_frames(struct selftest *test)
{
	const json_t *reply = test->pinger.result;
	long wanted = probes_configured_mtu(reply);
	int status = probes_find_path_mtu(&test->pinger);
	long found = number_of(reply, "path_mtu");

	if (status != EXIT_OK) {
		return status;
	}
	return judge(test, "large-frames", found >= wanted,
		     textf("Packets of %ld bytes pass; port.mtu is %ld here and %ld there.%s",
			   found, number_of(reply, "local_mtu"), number_of(reply, "remote_mtu"),
			   found >= wanted ? "" : " A NIC or a switch drops larger ones."));
}

static int
compare_times(const json_t *a, const json_t *b)
{
	return compare_reals(json_real_value(a), json_real_value(b));
}

/* The median of what sleep adds to a round trip; infinite if most answers never came. */
static int
measure_wake_up(struct selftest *test, long lcore, double *added_ns)
{
	json_t *times = keep(json_array());
	double lost_ns = PROBES_MAX_SECONDS * NS_PER_S;
	int status = EXIT_OK;
	json_t *reply;

	for (int i = 0; status == EXIT_OK && i < WAKE_UPS; i++) {
		status = probes_send(
			&test->pinger,
			json_pack("{si si sb}", "lcore", (int)lcore, "count", 1, "asleep", 1),
			&reply);
		json_array_append_new(times, json_real(number_of(reply, "received") > 0
							       ? real_of(reply, "rtt_min_ns")
							       : lost_ns));
	}
	sort_array(times, compare_times);
	*added_ns = json_real_value(json_array_get(times, WAKE_UPS / 2));
	*added_ns = *added_ns < lost_ns
			    ? fmax(*added_ns - real_of(test->pinger.result, "rtt_min_ns"), 0)
			    : INFINITY;
	return status;
}

static int
check_wake_up(struct selftest *test)
{
	double worst_ns = 0;

	for (long lcore = 0; lcore < number_of(test->port, "lcores"); lcore++) {
		json_t *before, *after;
		double added_ns;
		int status = read_status(test, &before);

		status = status == EXIT_OK ? measure_wake_up(test, lcore, &added_ns) : status;
		status = status == EXIT_OK ? read_status(test, &after) : status;
		if (status != EXIT_OK) {
			return status;
		}
		if (added_ns > MAX_WAKE_UP_NS) {
			return judge(test, "wake-up", false,
				     textf("A frame %s lcore %ld. Its interrupts are lost, or its "
					   "CPU is busy.",
					   isinf(added_ns) ? "did not wake"
							   : textf("took %s to wake",
								   of_duration(added_ns).text),
					   lcore));
		}
		if (lcore_growth(test, before, after, lcore, "sleeps") < WAKE_UPS) {
			return conclude(
				test, "wake-up", "skipped",
				textf("Lcore %ld did not sleep, for a job or lcores.spin_us.",
				      lcore));
		}
		worst_ns = fmax(worst_ns, added_ns);
	}
	return judge(
		test, "wake-up", true,
		textf("Sleep adds %s on the slowest lcore, which %s wakes.",
		      of_duration(worst_ns).text,
		      flag_of(test->port, "sleeps_on_interrupts") ? "an interrupt" : "a timer"));
}

/* The other host tells its count when a ping starts, so the last ping is only for that. */
static int
check_checksums(struct selftest *test, const json_t *start)
{
	const json_t *first = test->pinger.result;
	long least = number_of(first, "size"), most = number_of(first, "path_mtu");
	const long sizes[] = {least + 1, least + 2, (least + most) / 2, most - 1, most};
	long lost_size = 0;
	double received = 0, damaged = 0, dropped_here, dropped_there;
	int status = EXIT_OK;
	json_t *reply, *end;

	for (size_t i = 0;
	     status == EXIT_OK && most > least && i < sizeof(sizes) / sizeof(sizes[0]); i++) {
		status = probes_send(&test->pinger,
				     json_pack("{si si si si}", "size", (int)sizes[i], "count",
					       PROBES, "interval_us", 0, "wait_ms", PATIENCE_MS),
				     &reply);
		received += real_of(reply, "received");
		damaged += real_of(reply, "damaged");
		lost_size = number_of(reply, "received") == 0 ? sizes[i] : lost_size;
	}
	status = status == EXIT_OK
			 ? probes_send(&test->pinger, json_pack("{si}", "count", 1), &reply)
			 : status;
	status = status == EXIT_OK ? read_status(test, &end) : status;
	if (status != EXIT_OK) {
		return status;
	}
	dropped_here = counter_growth(start, end, "rx_malformed");
	dropped_there = growth(first, reply, "remote_malformed");
	if (damaged + dropped_here + dropped_there > 0) {
		return judge(
			test, "checksums", false,
			textf("The other host found %.0f of this one's frames malformed, and this "
			      "one %.0f. %.0f payloads were damaged and got past the checksums.",
			      dropped_there, dropped_here, damaged));
	}
	if (lost_size > 0) {
		return judge(test, "checksums", false,
			     textf("No packet of %ld bytes came back. A NIC may have dropped them "
				   "for their checksums.",
				   lost_size));
	}
	return conclude(
		test, "checksums", received > 0 ? "pass" : "skipped",
		received > 0 ? textf("%.0f random payloads of odd and even sizes came back intact.",
				     received)
			     : "Neither host saw a malformed frame.");
}

static int
check_throughput(struct selftest *test)
{
	const json_t *reply = test->pinger.result;
	const double speeds[] = {real_of(test->port, "speed_mbps"),
				 real_of(reply, "remote_speed_mbps")};
	bool is_card = pci_parse_address(text_of(test->port, "device")) != NULL;
	double least = (is_card ? MIN_CARD_FRAMES_PER_S : MIN_KERNEL_FRAMES_PER_S) *
		       real_of(reply, "path_mtu") * 8;
	int status = probes_measure_bandwidth(&test->pinger, test->seconds);

	if (status != EXIT_OK) {
		return status;
	}
	for (int end = 0; end < 2; end++) {
		least = speeds[end] > 0 ? fmin(least, speeds[end] * 1e6 * MIN_LINK_SHARE) : least;
	}
	return judge(test, "throughput", real_of(reply, "bits_per_s") >= least,
		     textf("%s each way at once on one lcore, where %s passes.",
			   of_bit_rate(real_of(reply, "bits_per_s")).text,
			   of_bit_rate(least).text));
}

int
checks_run(struct selftest *test)
{
	json_t *start;
	int status = read_status(test, &start);
	bool reached;

	status = status == EXIT_OK ? send_singly(test, 0, &test->pinger.result) : status;
	status = status == EXIT_OK ? check_path(test) : status;
	reached = number_of(test->pinger.result, "received") > 0;
	status = status == EXIT_OK && reached ? check_steering(test) : status;
	status = status == EXIT_OK && reached ? check_large_frames(test) : status;
	status = status == EXIT_OK && reached ? check_wake_up(test) : status;
	/* Wrong checksums may be why nothing came back. */
	status = status == EXIT_OK ? check_checksums(test, start) : status;
	return status == EXIT_OK && reached ? check_throughput(test) : status;
}
