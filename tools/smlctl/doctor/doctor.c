/* SPDX-License-Identifier: Apache-2.0 */
/* smlctl doctor */
#include "ipc/messages.h"
#include "tools/smlctl/doctor/checks.h"
#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/stats.h"

#include <errno.h>
#include <string.h>

void
report_finding(struct patient *patient, const char *check, const char *cause, const char *fix)
{
	json_array_append_new(patient->findings,
			      json_pack("{s:s, s:o, s:o, s:o}", "check", check, "config",
					json_text(patient->config_path), "cause",
					json_text(textf("%s.", cause)), "fix", json_text(fix)));
}

const char *
edit_command(const struct patient *patient, const char *advice)
{
	return textf("sudoedit %s  # %s", patient->config_path, advice);
}

/* Returns whether the file can be read well enough for the other checks. */
static bool
check_config(struct patient *patient)
{
	const char *path = patient->config_path;
	const char *text = file_text(path);
	const char *problem = strerror(errno);
	const char *complaint;

	if (text == NULL && errno == ENOENT && same(path, instance_config_path(""))) {
		text = ""; /* smld then runs on its defaults */
	}
	patient->values = text != NULL ? config_parse(text, &problem) : NULL;
	complaint =
		text != NULL && text[0] != '\0'
			? program_run(ARGV("smld", "--check", "-c", file_real_path(path))).complaint
			: NULL;
	if (complaint != NULL || patient->values == NULL) {
		report_finding(patient, "config",
			       complaint != NULL ? complaint
						 : textf("Cannot read %s: %s", path, problem),
			       edit_command(patient, "then run 'smld --check'"));
	}
	return patient->values != NULL;
}

static void
check_daemon(struct patient *patient, const char *socket, int error)
{
	const char *unit = instance_unit(patient->instance);
	const char *group = text_of(patient->values, "socket_group");

	if (error == EACCES) {
		report_finding(patient, "permissions", textf("You may not use %s", socket),
			       textf("sudo usermod -aG %s $USER  # then log in again",
				     group[0] != '\0' ? group : CLIENT_GROUP));
	} else if (patient->status == NULL) {
		report_finding(patient, "daemon",
			       textf(error == EAGAIN ? "The daemon on %s does not answer"
						     : "No daemon listens on %s",
				     socket),
			       patient->under_systemd
				       ? textf("sudo systemctl restart %s || journalctl -e -u %s",
					       unit, unit)
			       : file_exists(patient->config_path)
				       ? textf("smld -c %s", patient->config_path)
				       : "smld");
	}
}

/* socket NULL: the configuration's. */
static void
examine(struct patient *patient, const char *socket)
{
	int error;

	if (!check_config(patient)) {
		return;
	}
	socket = socket != NULL ? socket : config_socket(patient->values);
	patient->pci = config_pci_address(patient->values);
	patient->status = stats_probe(file_real_path(socket));
	error = errno;
	/* Kept from its socket, the caller knows only that the daemon has got this far. */
	patient->status = keep(error == EACCES ? json_object() : patient->status);
	check_nic(patient);
	check_host(patient);
	check_daemon(patient, socket, error);
}

static void
examine_instance(const char *instance, const char *socket, json_t *findings)
{
	struct patient patient = {
		.instance = instance,
		.under_systemd = same(instance_property(instance, "LoadState"), "loaded"),
		.config_path = instance_config_path(instance),
		.findings = findings,
	};

	examine(&patient, socket);
}

/* With smld@NAME units about, a plain smld that has no NIC and is not enabled is simply unused. */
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
	if (config_path != NULL && instance != NULL) {
		return fail(EXIT_USAGE, "give --config or --instance, not both.");
	}
	if (config_path != NULL) {
		examine(&(struct patient){.instance = "",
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
		},
	.run = run,
};

REGISTER_COMMAND(doctor)
