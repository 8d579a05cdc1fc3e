/* SPDX-License-Identifier: Apache-2.0 */
/* smlctl teardown */
#include "tools/smlctl/setup/teardown.h"

#include "tools/smlctl/host/change.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/config_plan.h"
#include "tools/smlctl/setup/device.h"
#include "tools/smlctl/setup/guards.h"
#include "tools/smlctl/setup/nic.h"
#include "tools/smlctl/setup/service.h"

int
teardown_undo(const struct record *record)
{
	/* Unbinding waits for as long as a process has the device open. */
	int status = service_stop(record->instance);
	int failures = 0;

	if (status != EXIT_OK) {
		return status;
	}
	failures += service_uninstall(record) != EXIT_OK;
	failures += device_release(record) != EXIT_OK;
	failures += config_undo(record) != EXIT_OK;
	if (failures > 0) {
		warning("%s is not fully restored; mend that, then run 'smlctl teardown' again.",
			nic_label(record->nic));
		return EXIT_FAILED;
	}
	status = record_remove(record);
	return status == EXIT_OK && record->service_active ? service_start(record->instance, true)
							   : status;
}

static int
select_instances(const struct invocation *invocation, json_t **instances)
{
	const char *nic = invocation->arguments[0];
	struct record record;
	int status;

	*instances = record_instances();
	if (nic != NULL && option_given(invocation, "all")) {
		return fail(EXIT_USAGE, "give a NIC or --all, not both.");
	}
	if (nic == NULL) {
		return json_array_size(*instances) <= 1 || option_given(invocation, "all")
			       ? EXIT_OK
			       : fail(EXIT_USAGE, "%zu NICs are set up; name one, or add --all.",
				      json_array_size(*instances));
	}
	status = record_find(nic, &record);
	if (status == EXIT_OK && record.instance == NULL && json_array_size(*instances) > 0) {
		return fail(EXIT_FAILED,
			    "'%s' is not set up, but another NIC is; 'smlctl teardown --all "
			    "--dry-run' names it.",
			    nic);
	}
	*instances = keep(json_pack("[s*]", record.instance));
	return status;
}

static int
run(const struct invocation *invocation)
{
	json_t *restored = keep(json_array());
	json_t *instances = NULL;
	const char *instance;
	struct record record;
	int status;

	change_begin(option_given(invocation, "dry-run"), invocation->json);
	status = change_take_host("teardown");
	status = status == EXIT_OK ? select_instances(invocation, &instances) : status;
	for (size_t i = 0; status == EXIT_OK && (instance = text_at(instances, i)) != NULL; i++) {
		status = guard_running_jobs(instance, option_given(invocation, "force"));
	}
	for (size_t i = 0; status == EXIT_OK && (instance = text_at(instances, i)) != NULL; i++) {
		status = record_load(instance, &record);
		if (status == EXIT_OK) {
			if (!invocation->json) {
				print_line("Taking %s from %s:", nic_label(record.nic),
					   instance_unit(instance));
			}
			status = teardown_undo(&record);
			json_array_append(restored, record.nic);
		}
	}
	if (status == EXIT_OK && invocation->json) {
		print_json(keep(json_pack("{s:b, s:O, s:O}", "dry_run", change_is_dry_run(), "nics",
					  restored, "changes", change_log())));
	} else if (status == EXIT_OK) {
		print_line("%s", json_array_size(restored) == 0 ? "No NIC is set up."
				 : change_is_dry_run()		? "Nothing was changed."
						       : "The host is as set-up found it.");
	}
	return status;
}

static const struct command teardown = {
	.name = "teardown",
	.arguments = "[NIC]",
	.max_arguments = 1,
	.summary = "Give a NIC back to the kernel, as setup found it",
	.description =
		"Restores the driver, name, MTU, addresses and routes, frees the hugepages and\n"
		"takes setup's settings out of the configuration. Your own edits stay.",
	.options =
		{
			{"all", NULL, "every NIC that is set up", 0},
			{"dry-run", NULL, "print the changes and make none", 'n'},
			{"force", NULL, "go on although the daemon has groups", 0},
		},
	.run = run,
};

REGISTER_COMMAND(teardown)
