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

#define RECORD_VERSION 2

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

static json_t *
read_file(const char *instance)
{
	const char *text = file_text(record_path(instance));

	return text != NULL ? keep(json_loads(text, 0, NULL)) : NULL;
}

/* The first NIC is the file's top level. Each further one lies under its section's name. */
static bool
read_nic(const json_t *file, const char *instance, int port, struct record *record)
{
	const json_t *stored = port == 0 ? file : json_object_get(file, config_port_section(port));
	json_t *found = json_object_get(stored, "found");

	*record = (struct record){
		.instance = instance,
		.port = port,
		.device = text_of(stored, "device"),
		.vf = flag_of(stored, "vf"),
		.no_iommu = flag_of(stored, "no_iommu"),
		.complete = flag_of(stored, "complete"),
		.nic = json_object_get(found, "nic"),
		.had_no_iommu = flag_of(found, "no_iommu"),
		.service_enabled = flag_of(found, "service_enabled"),
		.service_active = flag_of(found, "service_active"),
		.config = json_object_get(file, "config"),
	};
	while (record->mode < MODE_COUNT &&
	       !same(mode_name(record->mode), text_of(stored, "mode"))) {
		record->mode++;
	}
	return record->mode < MODE_COUNT && json_is_object(record->nic) &&
	       json_is_object(record->config) &&
	       (record->mode == MODE_SHARED || pci_parse_address(record->device) != NULL);
}

int
record_load(const char *instance, struct record_list *list)
{
	const char *path = record_path(instance);
	const json_t *file = read_file(instance);
	bool is_whole = number_of(file, "version") >= 1;

	list->count = 0;
	if (file_text(path) == NULL) {
		return fail(EXIT_FAILED, "cannot read %s: %s.", path, strerror(errno));
	}
	if (number_of(file, "version") > RECORD_VERSION) {
		return fail(EXIT_FAILED, "%s has version %ld, from a newer smlctl; use that one.",
			    path, number_of(file, "version"));
	}
	for (int port = 0; port < MAX_PORTS; port++) {
		if (port == 0 || json_object_get(file, config_port_section(port)) != NULL) {
			is_whole &= read_nic(file, instance, port, &list->all[list->count++]);
		}
	}
	if (!is_whole) {
		return fail(EXIT_FAILED,
			    "%s is damaged; restore it, or remove it and "
			    "/etc/systemd/system/%s.service.d and reboot to get the NIC back.",
			    path, instance_unit(instance));
	}
	return EXIT_OK;
}

int
record_with_others(const struct record *record, struct record_list *list)
{
	int status = EXIT_OK, at = 0;

	list->count = 0;
	if (has_text(record_instances(), record->instance)) {
		status = record_load(record->instance, list);
	}
	while (at < list->count && list->all[at].port != record->port) {
		at++;
	}
	list->all[at] = *record;
	list->count += at == list->count;
	return status;
}

static json_t *
describe_nic(const struct record *record)
{
	json_t *found = json_pack("{s:O, s:b, s:b, s:b}", "nic", record->nic, "no_iommu",
				  record->had_no_iommu, "service_enabled", record->service_enabled,
				  "service_active", record->service_active);

	return keep(json_pack("{s:s, s:s, s:b, s:b, s:b, s:o}", "mode", mode_name(record->mode),
			      "device", record->device, "vf", record->vf, "no_iommu",
			      record->no_iommu, "complete", record->complete, "found", found));
}

static int
write_file(const struct record *record, bool keeps_it)
{
	json_t *file = keep(json_pack("{s:i}", "version", 1));
	struct record_list list;
	int status = record_with_others(record, &list);
	bool is_text = json_object_set(file, "config", record->config) == 0;
	char *text;

	for (const struct record *nic = list.all; status == EXIT_OK && nic < list.all + list.count;
	     nic++) {
		if (nic->port == 0) {
			is_text &= json_object_update(file, describe_nic(nic)) == 0;
		} else if (keeps_it || nic->port != record->port) {
			is_text &= json_object_set(file, config_port_section(nic->port),
						   describe_nic(nic)) == 0;
			json_object_set_new(file, "version", json_integer(RECORD_VERSION));
		}
	}
	if (status != EXIT_OK) {
		return status;
	}
	text = is_text ? json_dumps(file, JSON_INDENT(2)) : NULL;
	if (text == NULL) {
		return fail(EXIT_FAILED, "cannot record the set-up, as a name in it is not UTF-8.");
	}
	status = change_file(record_path(record->instance), textf("%s\n", text));
	free(text);
	return status;
}

int
record_save(const struct record *record)
{
	return write_file(record, true);
}

int
record_remove(const struct record *record)
{
	return record->port == 0 ? change_remove(record_path(record->instance))
				 : write_file(record, false);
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
		struct record_list list;
		int status = record_load(instance, &list);

		if (status != EXIT_OK) {
			return status;
		}
		for (int j = 0; j < list.count; j++) {
			bool name_counts;

			*record = list.all[j];
			/* A card that left the kernel may have lost its name to another. */
			name_counts = !is_present || pci == NULL || record->mode != MODE_VFIO ||
				      record->vf;
			if (same(pci, record->device) || same(pci, text_of(record->nic, "pci")) ||
			    (name_counts && same(nic, text_of(record->nic, "name")))) {
				return EXIT_OK;
			}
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
	struct record_list list;

	for (size_t i = 0; (instance = text_at(instances, i)) != NULL; i++) {
		int count = record_load(instance, &list) == EXIT_OK ? list.count : 0;

		for (const struct record *other = list.all; other < list.all + count; other++) {
			if (other->no_iommu &&
			    (other->port != record->port || !same(instance, record->instance))) {
				*had = other->had_no_iommu;
				return true;
			}
		}
	}
	return false;
}
