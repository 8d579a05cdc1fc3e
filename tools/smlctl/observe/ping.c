/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/probes.h"
#include "tools/smlctl/observe/words.h"

#include <math.h>
#include <stdint.h>

#define DEFAULT_COUNT 200
#define DEFAULT_INTERVAL_SECONDS 0.002
#define BANDWIDTH_SECONDS 2

static void
show(const json_t *result)
{
	long path_mtu = number_of(result, "path_mtu"), udp_port = number_of(result, "udp_port");
	char way[32] = "over RDMA";

	if (udp_port != 0) {
		snprintf(way, sizeof(way), "UDP port %ld", udp_port);
	}
	print_line("Host       %s at %s, %s", text_of(result, "host"), text_of(result, "address"),
		   way);
	print_wrapped("Problem    ", "%s", text_of(result, "problem"));
	if (!flag_of(result, "reached")) {
		print_wrapped(
			"No answer  ",
			"Its daemon runs, but no probe came back over the data path. Check both "
			"links, port.address, port.gateway and port.vlan, and that firewalls "
			"pass UDP to that port and back.");
		return;
	}
	print_line("Loss       %s: %ld of %ld probes were answered",
		   of_share(real_of(result, "loss_share")).text, number_of(result, "received"),
		   number_of(result, "sent"));
	print_line("Round trip %s least, %s mean, %s most",
		   of_duration(real_of(result, "rtt_min_ns")).text,
		   of_duration(real_of(result, "rtt_mean_ns")).text,
		   of_duration(real_of(result, "rtt_max_ns")).text);
	print_wrapped("Path MTU   ", "%ld; port.mtu is %ld here and %ld there%s", path_mtu,
		      number_of(result, "local_mtu"), number_of(result, "remote_mtu"),
		      path_mtu < probes_configured_mtu(result)
			      ? ". Joins will be refused: lower it, or raise the switches' MTU."
			      : "");
	if (json_object_get(result, "bits_per_s") != NULL) {
		print_line("Bandwidth  %s in each direction at once, on one lcore",
			   of_bit_rate(real_of(result, "bits_per_s")).text);
	}
}

static int
ping(const struct invocation *invocation, struct stats *stats, long count, double interval_s)
{
	struct pinger pinger = {.stats = stats};
	json_t *daemon;
	int status = option_integer(invocation, "rail", 0, PROBES_MAX_RAIL, &pinger.rail);

	if (status == EXIT_OK) {
		status = stats_ask_status(stats, &daemon);
	}
	if (status == EXIT_OK) {
		pinger.host = probes_address_of(keep(daemon), invocation->arguments[0]);
		status = probes_send(&pinger,
				     json_pack("{si si}", "count", (int)count, "interval_us",
					       (int)lround(interval_s * 1e6)),
				     &pinger.result);
	}
	if (status == EXIT_OK && flag_of(pinger.result, "reached")) {
		put_real(pinger.result, "loss_share",
			 1 - share(real_of(pinger.result, "received"),
				   real_of(pinger.result, "sent")));
		status = probes_find_path_mtu(&pinger);
		if (status == EXIT_OK && option_given(invocation, "bandwidth")) {
			status = probes_measure_bandwidth(&pinger, BANDWIDTH_SECONDS);
		}
	}
	if (status != EXIT_OK) {
		return status;
	}
	(invocation->json ? print_json : show)(pinger.result);
	return number_of(pinger.result, "path_mtu") < probes_configured_mtu(pinger.result) ||
			       real_of(pinger.result, "loss_share") > 0 ||
			       text_of(pinger.result, "problem")[0] != '\0'
		       ? EXIT_FAILED
		       : EXIT_OK;
}

static int
run(const struct invocation *invocation)
{
	double interval_s = DEFAULT_INTERVAL_SECONDS;
	long count = DEFAULT_COUNT;
	struct stats *stats = NULL;
	int status = option_integer(invocation, "count", 1, INT32_MAX, &count);

	if (status == EXIT_OK) {
		status = option_real(invocation, "interval", 0, PROBES_MAX_SECONDS, &interval_s);
	}
	if (status == EXIT_OK && (double)(count - 1) * interval_s >= PROBES_MAX_SECONDS) {
		return fail(EXIT_USAGE, "a ping must last under %d s; lower --count or --interval.",
			    PROBES_MAX_SECONDS);
	}
	if (status == EXIT_OK) {
		status = stats_open(invocation->socket, &stats);
	}
	if (status == EXIT_OK) {
		status = ping(invocation, stats, count, interval_s);
	}
	stats_close(stats);
	return status;
}

static const struct command ping_command = {
	.name = "ping",
	.arguments = "HOST",
	.min_arguments = 1,
	.max_arguments = 1,
	.summary = "Test the data path to another daemon",
	.description =
		"Measures round trip, loss and path MTU with UDP probes between the two\n"
		"daemons' ports. HOST is the other daemon's control address, HOST[:PORT], or\n"
		"a peer's name in 'smlctl status'. The status is 1 if a probe is lost or\n"
		"full-size frames do not pass.",
	.options =
		{
			{"count", "N", "probes to send (default 200)", 'c'},
			{"interval", "SECONDS", "between probes (default 0.002)", 'i'},
			{"rail", "N", "use portN at both ends", 0},
			{"bandwidth", NULL, "also fill the link for 2 s, slowing jobs; needs root",
			 'b'},
		},
	.run = run,
};

REGISTER_COMMAND(ping_command)
