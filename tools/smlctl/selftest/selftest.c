/* SPDX-License-Identifier: Apache-2.0 */
/* smlctl selftest. The report is for a public tracker, so it describes no names or addresses. */
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/observe/words.h"
#include "tools/smlctl/selftest/checks.h"

#include <sys/utsname.h>

#define DEFAULT_SECONDS 2
#define MIN_SECONDS 0.05

static const char *
attribute(const char *pci, const char *name)
{
	const char *line = file_line(pci_path(pci, name));

	return line != NULL ? line : "unknown";
}

static void
describe(json_t *system, const char *key, const char *text)
{
	if (text[0] != '\0') {
		json_object_set_new(system, key, json_text(text));
	}
}

static json_t *
describe_system(const json_t *status, const json_t *port)
{
	const char *pci = pci_parse_address(text_of(port, "device"));
	const char *notes = text_of(port, "steering_notes");
	json_t *system = json_object();
	struct utsname kernel;

	uname(&kernel);
	describe(system, "software",
		 textf("sml %s, %s, Linux %s on %s", text_of(status, "version"),
		       text_of(status, "dpdk"), kernel.release, kernel.machine));
	if (pci != NULL) {
		describe(system, "card",
			 textf("%s:%s on %s, %s IOMMU; NUMA node %ld; %s x%s",
			       attribute(pci, "vendor"), attribute(pci, "device"), pci_driver(pci),
			       pci_has_iommu(pci) ? "with an" : "without", pci_numa_node(pci),
			       attribute(pci, "current_link_speed"),
			       attribute(pci, "current_link_width")));
	}
	describe(system, "firmware", text_of(port, "firmware"));
	describe(system, "port",
		 textf("%s, %s, MTU %ld, %s, %s", text_of(port, "driver"),
		       of_speed(real_of(port, "speed_mbps") * 1e6).text, number_of(port, "mtu"),
		       of_things(real_of(port, "queues"), "queue").text,
		       of_things(real_of(port, "resets"), "reset").text));
	describe(system, "steering",
		 textf(notes[0] != '\0' ? "%s (%s)" : "%s%s", text_of(port, "steering"), notes));
	return system;
}

/* The counters of loss that have grown, which tell a NIC's faults from a network's. */
static json_t *
describe_drops(const json_t *before, const json_t *after)
{
	json_t *names = split("nic_missed nic_no_buffer nic_rx_errors nic_tx_errors rx_dropped "
			      "rx_malformed tx_dropped",
			      " ");
	json_t *drops = json_object();
	const char *name;

	for (size_t i = 0; (name = text_at(names, i)) != NULL; i++) {
		double count = growth(json_object_get(before, "counters"),
				      json_object_get(after, "counters"), name);

		if (count > 0) {
			json_object_set_new(drops, name, json_integer((json_int_t)count));
		}
	}
	return drops;
}

static void
show(const json_t *report)
{
	const char *key, *drops = "";
	json_t *value;
	size_t i;

	json_object_foreach (json_object_get(report, "system"), key, value) {
		print_wrapped(textf("%-10s", key), "%s", json_string_value(value));
	}
	json_object_foreach (json_object_get(report, "drops"), key, value) {
		drops = textf("%s%s%s %lld", drops, drops[0] != '\0' ? ", " : "", key,
			      json_integer_value(value));
	}
	print_wrapped("drops     ", "%s", drops[0] != '\0' ? drops : "none");
	print_line("%s", "");
	json_array_foreach (json_object_get(report, "checks"), i, value) {
		const char *result = text_of(value, "result");

		print_wrapped(textf("%-8s%-14s", same(result, "fail") ? "FAIL" : result,
				    text_of(value, "check")),
			      "%s", text_of(value, "detail"));
	}
}

static bool
all_passed(const json_t *checks)
{
	return find_alike(checks, keep(json_pack("{ss}", "result", "fail")), "result") == NULL;
}

static int
test_and_report(const struct invocation *invocation, struct selftest *test)
{
	json_t *before, *after, *report;
	int status = stats_ask_status(test->pinger.stats, &before);

	if (status != EXIT_OK) {
		return status;
	}
	if (json_object_get(keep(before), "rails") == NULL) {
		return fail(EXIT_FAILED, "the running daemon is older than smlctl; restart it.");
	}
	test->port = json_array_get(json_object_get(before, "rails"), (size_t)test->pinger.rail);
	test->pinger.host = probes_address_of(before, invocation->arguments[0]);
	status = checks_run(test);
	status = status == EXIT_OK ? stats_ask_status(test->pinger.stats, &after) : status;
	if (status != EXIT_OK) {
		return status;
	}
	report = keep(json_pack("{sb so so sO}", "passed", all_passed(test->checks), "system",
				describe_system(before, test->port), "drops",
				describe_drops(before, keep(after)), "checks", test->checks));
	(invocation->json ? print_json : show)(report);
	return flag_of(report, "passed") ? EXIT_OK : EXIT_FAILED;
}

static int
run(const struct invocation *invocation)
{
	struct selftest test = {.seconds = DEFAULT_SECONDS, .checks = keep(json_array())};
	int status = option_integer(invocation, "rail", 0, PROBES_MAX_RAIL, &test.pinger.rail);

	status = status == EXIT_OK ? option_real(invocation, "seconds", MIN_SECONDS,
						 PROBES_MAX_SECONDS, &test.seconds)
				   : status;
	status = status == EXIT_OK ? stats_open(invocation->socket, &test.pinger.stats) : status;
	status = status == EXIT_OK ? test_and_report(invocation, &test) : status;
	stats_close(test.pinger.stats);
	return status;
}

static const struct command selftest = {
	.name = "selftest",
	.arguments = "HOST",
	.min_arguments = 1,
	.max_arguments = 1,
	.summary = "Test this host's NIC against another daemon",
	.description =
		"Checks steering, large frames, wake-up latency, checksums and throughput, and\n"
		"prints a report for a bug tracker. HOST is as for 'smlctl ping'. It needs root\n"
		"and fills the link, so run it between jobs. The status is 1 if a check fails.",
	.options =
		{
			{"rail", "N", "use portN at both ends", 0},
			{"seconds", "SECONDS", "for which to fill the link (default 2)", 0},
		},
	.run = run,
};

REGISTER_COMMAND(selftest)
