/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/nic.h"

#include "tools/smlctl/command.h"
#include "tools/smlctl/host/change.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"

#include <string.h>
#include <unistd.h>

#define MAX_WORDS 32
#define INTERFACE_WAIT_S 30
#define MANAGER_WAIT_S 2

/* The fields worth keeping, each with the word that ip(8) takes before its value. */
struct field {
	const char *key;
	const char *word;
};

static const struct field address_fields[] = {
	{"family", NULL},	    {"local", NULL},	{"prefixlen", NULL},  {"dynamic", NULL},
	{"broadcast", "broadcast"}, {"scope", "scope"}, {"metric", "metric"}, {NULL, NULL},
};

static const struct field route_fields[] = {
	{"family", NULL},   {"dst", NULL},	   {"gateway", "via"},
	{"table", "table"}, {"protocol", "proto"}, {"scope", "scope"},
	{"prefsrc", "src"}, {"metric", "metric"},  {NULL, NULL},
};

static json_t *
pick(const json_t *source, const struct field *fields)
{
	json_t *picked = json_object();

	for (; fields->key != NULL; fields++) {
		if (json_object_get(source, fields->key) != NULL) {
			json_object_set(picked, fields->key, json_object_get(source, fields->key));
		}
	}
	return picked;
}

/* The kernel makes link-local and autoconfigured IPv6 addresses again by itself. */
static json_t *
addresses_of(const json_t *interface)
{
	json_t *addresses = json_array();
	json_t *entry;
	size_t i;

	json_array_foreach (json_object_get(interface, "addr_info"), i, entry) {
		if (same(text_of(entry, "family"), "inet") ||
		    (!same(text_of(entry, "scope"), "link") && !flag_of(entry, "dynamic"))) {
			json_t *address = pick(entry, address_fields);

			if (flag_of(entry, "dynamic")) {
				json_object_set(address, "valid_life_time",
						json_object_get(entry, "valid_life_time"));
			}
			json_array_append_new(addresses, address);
		}
	}
	return addresses;
}

static json_t *
routes_of(const struct network *network, const char *name)
{
	json_t *automatic = split("kernel ra", " ");
	json_t *routes = json_array();
	json_t *route;
	size_t i;

	json_array_foreach (network->routes, i, route) {
		if (same(text_of(route, "dev"), name) && !same(text_of(route, "table"), "local") &&
		    !has_text(automatic, text_of(route, "protocol"))) {
			json_t *picked = pick(route, route_fields);

			if (has_text(json_object_get(route, "flags"), "onlink")) {
				json_object_set_new(picked, "onlink", json_true());
			}
			json_array_append_new(routes, picked);
		}
	}
	return routes;
}

static json_t *
describe(const struct network *network, const char *pci, const json_t *interface)
{
	json_t *nic = keep(json_pack("{s:s, s:s}", "pci", pci != NULL ? pci : "", "driver",
				     pci != NULL ? pci_driver(pci) : ""));
	const char *name = text_of(interface, "ifname");
	const char *permanent = text_of(interface, "permaddr");

	if (interface != NULL) {
		json_object_update_new(
			nic,
			json_pack("{s:s, s:s, s:s, s:i, s:b, s:s, s:o, s:o}", "name", name, "mac",
				  text_of(interface, "address"), "permanent_mac",
				  permanent[0] != '\0' ? permanent : text_of(interface, "address"),
				  "mtu", (int)number_of(interface, "mtu"), "up",
				  has_text(json_object_get(interface, "flags"), "UP"), "master",
				  text_of(interface, "master"), "addresses",
				  addresses_of(interface), "routes", routes_of(network, name)));
	}
	return nic;
}

static json_t *
describe_device(const struct network *network, const char *pci)
{
	return describe(network, pci, network_interface(network, text_at(pci_interfaces(pci), 0)));
}

int
nic_describe(const struct network *network, const char *name_or_address, json_t **nic)
{
	const char *pci = pci_parse_address(name_or_address);
	const json_t *interface = network_interface(network, name_or_address);

	if (interface != NULL) {
		*nic = describe(network, pci_of_interface(text_of(interface, "ifname")), interface);
	} else if (pci != NULL && pci_is_nic(pci)) {
		*nic = describe_device(network, pci);
	} else {
		return fail(EXIT_FAILED,
			    "'%s' is neither an interface nor a NIC's PCI address; "
			    "'dpdk-devbind.py --status-dev net' lists both.",
			    name_or_address);
	}
	return EXIT_OK;
}

const char *
nic_label(const json_t *nic)
{
	const char *name = text_of(nic, "name");
	const char *pci = text_of(nic, "pci");

	return textf(name[0] != '\0' && pci[0] != '\0' ? "%s (%s)" : "%s%s", name, pci);
}

json_t *
nic_ipv4(const json_t *nic)
{
	json_t *address;
	size_t i;

	json_array_foreach (json_object_get(nic, "addresses"), i, address) {
		if (same(text_of(address, "family"), "inet") &&
		    same(text_of(address, "scope"), "global")) {
			return address;
		}
	}
	return NULL;
}

const char *
nic_gateway(const json_t *nic, const struct subnet *subnet)
{
	const char *best = NULL;
	json_t *route;
	size_t i;

	json_array_foreach (json_object_get(nic, "routes"), i, route) {
		const char *gateway = text_of(route, "gateway");
		/* Some clouds hand out a /32, whose router is on the link all the same. */
		bool reachable = subnet->mask == UINT32_MAX ? strchr(gateway, '.') != NULL
							    : subnet_contains(subnet, gateway);

		if (reachable && same(text_of(route, "dst"), "default")) {
			return gateway;
		}
		if (reachable && best == NULL) {
			best = gateway;
		}
	}
	return best;
}

int
nic_check_identity(const struct network *network, const json_t *nic)
{
	const char *pci = text_of(nic, "pci");
	const char *then = text_of(nic, "permanent_mac");
	const char *now = text_of(describe_device(network, pci), "permanent_mac");

	if (!pci_is_nic(pci) || (then[0] != '\0' && now[0] != '\0' && !same(then, now))) {
		return fail(
			EXIT_REFUSED,
			"the card that was set up is no longer at %s; run 'smlctl teardown %s', "
			"then 'smlctl setup' with its new name.",
			pci, pci);
	}
	return EXIT_OK;
}

/* Runs the words, followed by the entry's fields. words has room for MAX_WORDS. */
static int
run_with_fields(const char **words, const json_t *entry, const struct field *fields)
{
	size_t count = 0;

	while (words[count] != NULL) {
		count++;
	}
	for (; fields->key != NULL; fields++) {
		const json_t *value = json_object_get(entry, fields->key);

		if (value != NULL && fields->word != NULL) {
			words[count++] = fields->word;
			words[count++] = json_is_string(value)
						 ? json_string_value(value)
						 : textf("%ld", number_of(entry, fields->key));
		}
	}
	if (flag_of(entry, "onlink")) {
		words[count++] = "onlink";
	}
	/* A lease must not become permanent. The DHCP client takes it over when it renews. */
	if (flag_of(entry, "dynamic")) {
		words[count++] = "valid_lft";
		words[count++] = textf("%ld", number_of(entry, "valid_life_time"));
		words[count++] = "preferred_lft";
		words[count] = words[count - 2];
	}
	return change_run(words);
}

static int
restore_link(const json_t *nic, const json_t *now)
{
	static const struct field settings[] = {
		{"name", "name"}, {"mac", "address"}, {"master", "master"},
		{"mtu", "mtu"},	  {NULL, NULL},
	};
	const char *name = text_of(now, "name");
	const char *words[MAX_WORDS] = {"ip", "link", "set", "dev", name};
	json_t *changed = keep(pick(nic, settings));
	bool up = flag_of(now, "up");
	int status = EXIT_OK;

	for (const struct field *field = settings; field->key != NULL; field++) {
		if (json_equal(json_object_get(nic, field->key),
			       json_object_get(now, field->key)) ||
		    same(json_string_value(json_object_get(nic, field->key)), "")) {
			json_object_del(changed, field->key);
		}
	}
	/* Only the MTU can change on every interface while it is up. */
	if (up && json_object_size(changed) > (json_object_get(changed, "mtu") != NULL ? 1 : 0)) {
		status = change_run(ARGV("ip", "link", "set", "dev", name, "down"));
		up = false;
	}
	if (status == EXIT_OK && json_object_size(changed) > 0) {
		status = run_with_fields(words, changed, settings);
	}
	if (status == EXIT_OK && !up && flag_of(nic, "up")) {
		status = change_run(ARGV("ip", "link", "set", "dev", text_of(nic, "name"), "up"));
	}
	return status;
}

/* The NIC's present state in the kernel. In a dry run it is empty, since no driver was bound. */
static json_t *
look_again(const json_t *nic)
{
	struct network network;

	if (change_is_dry_run()) {
		return keep(pick(
			nic, (const struct field[]){{"name", NULL}, {"mac", NULL}, {NULL, NULL}}));
	}
	return network_read(&network) == EXIT_OK ? describe_device(&network, text_of(nic, "pci"))
						 : NULL;
}

static int
restore_addresses(const json_t *nic)
{
	const char *name = text_of(nic, "name");
	json_t *present = json_object_get(look_again(nic), "addresses");
	int status = EXIT_OK;
	json_t *address;
	size_t i;

	json_array_foreach (json_object_get(nic, "addresses"), i, address) {
		const char *words[MAX_WORDS] = {
			"ip",
			"address",
			"replace",
			textf("%s/%ld", text_of(address, "local"), number_of(address, "prefixlen")),
			"dev",
			name};

		if (!has_value(present, address) &&
		    run_with_fields(words, address, address_fields) != EXIT_OK) {
			status = EXIT_FAILED;
		}
	}
	return status;
}

static bool
route_is_present(const json_t *nic, const json_t *route)
{
	json_t *other;
	size_t i;

	json_array_foreach (json_object_get(look_again(nic), "routes"), i, other) {
		if (same(text_of(other, "dst"), text_of(route, "dst")) &&
		    same(text_of(other, "gateway"), text_of(route, "gateway")) &&
		    same(text_of(other, "table"), text_of(route, "table")) &&
		    number_of(other, "metric") == number_of(route, "metric")) {
			return true;
		}
	}
	return false;
}

/* "append", because "replace" would take another interface's route to the same place. */
static int
restore_routes(const json_t *nic, bool through_gateways)
{
	int status = EXIT_OK;
	json_t *route;
	size_t i;

	json_array_foreach (json_object_get(nic, "routes"), i, route) {
		const char *words[MAX_WORDS] = {"ip",
						textf("-%ld", number_of(route, "family")),
						"route",
						"append",
						text_of(route, "dst"),
						"dev",
						text_of(nic, "name")};

		if ((json_object_get(route, "gateway") != NULL) == through_gateways &&
		    !route_is_present(nic, route) &&
		    run_with_fields(words, route, route_fields) != EXIT_OK) {
			status = EXIT_FAILED;
		}
	}
	return status;
}

static json_t *
await_interface(const json_t *nic)
{
	for (int waited_s = 0; !change_is_dry_run() && waited_s < INTERFACE_WAIT_S; waited_s++) {
		if (json_array_size(pci_interfaces(text_of(nic, "pci"))) > 0) {
			program_run(ARGV("udevadm", "settle")); /* udev may still rename it */
			break;
		}
		sleep(1);
	}
	/* A network manager goes first: it drops addresses that it finds on a new interface. */
	if (!change_is_dry_run() &&
	    (file_exists("/run/systemd/netif/state") || file_exists("/run/NetworkManager"))) {
		sleep(MANAGER_WAIT_S);
	}
	return look_again(nic);
}

int
nic_restore(const json_t *nic)
{
	const json_t *now;
	int status;

	if (json_object_get(nic, "name") == NULL) {
		return EXIT_OK;
	}
	now = await_interface(nic);
	if (json_object_get(now, "name") == NULL) {
		return fail(EXIT_FAILED, "%s made no interface for %s; see 'dmesg'.",
			    text_of(nic, "driver"), text_of(nic, "pci"));
	}
	if (!change_is_dry_run() &&
	    !same(text_of(now, "permanent_mac"), text_of(nic, "permanent_mac"))) {
		warning("another card is now at %s; it does not get %s's addresses.",
			text_of(nic, "pci"), text_of(nic, "name"));
		return EXIT_OK;
	}
	status = restore_link(nic, now);
	if (status == EXIT_OK) {
		status = restore_addresses(nic);
	}
	/* Routes without a gateway come first, because a gateway may be reachable only by them. */
	if (status == EXIT_OK) {
		status = restore_routes(nic, false);
	}
	return status == EXIT_OK ? restore_routes(nic, true) : status;
}
