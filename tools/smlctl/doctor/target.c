/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/doctor/target.h"

#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/output.h"

void
report_finding(struct target *target, const char *check, const char *cause, const char *fix)
{
	json_t *finding = keep(json_pack("{s:s, s:o, s:o, s:o}", "check", check, "config",
					 json_text(target->config_path), "cause",
					 json_text(textf("%s.", cause)), "fix", json_text(fix)));

	/* Several ports may run into the same. */
	if (!has_value(target->findings, finding)) {
		json_array_append(target->findings, finding);
	}
}

bool
read_network_or_report(struct target *target, struct network *network)
{
	if (network_try_read(network) == NULL) {
		return true;
	}
	report_finding(target, "device", "The 'ip' command cannot list addresses and routes",
		       "sudo apt install iproute2  # 4.17 or later; then try 'ip -json address'");
	return false;
}

const char *
edit_command(const struct target *target, const char *advice)
{
	return textf("sudoedit %s  # %s", target->config_path, advice);
}

const char *
unit_setting_command(const struct target *target, const char *settings)
{
	const char *unit = instance_unit(target->instance);

	return textf("sudo systemctl edit %s  # add: [Service] %s", unit, settings);
}
