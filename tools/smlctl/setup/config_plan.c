/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/config_plan.h"

#include "tools/smlctl/host/change.h"
#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/cpus.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/config_edit.h"
#include "tools/smlctl/setup/nic.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MBPS_PER_LCORE 25000
#define NEW_FILE "# Written by `smlctl setup`, and yours to edit: see smld.conf(5).\nversion = 1;\n"

struct draft {
	const struct record *record;
	const struct request *request;
	const char *text;
	json_t *values; /* of the file, less what was meant for another device */
	json_t *keys;
};

static const char *
literal_of(const json_t *change, const char *side)
{
	return json_string_value(json_object_get(change, side));
}

static bool
is_ours(const json_t *keys, const char *text, const char *key)
{
	const json_t *change = json_object_get(keys, key);
	const char *now = config_edit_get(text, key);
	const char *after = literal_of(change, "after");

	return change != NULL && (now == after || same(now, after));
}

static void
set(struct draft *draft, const char *key, const char *literal)
{
	const char *now = config_edit_get(draft->text, key);
	const char *before = is_ours(draft->keys, draft->text, key)
				     ? literal_of(json_object_get(draft->keys, key), "before")
				     : now;

	if (now != literal && !same(now, literal)) {
		draft->text = config_edit_set(draft->text, key, literal);
		json_object_set_new(draft->keys, key,
				    json_pack("{s:s?, s:s?}", "before", before, "after", literal));
	}
}

/* In the section of the record's port. */
static const char *
key_of(const struct draft *draft, const char *name)
{
	return textf("%s.%s", config_port_section(draft->record->port), name);
}

static const char *
quoted(const char *text)
{
	return text != NULL ? textf("\"%s\"", text) : NULL;
}

static bool
has(const struct draft *draft, const char *key)
{
	const json_t *value = json_object_get(draft->values, key);

	return value != NULL && !same(json_string_value(value), "") &&
	       !(json_is_array(value) && json_array_size(value) == 0);
}

/* The file's text with the set-up taken out; NULL if there was no file and nothing else is in it.
 */
static const char *
undone(const json_t *plan, const char *text)
{
	json_t *keys = json_object_get(plan, "keys");
	const char *key;
	json_t *change;

	if (text == NULL || same(text, literal_of(plan, "written"))) {
		return text != NULL ? literal_of(plan, "original") : NULL;
	}
	json_object_foreach (keys, key, change) {
		if (is_ours(keys, text, key)) {
			text = config_edit_set(text, key, literal_of(change, "before"));
		}
	}
	/* The daemon would refuse what is left of a further port without its device. */
	for (int port = 1; port < MAX_PORTS; port++) {
		key = textf("%s.device", config_port_section(port));
		if (json_object_get(keys, key) != NULL && config_edit_get(text, key) == NULL) {
			text = config_edit_set(text, config_port_section(port), NULL);
		}
	}
	return text;
}

static int
plan_device(struct draft *draft)
{
	static const char *const of_device[] = {"kernel_interface", "address", "gateway", "mtu",
						NULL};
	const struct record *record = draft->record;
	const char *name = text_of(record->nic, "name");
	const char *old = text_of(draft->values, key_of(draft, "device"));
	bool shared = record->mode == MODE_SHARED;
	bool is_there =
		shared ? has_text(split(old, ","), textf("iface=%s", name)) ||
				 has_text(split(old, ","), textf("remote=%s", name))
		       : same(config_pci_address(config_of_port(draft->values, record->port)),
			      record->device);

	if (old[0] != '\0' && !is_there) {
		if (!draft->request->force) {
			return fail(EXIT_REFUSED,
				    "%s already has %s = \"%s\"; add --instance NAME for a "
				    "second daemon, or --force to replace it.",
				    instance_config_path(record->instance), key_of(draft, "device"),
				    old);
		}
		for (int i = 0; of_device[i] != NULL; i++) {
			set(draft, key_of(draft, of_device[i]), NULL);
			json_object_del(draft->values, key_of(draft, of_device[i]));
		}
	}
	if (!is_there) {
		set(draft, key_of(draft, "device"),
		    quoted(shared ? textf("net_af_packet%d,iface=%s", record->port, name)
				  : record->device));
	}
	return EXIT_OK;
}

/* The daemon does not start if port.kernel_interface lacks its address. */
static int
plan_kernel_interface(struct draft *draft, const char *address)
{
	const char *name = text_of(draft->record->nic, "name");
	struct network network;
	int status = network_read(&network);

	if (status != EXIT_OK) {
		return status;
	}
	if (same(network_owner(&network, text_at(split(address, "/"), 0)), name)) {
		set(draft, key_of(draft, "kernel_interface"), quoted(name));
	} else if (same(text_of(draft->values, key_of(draft, "kernel_interface")), name)) {
		set(draft, key_of(draft, "kernel_interface"), NULL);
	}
	return EXIT_OK;
}

static int
plan_address(struct draft *draft)
{
	const struct record *record = draft->record;
	const json_t *inherited = record->vf ? NULL : nic_ipv4(record->nic);
	const char *address = draft->request->address;
	const char *gateway = draft->request->gateway;
	struct subnet subnet = {0};

	if (address == NULL && has(draft, key_of(draft, "address"))) {
		address = text_of(draft->values, key_of(draft, "address"));
	} else if (address == NULL && inherited != NULL) {
		address = textf("%s/%ld", text_of(inherited, "local"),
				number_of(inherited, "prefixlen"));
		if (flag_of(inherited, "dynamic") && record->mode == MODE_VFIO) {
			warning("%s is a DHCP lease, which nothing will renew; reserve it on the "
				"server.",
				address);
		}
	} else if (address == NULL) {
		return fail(EXIT_USAGE,
			    "%s%s has no IPv4 address to inherit; give one with --address "
			    "A.B.C.D/BITS.",
			    record->vf ? "a virtual function of " : "", nic_label(record->nic));
	}
	set(draft, key_of(draft, "address"), quoted(address));
	subnet_parse(address, &subnet);
	if (gateway != NULL) {
		set(draft, key_of(draft, "gateway"), quoted(gateway));
	} else if (has(draft, key_of(draft, "gateway"))
			   ? is_ours(draft->keys, draft->text, key_of(draft, "gateway")) &&
				     subnet.mask != UINT32_MAX &&
				     !subnet_contains(&subnet, text_of(draft->values,
								       key_of(draft, "gateway")))
			   : !record->complete) {
		set(draft, key_of(draft, "gateway"), quoted(nic_gateway(record->nic, &subnet)));
	}
	return record->mode != MODE_VFIO && !record->vf ? plan_kernel_interface(draft, address)
							: EXIT_OK;
}

static void
plan_mtu(struct draft *draft)
{
	long inherited = MIN(number_of(draft->record->nic, "mtu"), MAX_MTU);

	if (draft->request->mtu > 0) {
		set(draft, key_of(draft, "mtu"), textf("%ld", draft->request->mtu));
	} else if (inherited > 0 && !has(draft, key_of(draft, "mtu")) && !draft->record->complete) {
		set(draft, key_of(draft, "mtu"), textf("%ld", inherited));
	}
}

static void
set_cpus(struct draft *draft, const json_t *cpus)
{
	const char *list = "";

	for (size_t i = 0; i < json_array_size(cpus); i++) {
		list = textf("%s%s%lld", list, i > 0 ? ", " : "",
			     json_integer_value(json_array_get(cpus, i)));
	}
	set(draft, "lcores.cpus", textf("[%s]", list));
	if (has(draft, "lcores.count")) {
		set(draft, "lcores.count", textf("%zu", json_array_size(cpus)));
	}
}

static int
refuse_lcores(const json_t *cpus, long count)
{
	return fail(
		EXIT_REFUSED,
		"only %zu CPUs are free for %ld lcores; lower --lcores, here or for another NIC.",
		json_array_size(cpus), count);
}

static long
node_of_port(const struct draft *draft, int port)
{
	const char *pci = port == draft->record->port
				  ? text_of(draft->record->nic, "pci")
				  : config_pci_address(config_of_port(draft->values, port));

	return pci != NULL ? pci_numa_node(pci) : -1;
}

/*
 * When a NIC comes or goes, or with --lcores. The daemon divides its lcores evenly, so each port
 * gets as many, and keeps the CPUs that it has.
 */
static int
plan_lcores_of_ports(struct draft *draft, const json_t *planned)
{
	int ports[MAX_PORTS], before = config_ports(draft->values, ports);
	int count = config_ports(planned, ports);
	long asked = draft->request->lcores, had = config_lcore_count(draft->values);
	long each = asked > 0 ? asked : MAX(had / MAX(before, 1), 1);
	const json_t *listed = json_object_get(draft->values, "lcores.cpus");
	json_t *cpus = keep(json_array()), *taken = keep(json_array());

	if (count == before && (asked == 0 || asked * count == had)) {
		return EXIT_OK;
	}
	if (each * count > MAX_DAEMON_LCORES) {
		return fail(EXIT_REFUSED,
			    "a daemon has at most %d lcores; give --lcores %d or less.",
			    MAX_DAEMON_LCORES, MAX_DAEMON_LCORES / count);
	}
	if (!has(draft, "lcores.cpus")) {
		if (asked > 0 || has(draft, "lcores.count")) {
			set(draft, "lcores.count", textf("%ld", each * count));
		}
		return EXIT_OK;
	}
	json_array_extend(taken, had == each * before ? (json_t *)listed : cpus);
	for (int i = 0; i < count; i++) {
		const json_t *old = config_of_port(draft->values, ports[i]);
		json_t *own = json_object_get(old, "lcores.cpus");

		if (had != each * before || text_of(old, "port.device")[0] == '\0') {
			own = cpus_choose(draft->record->instance, node_of_port(draft, ports[i]),
					  each, taken);
			json_array_extend(taken, own);
		}
		json_array_extend(cpus, own);
	}
	if ((long)json_array_size(cpus) < each * count) {
		return refuse_lcores(cpus, each * count);
	}
	set_cpus(draft, cpus);
	return EXIT_OK;
}

static int
plan_lcores(struct draft *draft)
{
	const struct record *record = draft->record;
	long asked = draft->request->lcores;
	long listed = (long)json_array_size(json_object_get(draft->values, "lcores.cpus"));
	long speed = file_number(interface_path(text_of(record->nic, "name"), "speed"), 0);
	long count = MIN(MAX(howmany(speed, MBPS_PER_LCORE), 1), MAX_LCORES);
	bool exact = asked > 0 || has(draft, "lcores.count");
	cpu_set_t allowed = cpus_allowed(record->instance);
	json_t *cpus;

	if (asked > 0 ? asked == listed
		      : listed > 0 || record->complete || flag_of(draft->values, "lcores.shared")) {
		return EXIT_OK;
	}
	/* By default the lcores take at most a quarter of the host's CPUs. */
	count = asked > 0 ? asked
		: exact	  ? config_lcore_count(draft->values)
			  : MIN(count, MAX(CPU_COUNT(&allowed) / 4, 1));
	cpus = cpus_choose(record->instance, pci_numa_node(text_of(record->nic, "pci")), count,
			   NULL);
	if ((long)json_array_size(cpus) < (exact ? count : 1)) {
		return refuse_lcores(cpus, count);
	}
	set_cpus(draft, cpus);
	return EXIT_OK;
}

/* The first range of width ports, after the usual one, that no other daemon has. */
static void
plan_ports(struct draft *draft, const char *key, long usual, long width)
{
	const char *instance = draft->record->instance;
	json_t *others = instance_list(CONFIG_FOLDER, ".conf");
	long port = usual + width;

	for (size_t i = 0; i < json_array_size(others);) {
		const char *other = text_at(others, i++);

		if (!same(other, instance) &&
		    labs(config_number(config_values(other), key, usual) - port) < width) {
			port += width;
			i = 0;
		}
	}
	if (!has(draft, key)) {
		set(draft, key, textf("%ld", port));
	}
}

/* Another instance gets its own ports and socket, and is as well protected as the first. */
static void
plan_instance(struct draft *draft)
{
	static const char *const inherited[] = {"socket_group", "control.listen",
						"control.key_file", "control.seal", NULL};
	const char *first = file_text(instance_config_path(""));
	json_t *values = config_values("");

	plan_ports(draft, "control.port", DEFAULT_CONTROL_PORT, 1);
	plan_ports(draft, "port.udp_port", DEFAULT_UDP_PORT, UDP_PORTS_PER_DAEMON);
	if (!has(draft, "socket")) {
		set(draft, "socket",
		    quoted(textf("/run/sml/%s.sock", instance_unit(draft->record->instance))));
	}
	for (int i = 0; inherited[i] != NULL && !draft->record->complete; i++) {
		if (json_object_get(values, inherited[i]) != NULL && !has(draft, inherited[i])) {
			set(draft, inherited[i], config_edit_get(first, inherited[i]));
		}
	}
}

static int
read_config(const char *instance, const char **text, json_t **values)
{
	const char *path = instance_config_path(instance);
	const char *problem;

	*text = file_text(path);
	if (*text == NULL && errno != ENOENT) {
		return fail(EXIT_FAILED, "cannot read %s: %s.", path, strerror(errno));
	}
	*values = config_parse(*text != NULL ? *text : "", &problem);
	if (*values == NULL) {
		return fail(EXIT_FAILED, "%s, %s; 'smld --check -c %s' explains it.", path, problem,
			    path);
	}
	return EXIT_OK;
}

static int
plan_nic(struct draft *draft)
{
	int status = plan_device(draft);

	status = status == EXIT_OK ? plan_address(draft) : status;
	if (status != EXIT_OK) {
		return status;
	}
	plan_mtu(draft);
	if (draft->record->instance[0] != '\0' && draft->record->port == 0) {
		plan_instance(draft);
	}
	return EXIT_OK;
}

static int
plan_removal(struct draft *draft)
{
	const char *prefix = key_of(draft, ""), *key;
	json_t *change;
	void *next;

	json_object_foreach_safe(draft->keys, next, key, change)
	{
		if (strncmp(key, prefix, strlen(prefix)) == 0) {
			json_object_del(draft->keys, key);
		}
	}
	draft->text = config_edit_set(draft->text, config_port_section(draft->record->port), NULL);
	return EXIT_OK;
}

static int
plan_with(int (*step)(struct draft *), const struct record *record, const struct request *request,
	  json_t **plan)
{
	json_t *keys = json_object_get(record->config, "keys");
	struct draft draft = {record, request,
			      .keys = keep(keys != NULL ? json_deep_copy(keys) : json_object())};
	const char *problem;
	const char *text;
	const json_t *planned;
	int ports[MAX_PORTS];
	int status = read_config(record->instance, &text, &draft.values);

	draft.text = text != NULL ? text : NEW_FILE;
	status = status == EXIT_OK ? step(&draft) : status;
	if (status != EXIT_OK) {
		return status;
	}
	planned = config_parse(draft.text, &problem);
	status = record->port > 0 || config_ports(planned, ports) > 1
			 ? plan_lcores_of_ports(&draft, planned)
			 : plan_lcores(&draft);
	if (config_parse(draft.text, &problem) == NULL) {
		return fail(EXIT_FAILED,
			    "%s has a value where a section such as port belongs; 'smld --check' "
			    "shows it.",
			    instance_config_path(record->instance));
	}
	*plan = keep(json_pack("{s:s?, s:s, s:O}", "original", undone(record->config, text),
			       "written", draft.text, "keys", draft.keys));
	if (*plan == NULL) {
		return fail(EXIT_FAILED, "%s is not UTF-8; convert it with iconv.",
			    instance_config_path(record->instance));
	}
	return status;
}

int
config_plan(const struct record *record, const struct request *request, json_t **plan)
{
	return plan_with(plan_nic, record, request, plan);
}

int
config_plan_removal(const struct record *record, json_t **plan)
{
	return plan_with(plan_removal, record, &(struct request){0}, plan);
}

int
config_save(const struct record *record)
{
	const char *path = instance_config_path(record->instance);
	const char *text = file_text(path);
	json_t *keys = json_object_get(record->config, "keys");
	const char *written = text_of(record->config, "written");
	const char *key;
	json_t *change;

	json_object_foreach (keys, key, change) {
		const char *after = literal_of(change, "after");

		if (is_ours(keys, written, key) && !is_ours(keys, text != NULL ? text : "", key)) {
			change_note(after != NULL ? textf("set %s = %s", key, after)
						  : textf("unset %s", key));
		}
	}
	return change_file(path, written);
}

int
config_undo(const struct record *record)
{
	const char *path = instance_config_path(record->instance);
	const char *text;
	json_t *values;
	int status = read_config(record->instance, &text, &values);

	if (status != EXIT_OK) {
		return status;
	}
	text = undone(record->config, text);
	return text != NULL ? change_file(path, text) : change_remove(path);
}
