/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/service.h"

#include "tools/smlctl/host/change.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

static const char *
drop_in_folder(const char *instance)
{
	return textf("/etc/systemd/system/%s.service.d", instance_unit(instance));
}

static const char *
drop_in_path(const char *instance)
{
	return textf("%s/50-setup.conf", drop_in_folder(instance));
}

static int
systemctl(const char *verb, const char *instance)
{
	return change_run(ARGV("systemctl", verb, textf("%s.service", instance_unit(instance))));
}

static bool
is_enabled(const char *instance)
{
	return same(instance_property(instance, "UnitFileState"), "enabled");
}

int
service_inspect(struct record *record)
{
	const char *unit = instance_unit(record->instance);
	const char *state = instance_property(record->instance, "LoadState");
	const char *problem =
		same(state, "masked")
			? textf("%s.service is masked; run 'systemctl unmask %s'.", unit, unit)
			: textf("systemd has no %s.service; install the package, or run 'sudo make "
				"install'.",
				unit);

	record->service_enabled = is_enabled(record->instance);
	record->service_active = same(instance_property(record->instance, "ActiveState"), "active");
	if (same(state, "loaded")) {
		return EXIT_OK;
	}
	if (change_is_dry_run()) {
		warning("%s", problem);
		return EXIT_OK;
	}
	return fail(EXIT_FAILED, "%s", problem);
}

static const char *
capabilities(const char *names)
{
	return textf("CapabilityBoundingSet=%s\nAmbientCapabilities=%s\n", names, names);
}

static const char *
privileges(const struct record *record, const json_t *values)
{
	const char *vfio = "DeviceAllow=/dev/vfio/vfio rw\nDeviceAllow=char-vfio rw\n";

	if (strncmp(text_of(values, "port.device"), "net_tap", strlen("net_tap")) == 0) {
		return textf("DeviceAllow=/dev/net/tun rw\n%s", capabilities("CAP_NET_ADMIN"));
	}
	if (config_is_udp(values)) {
		return textf("# For socket buffers above net.core.rmem_max.\n%s",
			     capabilities("CAP_NET_ADMIN"));
	}
	if (record->mode == MODE_SHARED) {
		/* DPDK sets the interface's flags whenever it starts a port. */
		return textf("RestrictAddressFamilies=AF_PACKET\n%s",
			     capabilities("CAP_NET_RAW CAP_NET_ADMIN"));
	}
	if (record->mode == MODE_BIFURCATED) {
		return textf("DeviceAllow=char-infiniband_verbs rw\n%s",
			     capabilities("CAP_NET_RAW CAP_NET_ADMIN"));
	}
	if (same(pci_driver(record->device), UIO_DRIVER)) {
		return textf("# Under UIO, DPDK writes root's files in /sys and reads physical "
			     "addresses.\n"
			     "DeviceAllow=char-uio rw\nProtectKernelTunables=no\n%s",
			     capabilities("CAP_DAC_OVERRIDE CAP_SYS_ADMIN"));
	}
	if (!record->no_iommu) {
		return vfio;
	}
	return textf(
		"%s# Without an IOMMU, DPDK opens the NIC raw and reads physical addresses.\n%s",
		vfio, capabilities("CAP_SYS_RAWIO CAP_SYS_ADMIN CAP_DAC_READ_SEARCH"));
}

/* systemd adds up settings that are repeated. */
static const char *
all_privileges(const struct record_list *list, const json_t *values)
{
	const char *all = "";

	for (const struct record *record = list->all; record < list->all + list->count; record++) {
		const char *own = privileges(record, config_of_port(values, record->port));

		all = strstr(all, own) != NULL ? all : textf("%s%s", all, own);
	}
	return all;
}

int
service_install(const struct record *record, const json_t *values)
{
	const char *instance = record->instance;
	const char *helper = instance[0] != '\0' ? textf("smld-nic@%s", instance) : "smld-nic";
	struct record_list list;
	int status = record_with_others(record, &list);
	const char *text;

	if (status != EXIT_OK) {
		return status;
	}
	text = textf("# Written by `smlctl setup` and removed by `smlctl teardown`.\n"
		     "# Put your own settings in another file: `systemctl edit %s`.\n"
		     "[Unit]\nRequires=%s.service\nAfter=%s.service\n\n[Service]\n%s",
		     instance_unit(instance), helper, helper, all_privileges(&list, values));
	if (!record->complete || !same(file_text(drop_in_path(instance)), text)) {
		status = change_file(drop_in_path(instance), text);
		status =
			status == EXIT_OK ? change_run(ARGV("systemctl", "daemon-reload")) : status;
	}
	return status == EXIT_OK && !is_enabled(instance) ? systemctl("enable", instance) : status;
}

int
service_start(const char *instance, bool restart)
{
	const char *unit = textf("%s.service", instance_unit(instance));
	const char *since = textf("--since=@%lld", (long long)time(NULL));
	const char *complaint;
	json_t *log;

	if (!restart && same(instance_property(instance, "ActiveState"), "active")) {
		return EXIT_OK;
	}
	complaint = change_try(ARGV("systemctl", "restart", unit));
	if (complaint == NULL) {
		return EXIT_OK;
	}
	log = split(program_output(ARGV("journalctl", "--quiet", "--output=cat", "--priority=err",
					"--identifier=smld", since)),
		    "\n");
	if (json_array_size(log) > 0) {
		complaint = text_at(log, json_array_size(log) - 1);
	}
	return fail(EXIT_FAILED, "%s did not start (see 'journalctl -u %s'): %s", unit, unit,
		    complaint);
}

int
service_stop(const char *instance)
{
	return same(instance_property(instance, "LoadState"), "not-found")
		       ? EXIT_OK
		       : systemctl("stop", instance);
}

int
service_uninstall(const struct record *record)
{
	const char *instance = record->instance;
	int status = EXIT_OK;

	if (!record->service_enabled && is_enabled(instance)) {
		status = systemctl("disable", instance);
	}
	if (status != EXIT_OK || !file_exists(drop_in_path(instance))) {
		return status;
	}
	status = change_remove(drop_in_path(instance));
	if (!change_is_dry_run()) {
		rmdir(file_real_path(
			drop_in_folder(instance))); /* unless it holds the user's files */
	}
	return status == EXIT_OK ? change_run(ARGV("systemctl", "daemon-reload")) : status;
}
