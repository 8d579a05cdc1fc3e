/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/port_plan.h"

#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/nic.h"

#include <sys/param.h>

static int
plan_device(struct draft *draft)
{
	static const char *const of_device[] = {"kernel_interface", "address", "gateway", "mtu",
						NULL};
	const struct record *record = draft->record;
	const char *name = text_of(record->nic, "name");
	const char *old = text_of(draft->values, draft_port_key(draft, "device"));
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
				    instance_config_path(record->instance),
				    draft_port_key(draft, "device"), old);
		}
		for (int i = 0; of_device[i] != NULL; i++) {
			draft_set(draft, draft_port_key(draft, of_device[i]), NULL);
			json_object_del(draft->values, draft_port_key(draft, of_device[i]));
		}
	}
	if (!is_there) {
		draft_set(draft, draft_port_key(draft, "device"),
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
		draft_set(draft, draft_port_key(draft, "kernel_interface"), quoted(name));
	} else if (same(text_of(draft->values, draft_port_key(draft, "kernel_interface")), name)) {
		draft_set(draft, draft_port_key(draft, "kernel_interface"), NULL);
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

	if (address == NULL && draft_has(draft, draft_port_key(draft, "address"))) {
		address = text_of(draft->values, draft_port_key(draft, "address"));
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
	draft_set(draft, draft_port_key(draft, "address"), quoted(address));
	subnet_parse(address, &subnet);
	if (gateway != NULL) {
		draft_set(draft, draft_port_key(draft, "gateway"), quoted(gateway));
	} else if (draft_has(draft, draft_port_key(draft, "gateway"))
			   ? key_is_ours(draft->keys, draft->text,
					 draft_port_key(draft, "gateway")) &&
				     subnet.mask != UINT32_MAX &&
				     !subnet_contains(&subnet,
						      text_of(draft->values,
							      draft_port_key(draft, "gateway")))
			   : !record->complete) {
		draft_set(draft, draft_port_key(draft, "gateway"),
			  quoted(nic_gateway(record->nic, &subnet)));
	}
	return record->mode != MODE_VFIO && !record->vf ? plan_kernel_interface(draft, address)
							: EXIT_OK;
}

static void
plan_mtu(struct draft *draft)
{
	long inherited = MIN(number_of(draft->record->nic, "mtu"), MAX_MTU);

	if (draft->request->mtu > 0) {
		draft_set(draft, draft_port_key(draft, "mtu"), textf("%ld", draft->request->mtu));
	} else if (inherited > 0 && !draft_has(draft, draft_port_key(draft, "mtu")) &&
		   !draft->record->complete) {
		draft_set(draft, draft_port_key(draft, "mtu"), textf("%ld", inherited));
	}
}

int
port_plan(struct draft *draft)
{
	int status = plan_device(draft);

	status = status == EXIT_OK ? plan_address(draft) : status;
	plan_mtu(draft);
	return status;
}
