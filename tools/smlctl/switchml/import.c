/* SPDX-License-Identifier: Apache-2.0 */
/* smlctl import-switchml. What the file leaves out keeps SwitchML's default, not sml's. */
#include "switchml/wire.h"
#include "tools/smlctl/command.h"
#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/network.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/switchml/cfg.h"

#include <ctype.h>
#include <fnmatch.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CPU 1023
#define ASSUMED_PREFIX_BITS 24
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
#define DEVICE_CHARACTERS HOST_CHARACTERS ":,=/@+[]"

struct import {
	struct cfg cfg;
	json_t *dropped;
	char device[256];
	const char *address; /* "10.0.0.1/24" */
	long cpus[MAX_LCORES];
	size_t cpu_count;
	const char *controller;
	long controller_port;
	long packet_elements;
	long threads;
	long max_outstanding_packets;
	long worker_port;
	long switch_port;
};

static const struct {
	const char *pattern;
	const char *reason;
} drop_reasons[] = {
	{"general.rank", "ranks come from the job's launcher"},
	{"general.num_workers", "the job's launcher gives its size"},
	{"general.backend", "sml always speaks UDP to the switch"},
	{"general.scheduler", "sml always runs a group's calls in order"},
	{"general.prepostprocessor", "sml always quantizes as cpu_exponent_quantizer does"},
	{"general.instant_job_completion", "sml never skips a sum"},
	{"general.timeout*", "sml times its own resends"},
	{"backend.dpdk.switch_*", "the controller hands out the switch's addresses"},
	{"backend.dpdk.pool_*", "memory.buffers_mib sizes sml's buffers"},
	{"backend.dpdk.bu*", "sml batches packets by itself"},
	{"backend.dpdk.port_id", "port.device names the NIC"},
	{"backend.dpdk.worker_ip", "--address replaces it"},
	{"backend.rdma.*", "sml always speaks UDP to the switch"},
	{"backend.dummy.*", "sml has no dummy backend; try sml-local --switchml"},
	{"*", "SwitchML has no such setting"},
};

static void
drop(struct import *import, const struct cfg_entry *entry, const char *value, const char *reason)
{
	warning("%s:%u: dropped %s = %s: %s.", import->cfg.path, entry->line, entry->name, value,
		reason);
	json_array_append_new(import->dropped,
			      json_pack("{s:o, s:o, s:i, s:s}", "setting", json_text(entry->name),
					"value", json_text(value), "line", (int)entry->line,
					"reason", reason));
}

static void
drop_the_rest(struct import *import)
{
	for (size_t i = 0; i < import->cfg.count; i++) {
		const struct cfg_entry *entry = &import->cfg.entries[i];
		size_t reason = 0;

		while (fnmatch(drop_reasons[reason].pattern, entry->name, 0) != 0)
			reason++;
		if (!entry->taken)
			drop(import, entry, entry->value, drop_reasons[reason].reason);
	}
}

static bool
is_made_of(const char *text, const char *characters, size_t max_length)
{
	return *text != '\0' && strlen(text) <= max_length &&
	       text[strspn(text, characters)] == '\0';
}

/* Moves *text past a decimal number, and returns it; -1 if there is none. */
static long
scan_number(const char **text)
{
	return isdigit((unsigned char)**text) ? strtol(*text, (char **)text, 10) : -1;
}

/* Leaves *value alone if the file has no such setting. */
static int
take_number(struct import *import, const char *name, long min, long max, long *value)
{
	const struct cfg_entry *entry = cfg_take(&import->cfg, name);
	const char *text;
	char problem[64];

	if (entry == NULL)
		return EXIT_OK;
	text = entry->value;
	*value = scan_number(&text);
	if (*text == '\0' && *value >= min && *value <= max)
		return EXIT_OK;
	snprintf(problem, sizeof(problem), "sml needs a whole number from %ld to %ld", min, max);
	return cfg_reject(&import->cfg, entry, problem);
}

static int
take_switch(struct import *import)
{
	const struct cfg_entry *controller = cfg_take(&import->cfg, "general.controller_ip");

	if (controller != NULL && !is_made_of(controller->value, HOST_CHARACTERS, 240))
		return cfg_reject(&import->cfg, controller, "write an IPv4 address or a host name");
	if (controller != NULL)
		import->controller = controller->value;
	else
		warning("%s has no general.controller_ip; correct switchml.controller unless the "
			"controller runs on this host.",
			import->cfg.path);
	if (take_number(import, "general.controller_port", 1, UINT16_MAX,
			&import->controller_port) ||
	    take_number(import, "general.packet_numel", SWITCHML_SMALL_ELEMENTS,
			SWITCHML_LARGE_ELEMENTS, &import->packet_elements) ||
	    take_number(import, "general.num_worker_threads", 1, MAX_LCORES, &import->threads) ||
	    take_number(import, "general.max_outstanding_packets", import->threads,
			switchml_widest_window((uint32_t)import->threads) * import->threads,
			&import->max_outstanding_packets) ||
	    take_number(import, "backend.dpdk.worker_port", 1, UINT16_MAX + 1 - import->threads,
			&import->worker_port) ||
	    take_number(import, "backend.dpdk.switch_port", SWITCHML_FIRST_PORT,
			SWITCHML_FIRST_PORT + SWITCHML_PORTS - 1, &import->switch_port))
		return EXIT_FAILED;
	if (import->packet_elements != SWITCHML_SMALL_ELEMENTS &&
	    import->packet_elements != SWITCHML_LARGE_ELEMENTS)
		return cfg_reject(&import->cfg, cfg_find(&import->cfg, "general.packet_numel"),
				  "a switch takes 64 or 256");
	return EXIT_OK;
}

static bool
add_cpus(struct import *import, long first, long last)
{
	if (first < 0 || last < first || last > MAX_CPU)
		return false;
	for (long cpu = first; cpu <= last; cpu++) {
		for (size_t i = 0; i < import->cpu_count; i++)
			if (import->cpus[i] == cpu)
				return false;
		if (import->cpu_count == MAX_LCORES)
			return false;
		import->cpus[import->cpu_count++] = cpu;
	}
	return true;
}

static int
take_cpus(struct import *import)
{
	const struct cfg_entry *entry = cfg_take(&import->cfg, "backend.dpdk.cores");

	for (const char *at = entry != NULL ? entry->value : ""; *at != '\0';) {
		long first = scan_number(&at);
		long last = first;

		if (*at == '-') {
			at++;
			last = scan_number(&at);
		}
		if (!add_cpus(import, first, last))
			return cfg_reject(&import->cfg, entry,
					  "list up to 16 different CPUs, such as 10-13 or 2,4");
		at += strspn(at, ", \t");
	}
	return EXIT_OK;
}

/* Whether a host can have this address: not 0/8, loopback or multicast, nor its subnet's ends. */
static bool
is_host_address(const char *text)
{
	struct subnet subnet;
	uint32_t host_mask, ip;

	if (!subnet_parse(text, &subnet))
		return false;
	host_mask = ~subnet.mask;
	ip = subnet.ip;
	if (ip >> 24 == 0 || ip >> 24 == IN_LOOPBACKNET || IN_MULTICAST(ip) || IN_BADCLASS(ip))
		return false;
	return host_mask <= 1 || ((ip & host_mask) != 0 && (ip & host_mask) != host_mask);
}

static int
take_address(struct import *import, const char *given)
{
	const struct cfg_entry *entry;

	import->address = given;
	if (given != NULL && !is_host_address(given))
		return fail(EXIT_USAGE, "--address takes a host's address and prefix length, such "
					"as 10.0.0.1/24.");
	if (given != NULL)
		return EXIT_OK;
	entry = cfg_take(&import->cfg, "backend.dpdk.worker_ip");
	if (entry == NULL)
		return fail(
			EXIT_FAILED,
			"%s has no backend.dpdk.worker_ip; give the NIC's address with --address.",
			import->cfg.path);
	import->address = textf("%s/%d", entry->value, ASSUMED_PREFIX_BITS);
	if (!is_host_address(import->address))
		return cfg_reject(
			&import->cfg, entry,
			"this is no host's address in a /24; correct it, or give --address");
	warning("SwitchML has no prefix length, so port.address assumes /%d; --address sets "
		"another.",
		ASSUMED_PREFIX_BITS);
	return EXIT_OK;
}

/* If word is an EAL option that names a device, what follows it in the word; otherwise NULL. */
static const char *
after_device_option(const char *word)
{
	static const char *const options[] = {"-w",	"-a", "--allow", "--pci-whitelist",
					      "--vdev", NULL};

	for (size_t i = 0; options[i] != NULL; i++) {
		size_t length = strlen(options[i]);

		if (strncmp(word, options[i], length) == 0)
			return word + length + (word[length] == '=');
	}
	return NULL;
}

/* Counts the devices that the EAL options name, keeps the last and drops the other options. */
static size_t
scan_eal_options(struct import *import, const struct cfg_entry *entry)
{
	char *words = strdup(entry->value);
	char *others = calloc(1, strlen(entry->value) + 2);
	char *others_end = others;
	size_t devices = 0;
	char *place;

	if (words == NULL || others == NULL)
		abort();
	for (char *word = strtok_r(words, " \t", &place); word != NULL;
	     word = strtok_r(NULL, " \t", &place)) {
		const char *device = after_device_option(word);

		if (device != NULL && *device == '\0')
			device = strtok_r(NULL, " \t", &place);
		if (device != NULL) {
			snprintf(import->device, sizeof(import->device), "%s", device);
			devices++;
		} else {
			others_end += sprintf(others_end, " %s", word);
		}
	}
	if (others_end > others)
		drop(import, entry, others + 1,
		     "smld sets up DPDK by itself; eal.args can add options");
	free(others);
	free(words);
	return devices;
}

static int
take_device(struct import *import, const char *given)
{
	const struct cfg_entry *entry = cfg_take(&import->cfg, "backend.dpdk.extra_eal_options");

	if (given != NULL && entry != NULL)
		drop(import, entry, entry->value, "--device replaces it; eal.args can add options");
	if (given != NULL)
		snprintf(import->device, sizeof(import->device), "%s", given);
	else if (entry == NULL || scan_eal_options(import, entry) != 1)
		return fail(
			EXIT_FAILED,
			"%s does not name exactly one NIC in backend.dpdk.extra_eal_options; give "
			"its PCI address with --device.",
			import->cfg.path);
	if (!is_made_of(import->device, DEVICE_CHARACTERS, sizeof(import->device) - 2))
		return fail(EXIT_FAILED,
			    "\"%s\" is no DPDK device; give a PCI address with --device.",
			    import->device);
	return EXIT_OK;
}

static void
write_config(const struct import *import, FILE *out)
{
	long past_workers = import->worker_port + import->threads;

	fprintf(out, "# Imported from SwitchML. The reference is docs/configuration.md.\n\n"
		     "version = 1;\n\n");
	fprintf(out, "port: {\n\tdevice = \"%s\";\n\taddress = \"%s\";\n", import->device,
		import->address);
	if (past_workers > DEFAULT_UDP_PORT &&
	    import->worker_port < DEFAULT_UDP_PORT + UDP_PORTS_PER_DAEMON)
		fprintf(out, "\tudp_port = %ld; # clear of switchml.worker_port\n", past_workers);
	fprintf(out, "};\n\nlcores: {\n");
	if (import->cpu_count == 0)
		fprintf(out, "\tcount = %ld;\n", import->threads);
	for (size_t i = 0; i < import->cpu_count; i++)
		fprintf(out, "%s%ld%s", i == 0 ? "\tcpus = [" : ", ", import->cpus[i],
			i + 1 == import->cpu_count ? "];\n" : "");
	fprintf(out,
		"};\n\nswitchml: {\n\tcontroller = \"%s:%ld\";\n\tpacket_elements = %ld;\n"
		"\tthreads = %ld;\n\tmax_outstanding_packets = %ld;\n\tworker_port = %ld;\n"
		"\tswitch_port = %ld;\n};\n",
		import->controller, import->controller_port, import->packet_elements,
		import->threads, import->max_outstanding_packets, import->worker_port,
		import->switch_port);
}

static void
print_result(const struct import *import, bool json)
{
	char *config = NULL;
	size_t bytes;
	FILE *out = json ? open_memstream(&config, &bytes) : stdout;

	if (out == NULL)
		abort();
	write_config(import, out);
	if (json) {
		json_t *result;

		fclose(out);
		result = json_pack("{s:s, s:O}", "config", config, "dropped", import->dropped);
		print_json(result);
		json_decref(result);
		free(config);
	}
}

static int
run(const struct invocation *invocation)
{
	static struct import import = {
		.controller = "127.0.0.1",
		.controller_port = SWITCHML_CONTROLLER_PORT,
		.packet_elements = SWITCHML_LARGE_ELEMENTS,
		.threads = 4,
		.max_outstanding_packets = 256,
		.worker_port = 4000,
		.switch_port = SWITCHML_FIRST_PORT,
	};
	int status = cfg_read(&import.cfg, invocation->arguments[0]);

	import.dropped = json_array();
	if (status == EXIT_OK)
		status = take_address(&import, option_text(invocation, "address"));
	if (status == EXIT_OK && (take_device(&import, option_text(invocation, "device")) ||
				  take_switch(&import) || take_cpus(&import)))
		status = EXIT_FAILED;
	if (status == EXIT_OK) {
		drop_the_rest(&import);
		print_result(&import, invocation->json);
	}
	json_decref(import.dropped);
	cfg_free(&import.cfg);
	return status;
}

static const struct command import_switchml = {
	.name = "import-switchml",
	.arguments = "FILE",
	.min_arguments = 1,
	.max_arguments = 1,
	.summary = "Turn a switchml.cfg into a configuration for smld",
	.description =
		"Prints the configuration, and names each dropped setting on standard error.\n"
		"FILE may be - for standard input.",
	.options = {{"device", "DEVICE", "the NIC's PCI address, instead of the file's", 0},
		    {"address", "IP/BITS", "the NIC's address, instead of the file's in a /24", 0}},
	.run = run,
};

REGISTER_COMMAND(import_switchml)
