/* SPDX-License-Identifier: Apache-2.0 */
/* smlctl prepare, which smld-nic.service runs before each start of the daemon. */
#include "tools/smlctl/host/change.h"
#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/device.h"

/* Does not wait for the host's lock, which set-up holds while it starts the daemon. */
static int
run(const struct invocation *invocation)
{
	const char *instance;
	struct record_list records;
	int status = instance_from_option(invocation, &instance);

	instance = instance != NULL ? instance : "";
	change_begin(false, invocation->json);
	status = status == EXIT_OK ? change_check_privilege("prepare") : status;
	if (status == EXIT_OK && !has_text(record_instances(), instance)) {
		return fail(EXIT_FAILED, "%s has no NIC; run 'smlctl setup NIC'.",
			    instance_unit(instance));
	}
	status = status == EXIT_OK ? record_load(instance, &records) : status;
	status = status == EXIT_OK ? device_acquire(records.all, config_values(instance)) : status;
	if (status == EXIT_OK && invocation->json) {
		print_json(keep(json_pack("{s:O}", "changes", change_log())));
	}
	return status;
}

static const struct command prepare = {
	.name = "prepare",
	.summary = "Repeat a set-up after a boot (systemd runs this)",
	.description =
		"Reserves the hugepages that the configuration needs and binds the NICs again.",
	.options = {{"instance", "NAME", "for smld@NAME instead of smld", 0}},
	.run = run,
};

REGISTER_COMMAND(prepare)
