/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/probes.h"

#include "ipc/units.h"

#include <math.h>
#include <stdint.h>

#define PATIENCE_MS (PROBES_MAX_SECONDS * 1000 + 4 * STATS_TIMEOUT_MS)
#define PROBES_PER_SIZE 5 /* so that a lossy path is not taken for a narrow one */
#define MIN_SIZE_WAIT_MS 100
#define MAX_SIZE_WAIT_MS 1000
#define BANDWIDTH_WINDOW_BYTES (1 << 20)

const char *
probes_address_of(const json_t *status, const char *host)
{
	json_t *model = keep(json_pack("{so}", "host", json_text(host)));
	const json_t *peer = find_alike(json_object_get(status, "peers"), model, "host");

	return peer != NULL ? text_of(peer, "control_address") : host;
}

int
probes_send(const struct pinger *pinger, json_t *arguments, json_t **reply)
{
	int status;

	json_object_set_new(arguments, "command", json_string("ping"));
	json_object_set_new(arguments, "host", json_text(pinger->host));
	if (pinger->rail > 0) {
		json_object_set_new(arguments, "rail", json_integer(pinger->rail));
	}
	status = stats_ask(pinger->stats, arguments, PATIENCE_MS, reply);
	keep(*reply);
	return status;
}

long
probes_configured_mtu(const json_t *result)
{
	return (long)fmin(real_of(result, "local_mtu"), real_of(result, "remote_mtu"));
}

/* Tries the full size first, and bisects only if that fails. */
int
probes_find_path_mtu(const struct pinger *pinger)
{
	double rtt_ms = real_of(pinger->result, "rtt_max_ns") / NS_PER_MS;
	long passes = number_of(pinger->result, "size"),
	     full = probes_configured_mtu(pinger->result);
	long fails = full + 1;

	for (long size = full; passes + 1 < fails; size = (passes + fails) / 2) {
		double wait_ms = size == full
					 ? MAX_SIZE_WAIT_MS
					 : fmin(MIN_SIZE_WAIT_MS + 4 * rtt_ms, MAX_SIZE_WAIT_MS);
		json_t *reply;
		int status = probes_send(pinger,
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

int
probes_measure_bandwidth(const struct pinger *pinger, double seconds)
{
	long size = number_of(pinger->result, "path_mtu");
	json_t *reply;
	int status = probes_send(pinger,
				 json_pack("{si si si si si si}", "size", (int)size, "count",
					   INT32_MAX, "interval_us", 0, "window",
					   (int)fmin(BANDWIDTH_WINDOW_BYTES / (double)size, 512),
					   "duration_ms", (int)lround(seconds * 1000), "wait_ms",
					   2 * MIN_SIZE_WAIT_MS),
				 &reply);
	double bits = real_of(reply, "received") * (double)size * 8;

	json_object_set_new(
		pinger->result, "bits_per_s",
		json_integer(llround(share(bits * NS_PER_S, real_of(reply, "elapsed_ns")))));
	return status;
}
