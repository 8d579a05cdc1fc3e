/* SPDX-License-Identifier: Apache-2.0 */
/* smlctl doctor */
#include "ipc/messages.h"
#include "tools/smlctl/doctor/host.h"
#include "tools/smlctl/doctor/nic.h"
#include "tools/smlctl/doctor/rdma.h"
#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/stats.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Returns whether the file can be read well enough for the other checks. */
static bool
check_config(struct target *target)
{
	const char *path = target->config_path;
	const char *text = file_text(path);
	const char *problem = strerror(errno);
	const char *complaint;

	if (text == NULL && errno == ENOENT && same(path, instance_config_path(""))) {
		text = ""; /* smld then runs on its defaults */
	}
	target->values = text != NULL ? config_parse(text, &problem) : NULL;
	complaint =
		text != NULL && text[0] != '\0'
			? program_run(ARGV("smld", "--check", "-c", file_real_path(path))).complaint
			: NULL;
	if (complaint != NULL || target->values == NULL) {
		report_finding(target, "config",
			       complaint != NULL ? complaint
						 : textf("Cannot read %s: %s", path, problem),
			       edit_command(target, "then run 'smld --check'"));
	}
	return target->values != NULL;
}

static void
check_daemon(struct target *target, const char *socket, int error)
{
	const char *unit = instance_unit(target->instance);
	const char *group = text_of(target->values, "socket_group");

	if (error == EACCES) {
		report_finding(target, "permissions", textf("You may not use %s", socket),
			       textf("sudo usermod -aG %s $USER  # then log in again",
				     group[0] != '\0' ? group : CLIENT_GROUP));
	} else if (target->status == NULL) {
		report_finding(target, "daemon",
			       textf(error == EAGAIN ? "The daemon on %s does not answer"
						     : "No daemon listens on %s",
				     socket),
			       target->under_systemd
				       ? textf("sudo systemctl restart %s || journalctl -e -u %s",
					       unit, unit)
			       : file_exists(target->config_path)
				       ? textf("smld -c %s", target->config_path)
				       : "smld");
	}
}

/* Runs the checks as if the daemon had each of its ports alone. */
static void
for_each_port(const struct target *target, void (*check)(struct target *))
{
	int ports[MAX_PORTS] = {0}, count = config_ports(target->values, ports);

	for (int i = 0; i == 0 || i < count; i++) {
		struct target one = *target;

		one.all_values = target->values;
		one.values = config_of_port(target->values, ports[i]);
		one.pci = config_pci_address(one.values);
		if (i > 0 && target->status != NULL) {
			one.status = keep(
				json_pack("{s:O*}", "port",
					  json_array_get(json_object_get(target->status, "rails"),
							 (size_t)i)));
		}
		check(&one);
	}
}

/* socket NULL: the configuration's. */
static void
examine(struct target *target, const char *socket)
{
	int error;

	if (!check_config(target)) {
		return;
	}
	socket = socket != NULL ? socket : config_socket(target->values);
	target->status = stats_probe(file_real_path(socket));
	error = errno;
	/* If the socket refuses this user, assume a running daemon whose status is unknown. */
	target->status = keep(error == EACCES ? json_object() : target->status);
	for_each_port(target, check_nic);
	check_rdma(target);
	for_each_port(target, check_host);
	check_daemon(target, socket, error);
}

static void
examine_instance(const char *instance, const char *socket, json_t *findings)
{
	struct target target = {
		.instance = instance,
		.under_systemd = same(instance_property(instance, "LoadState"), "loaded"),
		.config_path = instance_config_path(instance),
		.findings = findings,
	};

	examine(&target, socket);
}

/* As a job that is started from this shell would find it. */
static void
examine_private_rdma(json_t *findings)
{
	const char *arguments = getenv("SML_RDMA");
	const char *device = arguments != NULL ? textf("verbs,%s", arguments) : "verbs";
	struct target target = {
		.instance = "",
		.config_path = "RDMA for a private daemon",
		.values = keep(json_pack("{s:o, s:i}", "port.device", json_text(device),
					 "memory.buffers_mib", PRIVATE_BUFFERS_MIB)),
		.findings = findings,
	};

	if (same(arguments, "0")) {
		report_finding(&target, "config", "SML_RDMA=0 turns RDMA off", "unset SML_RDMA");
	}
	check_rdma(&target);
}

/* Beside smld@NAME units, a plain smld that has no NIC and is not enabled counts as unused. */
static bool
is_unused(const char *instance, const json_t *instances)
{
	return instance[0] == '\0' && json_array_size(instances) > 1 &&
	       text_of(config_values(""), "port.device")[0] == '\0' &&
	       !same(instance_property("", "UnitFileState"), "enabled");
}

/* socket NULL: every daemon. */
static void
examine_host(const char *socket, json_t *findings)
{
	json_t *instances = instance_list(CONFIG_FOLDER, ".conf");
	const char *instance;
	bool any = false;

	for (size_t i = 0; (instance = text_at(instances, i)) != NULL; i++) {
		if (socket != NULL ? same(socket, config_socket(config_values(instance)))
				   : !is_unused(instance, instances)) {
			examine_instance(instance, NULL, findings);
			any = true;
		}
	}
	if (!any) {
		examine_instance("", socket, findings);
	}
}

static void
print_findings(const json_t *findings)
{
	json_t *finding;
	size_t i;

	json_array_foreach (findings, i, finding) {
		const char *config = text_of(finding, "config");

		if (i == 0 || !same(config, text_of(json_array_get(findings, i - 1), "config"))) {
			print_line("%s:", config);
		}
		print_line("  [%s] %s", text_of(finding, "check"), text_of(finding, "cause"));
		print_line("      $ %s", text_of(finding, "fix"));
	}
	if (json_array_size(findings) == 0) {
		print_line("No problems found.");
	}
}

static int
run(const struct invocation *invocation)
{
	const char *socket =
		same(invocation->socket, IPC_DEFAULT_SOCKET) ? NULL : invocation->socket;
	const char *config_path = option_text(invocation, "config");
	json_t *findings = keep(json_array());
	const char *instance;
	int status = instance_from_option(invocation, &instance);

	if (status != EXIT_OK) {
		return status;
	}
	if ((config_path != NULL) + (instance != NULL) + option_given(invocation, "rdma") > 1) {
		return fail(EXIT_USAGE, "give only one of --config, --instance and --rdma.");
	}
	if (option_given(invocation, "rdma")) {
		examine_private_rdma(findings);
	} else if (config_path != NULL) {
		examine(&(struct target){.instance = "",
					 .config_path = config_path,
					 .findings = findings},
			NULL);
	} else if (instance != NULL) {
		examine_instance(instance, NULL, findings);
	} else {
		examine_host(socket, findings);
	}
	if (invocation->json) {
		print_json(keep(json_pack("{s:b, s:O}", "healthy", json_array_size(findings) == 0,
					  "findings", findings)));
	} else {
		print_findings(findings);
	}
	return json_array_size(findings) == 0 ? EXIT_OK : EXIT_FAILED;
}

static const struct command doctor = {
	.name = "doctor",
	.summary = "Find what keeps the daemon from starting or from its speed",
	.description =
		"Checks the configuration, IOMMU, driver, permissions, hugepages, memlock,\n"
		"cpuset, NUMA, link, MTU, write combining on ENA and the host's name. Changes\n"
		"nothing, works with the daemon down, and exits 1 if it finds anything.",
	.options =
		{
			{"instance", "NAME", "only smld@NAME, instead of every daemon", 0},
			{"config", "FILE", "for a daemon that you run by hand with this file", 'c'},
			{"rdma", NULL, "only whether your own jobs can use RDMA", 0},
		},
	.run = run,
};

REGISTER_COMMAND(doctor)
