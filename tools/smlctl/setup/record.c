/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/record.h"

#include "tools/smlctl/host/change.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/values.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define RECORD_VERSION 1

const char *
mode_name(enum mode mode)
{
	static const char *const names[MODE_COUNT] = {"vfio", "bifurcated", "shared"};

	return names[mode];
}

static const char *
record_path(const char *instance)
{
	return textf(STATE_FOLDER "/%s.json", instance_unit(instance));
}

json_t *
record_instances(void)
{
	return instance_list(STATE_FOLDER, ".json");
}

int
record_load(const char *instance, struct record *record)
{
	const char *path = record_path(instance);
	const char *text = file_text(path);
	json_t *stored = text != NULL ? keep(json_loads(text, 0, NULL)) : NULL;
	json_t *found = json_object_get(stored, "found");

	*record = (struct record){
		.instance = instance,
		.device = text_of(stored, "device"),
		.vf = flag_of(stored, "vf"),
		.no_iommu = flag_of(stored, "no_iommu"),
		.complete = flag_of(stored, "complete"),
		.nic = json_object_get(found, "nic"),
		.had_no_iommu = flag_of(found, "no_iommu"),
		.service_enabled = flag_of(found, "service_enabled"),
		.service_active = flag_of(found, "service_active"),
		.config = json_object_get(stored, "config"),
	};
	while (record->mode < MODE_COUNT &&
	       !same(mode_name(record->mode), text_of(stored, "mode"))) {
		record->mode++;
	}
	if (text == NULL) {
		return fail(EXIT_FAILED, "cannot read %s: %s.", path, strerror(errno));
	}
	if (number_of(stored, "version") > RECORD_VERSION) {
		return fail(EXIT_FAILED, "%s has version %ld, from a newer smlctl; use that one.",
			    path, number_of(stored, "version"));
	}
	if (number_of(stored, "version") < 1 || record->mode == MODE_COUNT ||
	    !json_is_object(record->nic) || !json_is_object(record->config) ||
	    (record->mode != MODE_SHARED && pci_parse_address(record->device) == NULL)) {
		return fail(EXIT_FAILED,
			    "%s is damaged; restore it, or remove it and "
			    "/etc/systemd/system/%s.service.d and reboot to get the NIC back.",
			    path, instance_unit(instance));
	}
	return EXIT_OK;
}

int
record_save(const struct record *record)
{
	json_t *found = json_pack("{s:O, s:b, s:b, s:b}", "nic", record->nic, "no_iommu",
				  record->had_no_iommu, "service_enabled", record->service_enabled,
				  "service_active", record->service_active);
	json_t *stored = keep(json_pack("{s:i, s:s, s:s, s:b, s:b, s:b, s:o, s:O}", "version",
					RECORD_VERSION, "mode", mode_name(record->mode), "device",
					record->device, "vf", record->vf, "no_iommu",
					record->no_iommu, "complete", record->complete, "found",
					found, "config", record->config));
	char *text = json_dumps(stored, JSON_INDENT(2));
	int status;

	if (text == NULL) {
		return fail(EXIT_FAILED, "cannot record the set-up, as a name in it is not UTF-8.");
	}
	status = change_file(record_path(record->instance), textf("%s\n", text));
	free(text);
	return status;
}

int
record_remove(const struct record *record)
{
	return change_remove(record_path(record->instance));
}

int
record_find(const char *nic, struct record *record)
{
	json_t *instances = record_instances();
	const char *pci = pci_parse_address(nic);
	bool is_present = pci == NULL && file_exists(textf("/sys/class/net/%s", nic));
	const char *instance;

	if (is_present) {
		pci = pci_of_interface(nic);
	}
	for (size_t i = 0; (instance = text_at(instances, i)) != NULL; i++) {
		int status = record_load(instance, record);
		/* The name of an interface that left the kernel may have gone to another card. */
		bool name_counts =
			!is_present || pci == NULL || record->mode != MODE_VFIO || record->vf;

		if (status != EXIT_OK || same(pci, record->device) ||
		    (name_counts && same(nic, text_of(record->nic, "name"))) ||
		    same(pci, text_of(record->nic, "pci"))) {
			return status;
		}
	}
	*record = (struct record){0};
	return EXIT_OK;
}

bool
record_others_use_no_iommu(const struct record *record, bool *had)
{
	json_t *instances = record_instances();
	const char *instance;
	struct record other;

	for (size_t i = 0; (instance = text_at(instances, i)) != NULL; i++) {
		if (!same(instance, record->instance) && record_load(instance, &other) == EXIT_OK &&
		    other.no_iommu) {
			*had = other.had_no_iommu;
			return true;
		}
	}
	return false;
}
