/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/port_plan.h"

#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/nic.h"

#include <sys/param.h>

struct port {
	struct draft *draft;
	const char *name;    /* of its kernel interface */
	bool has_device;     /* in the file, and for this NIC */
	const char *address; /* with its prefix length */
};

static const char *
value_of(const struct port *port, const char *name)
{
	return text_of(port->draft->values, draft_port_key(port->draft, name));
}

static bool
has(const struct port *port, const char *name)
{
	return draft_has(port->draft, draft_port_key(port->draft, name));
}

static bool
is_ours(const struct port *port, const char *name)
{
	return key_is_ours(port->draft->keys, port->draft->text, draft_port_key(port->draft, name));
}

static void
set(struct port *port, const char *name, const char *literal)
{
	draft_set(port->draft, draft_port_key(port->draft, name), literal);
}

static bool
was_udp(const struct port *port)
{
	return port->has_device &&
	       config_is_udp(config_of_port(port->draft->values, port->draft->record->port));
}

static bool
kernel_has(const struct port *port, const char *address)
{
	return same(network_owner(port->draft->network, text_at(split(address, "/"), 0)),
		    port->name);
}

static bool
names_this_nic(const struct port *port)
{
	const struct record *record = port->draft->record;
	json_t *words = split(value_of(port, "device"), ",");

	if (record->mode != MODE_SHARED) {
		return same(config_pci_address(config_of_port(port->draft->values, record->port)),
			    record->device);
	}
	if (was_udp(port)) {
		return is_ours(port, "device") || !has(port, "address") ||
		       kernel_has(port, value_of(port, "address"));
	}
	return has_text(words, textf("iface=%s", port->name)) ||
	       has_text(words, textf("remote=%s", port->name));
}

static int
drop_other_device(struct port *port)
{
	static const char *const of_device[] = {"kernel_interface", "address", "gateway", "mtu",
						NULL};
	struct draft *draft = port->draft;

	port->has_device = has(port, "device");
	if (!port->has_device || names_this_nic(port)) {
		return EXIT_OK;
	}
	if (!draft->request->force) {
		return fail(EXIT_REFUSED,
			    "%s already has %s = \"%s\"; add --instance NAME for a second daemon, "
			    "or --force to replace it.",
			    instance_config_path(draft->record->instance),
			    draft_port_key(draft, "device"), value_of(port, "device"));
	}
	for (int i = 0; of_device[i] != NULL; i++) {
		set(port, of_device[i], NULL);
		json_object_del(draft->values, draft_port_key(draft, of_device[i]));
	}
	port->has_device = false;
	return EXIT_OK;
}

static int
choose_address(struct port *port)
{
	const struct record *record = port->draft->record;
	const json_t *inherited = record->vf ? NULL : nic_ipv4(record->nic);

	if (port->draft->request->address != NULL) {
		port->address = port->draft->request->address;
	} else if (has(port, "address")) {
		port->address = value_of(port, "address");
	} else if (inherited != NULL) {
		port->address = textf("%s/%ld", text_of(inherited, "local"),
				      number_of(inherited, "prefixlen"));
		if (flag_of(inherited, "dynamic") && record->mode == MODE_VFIO) {
			warning("%s is a DHCP lease, which nothing will renew; reserve it on the "
				"server.",
				port->address);
		}
	} else {
		return fail(EXIT_USAGE,
			    "%s%s has no IPv4 address to inherit; give one with --address "
			    "A.B.C.D/BITS.",
			    record->vf ? "a virtual function of " : "", nic_label(record->nic));
	}
	return EXIT_OK;
}

static bool
is_alone_in_subnet(const struct port *port)
{
	const struct network *network = port->draft->network;
	const json_t *own = network_interface(network, port->name), *other;
	size_t i;

	json_array_foreach (network->interfaces, i, other) {
		if (other != own && interface_neighbour_address(own, other) != NULL) {
			return false;
		}
	}
	return true;
}

/*
 * UDP sockets are as fast as packet sockets, and need less privilege. But they leave the address,
 * the route and so the choice of interface to the kernel.
 */
static bool
suits_udp(const struct port *port)
{
	static const char *const of_frames[] = {"gateway", "vlan", "kernel_interface", "steering",
						NULL};
	const struct draft *draft = port->draft;

	for (int i = 0; of_frames[i] != NULL; i++) {
		if (has(port, of_frames[i])) {
			return false;
		}
	}
	return draft->record->port == 0 && draft->request->gateway == NULL &&
	       !draft_has(draft, "switchml.controller") && kernel_has(port, port->address) &&
	       is_alone_in_subnet(port);
}

/* A device in the file stays, but for our own "udp" once it no longer suits. */
static const char *
choose_device(const struct port *port)
{
	const struct record *record = port->draft->record;

	if (port->has_device && !(was_udp(port) && is_ours(port, "device"))) {
		return NULL;
	}
	if (record->mode != MODE_SHARED) {
		return record->device;
	}
	return suits_udp(port) ? "udp"
			       : textf("net_af_packet%d,iface=%s", record->port, port->name);
}

static void
plan_gateway(struct port *port)
{
	const struct record *record = port->draft->record;
	struct subnet subnet = {0};
	bool is_stale;

	subnet_parse(port->address, &subnet);
	is_stale = is_ours(port, "gateway") && subnet.mask != UINT32_MAX &&
		   !subnet_contains(&subnet, value_of(port, "gateway"));
	if (has(port, "gateway") ? is_stale : !record->complete || was_udp(port)) {
		set(port, "gateway", quoted(nic_gateway(record->nic, &subnet)));
	}
}

/* The daemon does not start if port.kernel_interface lacks its address. */
static void
plan_kernel_interface(struct port *port)
{
	if (kernel_has(port, port->address)) {
		set(port, "kernel_interface", quoted(port->name));
	} else if (same(value_of(port, "kernel_interface"), port->name)) {
		set(port, "kernel_interface", NULL);
	}
}

static void
plan_mtu(struct port *port)
{
	const struct draft *draft = port->draft;
	long inherited = MIN(number_of(draft->record->nic, "mtu"), MAX_MTU);

	if (draft->request->mtu > 0) {
		set(port, "mtu", textf("%ld", draft->request->mtu));
	} else if (inherited > 0 && !has(port, "mtu") && !draft->record->complete) {
		set(port, "mtu", textf("%ld", inherited));
	}
}

int
port_plan(struct draft *draft)
{
	const struct record *record = draft->record;
	struct port port = {draft, .name = text_of(record->nic, "name")};
	int status = drop_other_device(&port);
	const char *device;
	bool is_udp;

	status = status == EXIT_OK ? choose_address(&port) : status;
	if (status != EXIT_OK) {
		return status;
	}
	device = choose_device(&port);
	is_udp = device != NULL ? same(device, "udp") : was_udp(&port);
	if (device != NULL) {
		set(&port, "device", quoted(device));
	}
	set(&port, "address", quoted(port.address));
	if (draft->request->gateway != NULL) {
		set(&port, "gateway", quoted(draft->request->gateway));
	} else if (!is_udp) {
		plan_gateway(&port);
	}
	if (!is_udp && record->mode != MODE_VFIO && !record->vf) {
		plan_kernel_interface(&port);
	}
	plan_mtu(&port);
	return EXIT_OK;
}
