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

static int
warn_of_failure(const struct record *record)
{
	warning("%s is not fully restored; mend that, then run 'smlctl teardown' again.",
		nic_label(record->nic));
	return EXIT_FAILED;
}

static int
release_further(const struct record *record)
{
	return device_release(record) == EXIT_OK ? record_remove(record) : warn_of_failure(record);
}

int
teardown_undo(const struct record *record)
{
	struct record_list list;
	int status = record_with_others(record, &list);
	int failures = 0;

	/* Unbinding waits for as long as a process has the device open. */
	status = status == EXIT_OK ? service_stop(record->instance) : status;
	while (status == EXIT_OK && list.count > 1) {
		status = release_further(&list.all[--list.count]);
	}
	if (status != EXIT_OK) {
		return status;
	}
	failures += service_uninstall(record) != EXIT_OK;
	failures += device_release(record) != EXIT_OK;
	failures += config_undo(record) != EXIT_OK;
	if (failures > 0) {
		return warn_of_failure(record);
	}
	status = record_remove(record);
	return status == EXIT_OK && record->service_active ? service_start(record->instance, true)
							   : status;
}

int
teardown_further(const struct record *record, const char *text)
{
	const char *instance = record->instance;
	struct record_list list;
	int status = service_stop(instance);

	status = status == EXIT_OK ? release_further(record) : status;
	status = status == EXIT_OK ? change_file(instance_config_path(instance), text) : status;
	if (change_is_dry_run()) {
		return status;
	}
	status = status == EXIT_OK ? record_load(instance, &list) : status;
	status = status == EXIT_OK ? device_acquire(list.all, config_values(instance)) : status;
	status = status == EXIT_OK ? service_install(list.all, config_values(instance)) : status;
	return status == EXIT_OK && record->service_active ? service_start(instance, true) : status;
}

static int
take_from_daemon(struct record *record)
{
	int status = config_plan_removal(record, &record->config);

	status = status == EXIT_OK ? service_inspect(record) : status;
	return status == EXIT_OK ? teardown_further(record, text_of(record->config, "written"))
				 : status;
}

static int
count_nics(const json_t *instances, size_t *count)
{
	struct record_list list;
	int status = EXIT_OK;

	for (size_t i = 0; status == EXIT_OK && i < json_array_size(instances); i++) {
		status = record_load(text_at(instances, i), &list);
		*count += (size_t)list.count;
	}
	return status;
}

/* Leaves the record's port 0 unless one further NIC is to go alone. */
static int
select_instances(const struct invocation *invocation, json_t **instances, struct record *record)
{
	const char *nic = invocation->arguments[0];
	size_t count = 0;
	int status;

	*instances = record_instances();
	if (nic != NULL && option_given(invocation, "all")) {
		return fail(EXIT_USAGE, "give a NIC or --all, not both.");
	}
	if (nic == NULL) {
		status = option_given(invocation, "all") ? EXIT_OK : count_nics(*instances, &count);
		return status != EXIT_OK || count <= 1
			       ? status
			       : fail(EXIT_USAGE, "%zu NICs are set up; name one, or add --all.",
				      count);
	}
	status = record_find(nic, record);
	if (status == EXIT_OK && record->instance == NULL && json_array_size(*instances) > 0) {
		return fail(EXIT_FAILED,
			    "'%s' is not set up, but another NIC is; 'smlctl teardown --all "
			    "--dry-run' names it.",
			    nic);
	}
	*instances = keep(json_pack("[s*]", record->instance));
	status = status == EXIT_OK ? count_nics(*instances, &count) : status;
	if (status == EXIT_OK && record->port == 0 && count > 1) {
		return fail(EXIT_REFUSED,
			    "%s is the first NIC of %s; tear down its others first, or use --all.",
			    nic_label(record->nic), instance_unit(record->instance));
	}
	return status;
}

static int
tear_down(const char *instance, struct record *further, json_t *restored, bool json)
{
	struct record_list list = {1, {*further}};
	int status = further->port > 0 ? EXIT_OK : record_load(instance, &list);

	if (status != EXIT_OK) {
		return status;
	}
	for (int i = 0; i < list.count; i++) {
		if (!json) {
			print_line("Taking %s from %s:", nic_label(list.all[i].nic),
				   instance_unit(instance));
		}
		json_array_append(restored, list.all[i].nic);
	}
	return further->port > 0 ? take_from_daemon(further) : teardown_undo(list.all);
}

static int
run(const struct invocation *invocation)
{
	json_t *restored = keep(json_array());
	json_t *instances = NULL;
	const char *instance;
	struct record record = {0};
	int status;

	change_begin(option_given(invocation, "dry-run"), invocation->json);
	status = change_take_host("teardown");
	status = status == EXIT_OK ? select_instances(invocation, &instances, &record) : status;
	for (size_t i = 0; status == EXIT_OK && (instance = text_at(instances, i)) != NULL; i++) {
		status = guard_running_jobs(instance, option_given(invocation, "force"));
	}
	for (size_t i = 0; status == EXIT_OK && (instance = text_at(instances, i)) != NULL; i++) {
		status = tear_down(instance, &record, restored, invocation->json);
	}
	if (status == EXIT_OK && invocation->json) {
		print_json(keep(json_pack("{s:b, s:O, s:O}", "dry_run", change_is_dry_run(), "nics",
					  restored, "changes", change_log())));
	} else if (status == EXIT_OK) {
		print_line("%s", json_array_size(restored) == 0 ? "No NIC is set up."
				 : change_is_dry_run()		? "Nothing was changed."
				 : record.port > 0		? "The daemon keeps its other NICs."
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
