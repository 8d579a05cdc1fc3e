/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/view.h"
#include "tools/smlctl/observe/words.h"

#include "ipc/units.h"

#include <math.h>

#define DEFAULT_COUNT 200
#define DEFAULT_INTERVAL_SECONDS 0.002
#define MAX_SECONDS 60
#define PATIENCE_MS (MAX_SECONDS * 1000 + 4 * STATS_TIMEOUT_MS)
#define PROBES_PER_SIZE 5 /* so that a lossy path is not taken for a narrow one */
#define MIN_SIZE_WAIT_MS 100
#define MAX_SIZE_WAIT_MS 1000
#define BANDWIDTH_MS 2000
#define BANDWIDTH_WINDOW_BYTES (1 << 20)

struct pinger {
	struct stats *stats;
	const char *host;
	json_t *result; /* the first reply, with the later findings added */
};

/* Takes the arguments. The reply lives until smlctl exits. */
static int
send_probes(const struct pinger *pinger, json_t *arguments, json_t **reply)
{
	int status;

	json_object_set_new(arguments, "command", json_string("ping"));
	json_object_set_new(arguments, "host", json_text(pinger->host));
	status = stats_ask(pinger->stats, arguments, PATIENCE_MS, reply);
	keep(*reply);
	return status;
}

static long
configured_mtu(const json_t *result)
{
	return (long)fmin(real_of(result, "local_mtu"), real_of(result, "remote_mtu"));
}

/* Tries the full size first, and bisects only if that fails. */
static int
find_path_mtu(const struct pinger *pinger)
{
	double rtt_ms = real_of(pinger->result, "rtt_max_ns") / NS_PER_MS;
	long passes = number_of(pinger->result, "size"), full = configured_mtu(pinger->result);
	long fails = full + 1;

	for (long size = full; passes + 1 < fails; size = (passes + fails) / 2) {
		double wait_ms = size == full
					 ? MAX_SIZE_WAIT_MS
					 : fmin(MIN_SIZE_WAIT_MS + 4 * rtt_ms, MAX_SIZE_WAIT_MS);
		json_t *reply;
		int status = send_probes(pinger,
					 json_pack("{si si si}", "size", (int)size, "count",
						   PROBES_PER_SIZE, "wait_ms", (int)wait_ms),
					 &reply);

		if (status != EXIT_OK) {
			return status;
		}
		*(number_of(reply, "received") > 0 ? &passes : &fails) = size;
	}
	json_object_set_new(pinger->result, "path_mtu", json_integer(passes));
	return EXIT_OK;
}

static int
measure_bandwidth(const struct pinger *pinger)
{
	long size = number_of(pinger->result, "path_mtu");
	json_t *reply;
	int status =
		send_probes(pinger,
			    json_pack("{si si si si si si}", "size", (int)size, "count", INT32_MAX,
				      "interval_us", 0, "window",
				      (int)fmin(BANDWIDTH_WINDOW_BYTES / (double)size, 512),
				      "duration_ms", BANDWIDTH_MS, "wait_ms", 2 * MIN_SIZE_WAIT_MS),
			    &reply);
	double bits = real_of(reply, "received") * (double)size * 8;

	json_object_set_new(
		pinger->result, "bits_per_s",
		json_integer(llround(share(bits * NS_PER_S, real_of(reply, "elapsed_ns")))));
	return status;
}

static void
show(const json_t *result)
{
	long path_mtu = number_of(result, "path_mtu");

	print_line("Host       %s at %s, UDP port %ld", text_of(result, "host"),
		   text_of(result, "address"), number_of(result, "udp_port"));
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
		      path_mtu < configured_mtu(result)
			      ? ". Joins will be refused: lower it, or raise the switches' MTU."
			      : "");
	if (json_object_get(result, "bits_per_s") != NULL) {
		print_line("Bandwidth  %s in each direction at once, on one lcore",
			   of_bit_rate(real_of(result, "bits_per_s")).text);
	}
}

/* Other commands print hosts' names, which need not resolve. */
static const char *
address_of(const json_t *status, const char *host)
{
	json_t *model = keep(json_pack("{so}", "host", json_text(host)));
	const json_t *peer = find_alike(json_object_get(status, "peers"), model, "host");

	return peer != NULL ? text_of(peer, "control_address") : host;
}

static int
ping(const struct invocation *invocation, struct stats *stats, long count, double interval_s)
{
	struct pinger pinger = {.stats = stats};
	json_t *daemon;
	int status = stats_ask_status(stats, &daemon);

	if (status == EXIT_OK) {
		pinger.host = address_of(keep(daemon), invocation->arguments[0]);
		status = send_probes(&pinger,
				     json_pack("{si si}", "count", (int)count, "interval_us",
					       (int)lround(interval_s * 1e6)),
				     &pinger.result);
	}
	if (status == EXIT_OK && flag_of(pinger.result, "reached")) {
		put_real(pinger.result, "loss_share",
			 1 - share(real_of(pinger.result, "received"),
				   real_of(pinger.result, "sent")));
		status = find_path_mtu(&pinger);
		if (status == EXIT_OK && option_given(invocation, "bandwidth")) {
			status = measure_bandwidth(&pinger);
		}
	}
	if (status != EXIT_OK) {
		return status;
	}
	(invocation->json ? print_json : show)(pinger.result);
	return number_of(pinger.result, "path_mtu") < configured_mtu(pinger.result) ||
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
		status = option_real(invocation, "interval", 0, MAX_SECONDS, &interval_s);
	}
	if (status == EXIT_OK && (double)(count - 1) * interval_s >= MAX_SECONDS) {
		return fail(EXIT_USAGE, "a ping must last under %d s; lower --count or --interval.",
			    MAX_SECONDS);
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
			{"bandwidth", NULL, "also fill the link for 2 s, slowing jobs; needs root",
			 'b'},
		},
	.run = run,
};

REGISTER_COMMAND(ping_command)
