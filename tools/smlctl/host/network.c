/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/network.h"

#include "tools/smlctl/command.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char *
read_list(const char *const *argv, json_t **list)
{
	struct program_result result = program_run(argv);

	if (result.complaint != NULL) {
		return result.complaint;
	}
	*list = keep(json_loads(result.output, 0, NULL));
	if (!json_is_array(*list)) {
		return textf("'%s' printed no JSON; install iproute2 4.17 or later.",
			     program_describe(argv));
	}
	return NULL;
}

static const char *
add_routes(struct network *network, int family)
{
	json_t *routes = NULL;
	json_t *route;
	size_t i;
	const char *complaint = read_list(
		ARGV("ip", "-json", textf("-%d", family), "route", "show", "table", "all"),
		&routes);

	json_array_foreach (routes, i, route) {
		json_object_set_new(route, "family", json_integer(family));
		json_array_append(network->routes, route);
	}
	return complaint;
}

const char *
network_try_read(struct network *network)
{
	const char *complaint =
		read_list(ARGV("ip", "-json", "address", "show"), &network->interfaces);

	network->routes = keep(json_array());
	if (complaint == NULL) {
		complaint = add_routes(network, 4);
	}
	if (complaint == NULL && file_exists("/proc/net/if_inet6")) {
		complaint = add_routes(network, 6);
	}
	return complaint;
}

int
network_read(struct network *network)
{
	const char *complaint = network_try_read(network);

	return complaint != NULL ? fail(EXIT_FAILED, "%s", complaint) : EXIT_OK;
}

json_t *
network_interface(const struct network *network, const char *name)
{
	json_t *interface;
	size_t i;

	json_array_foreach (network->interfaces, i, interface) {
		if (same(text_of(interface, "ifname"), name) ||
		    has_text(json_object_get(interface, "altnames"), name)) {
			return interface;
		}
	}
	return NULL;
}

const char *
interface_path(const char *name, const char *attribute)
{
	return textf("/sys/class/net/%s/%s", name, attribute);
}

bool
interface_is_synthetic(const char *name)
{
	return same(file_link_name(interface_path(name, "device/driver")), "hv_netvsc");
}

json_t *
network_stack(const char *name)
{
	json_t *stack = keep(json_pack("[s]", name));
	const char *lower;
	const char *entry;

	for (size_t i = 0; (lower = text_at(stack, i)) != NULL; i++) {
		json_t *entries = file_list(interface_path(lower, ""));

		for (size_t j = 0; (entry = text_at(entries, j)) != NULL; j++) {
			if (strncmp(entry, "upper_", strlen("upper_")) == 0 &&
			    !has_text(stack, entry + strlen("upper_"))) {
				json_array_append_new(stack, json_text(entry + strlen("upper_")));
			}
		}
	}
	return stack;
}

const char *
network_owner(const struct network *network, const char *address)
{
	json_t *interface;
	json_t *entry;
	size_t i;
	size_t j;

	json_array_foreach (network->interfaces, i, interface) {
		json_array_foreach (json_object_get(interface, "addr_info"), j, entry) {
			if (same(text_of(entry, "local"), address)) {
				return text_of(interface, "ifname");
			}
		}
	}
	return NULL;
}

const char *
interface_neighbour_address(const json_t *interface, const json_t *other)
{
	const json_t *own, *theirs;
	struct subnet subnet;
	size_t i, n;

	json_array_foreach (json_object_get(interface, "addr_info"), i, own) {
		json_array_foreach (json_object_get(other, "addr_info"), n, theirs) {
			if (subnet_parse(textf("%s/%ld", text_of(own, "local"),
					       number_of(own, "prefixlen")),
					 &subnet) &&
			    subnet_contains(&subnet, text_of(theirs, "local"))) {
				return text_of(theirs, "local");
			}
		}
	}
	return NULL;
}

const char *
route_leaves_by(const json_t *route, const json_t *names)
{
	json_t *hop;
	size_t i;

	json_array_foreach (json_object_get(route, "nexthops"), i, hop) {
		if (has_text(names, text_of(hop, "dev"))) {
			return text_of(hop, "dev");
		}
	}
	return has_text(names, text_of(route, "dev")) ? text_of(route, "dev") : NULL;
}

bool
subnet_parse(const char *text, struct subnet *subnet)
{
	const char *slash = strchr(text, '/');
	struct in_addr address;
	char *end;
	long bits;

	if (slash == NULL ||
	    inet_pton(AF_INET, textf("%.*s", (int)(slash - text), text), &address) != 1) {
		return false;
	}
	bits = strtol(slash + 1, &end, 10);
	if (!isdigit((unsigned char)slash[1]) || *end != '\0' || bits < 1 || bits > 32) {
		return false;
	}
	*subnet = (struct subnet){ntohl(address.s_addr), UINT32_MAX << (32 - bits)};
	return true;
}

bool
subnet_contains(const struct subnet *subnet, const char *address)
{
	struct subnet host;

	return subnet_parse(textf("%s/32", address), &host) &&
	       ((host.ip ^ subnet->ip) & subnet->mask) == 0;
}
