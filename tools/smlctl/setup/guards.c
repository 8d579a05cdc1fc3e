/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/guards.h"

#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/nic.h"
#include "tools/smlctl/stats.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define ALTERNATIVES "use another NIC, --vf or --shared"

/* The interfaces of other cards. Bonds, bridges and tunnels have no device. */
static json_t *
other_cards(const struct network *network, const json_t *nic)
{
	json_t *own = pci_interfaces(text_of(nic, "pci"));
	json_t *others = keep(json_array());
	json_t *interface;
	size_t i;

	json_array_foreach (network->interfaces, i, interface) {
		const char *name = text_of(interface, "ifname");

		if (file_exists(interface_path(name, "device")) && !has_text(own, name)) {
			json_array_append_new(others, json_string(name));
		}
	}
	return others;
}

static json_t *
stacks_of(const json_t *names)
{
	json_t *all = keep(json_array());
	const char *name;

	for (size_t i = 0; (name = text_at(names, i)) != NULL; i++) {
		json_array_extend(all, network_stack(name));
	}
	return all;
}

int
guard_last_interface(const struct network *network, const json_t *nic)
{
	if (json_array_size(pci_interfaces(text_of(nic, "pci"))) > 0 &&
	    json_array_size(other_cards(network, nic)) == 0) {
		return fail(
			EXIT_REFUSED,
			"%s is this host's last kernel interface, and daemons need the kernel's "
			"network to find each other; use --vf or --shared.",
			nic_label(nic));
	}
	return EXIT_OK;
}

static bool
any_is_reachable(const struct network *network, const json_t *names)
{
	const char *name;
	json_t *address;
	size_t j;

	for (size_t i = 0; (name = text_at(names, i)) != NULL; i++) {
		json_t *interface = network_interface(network, name);

		json_array_foreach (json_object_get(interface, "addr_info"), j, address) {
			if (same(text_of(address, "scope"), "global") &&
			    has_text(json_object_get(interface, "flags"), "LOWER_UP")) {
				return true;
			}
		}
	}
	return false;
}

static const char *
default_route_use(const struct network *network, const json_t *affected)
{
	json_t *route;
	size_t i;

	json_array_foreach (network->routes, i, route) {
		const char *name = route_leaves_by(route, affected);

		if (name != NULL && same(text_of(route, "dst"), "default")) {
			return textf("carries the IPv%ld default route (dev %s)",
				     number_of(route, "family"), name);
		}
	}
	return NULL;
}

/* "10.0.0.1:22", "[fe80::1]%eth0:22" or "[::ffff:10.0.0.1]:22" without port or decoration. */
static const char *
bare_address(const char *endpoint, bool has_port)
{
	const char *port = has_port ? strrchr(endpoint, ':') : NULL;
	const char *address =
		port != NULL ? textf("%.*s", (int)(port - endpoint), endpoint) : endpoint;

	address += strspn(address, "[");
	if (strncmp(address, "::ffff:", strlen("::ffff:")) == 0) {
		address += strlen("::ffff:");
	}
	return textf("%.*s", (int)strcspn(address, "]%"), address);
}

/* A login needs the NIC if it came to one of its addresses, or if the replies leave by it. */
static const char *
session_use(const struct network *network, const json_t *affected, const char *local,
	    const char *peer)
{
	const char *owner = network_owner(network, local);

	if ((owner != NULL && has_text(affected, owner)) ||
	    route_leaves_by(
		    json_array_get(program_json(ARGV("ip", "-json", "route", "get", peer)), 0),
		    affected) != NULL) {
		return textf("carries a login from %s", peer);
	}
	return NULL;
}

static bool
is_login(const char *line, const char *local)
{
	return same(strrchr(local, ':'), ":22") || strstr(line, "((\"sshd") != NULL ||
	       strstr(line, "((\"dropbear") != NULL;
}

/* sudo drops SSH_CONNECTION, and other people's logins matter too, so the sockets are read. */
static const char *
login_use(const struct network *network, const json_t *affected)
{
	enum { LOCAL = 2, PEER = 3 };	 /* columns of ss */
	enum { CLIENT = 0, SERVER = 2 }; /* words of SSH_CONNECTION */
	struct program_result sockets = program_run(ARGV("ss", "-Htnp", "state", "established"));
	json_t *own = split(getenv("SSH_CONNECTION"), " ");
	json_t *lines = split(sockets.output, "\n");
	const char *use = NULL;
	const char *line;

	if (sockets.complaint != NULL) {
		return textf("may carry a login (%s)", sockets.complaint);
	}
	if (json_array_size(own) > SERVER) {
		use = session_use(network, affected, bare_address(text_at(own, SERVER), false),
				  bare_address(text_at(own, CLIENT), false));
	}
	for (size_t i = 0; use == NULL && (line = text_at(lines, i)) != NULL; i++) {
		json_t *columns = split(line, " \t");

		if (json_array_size(columns) > PEER && is_login(line, text_at(columns, LOCAL))) {
			use = session_use(network, affected,
					  bare_address(text_at(columns, LOCAL), true),
					  bare_address(text_at(columns, PEER), true));
		}
	}
	return use;
}

static const char *
other_use(const struct network *network, const json_t *nic, const json_t *affected)
{
	const char *name;

	for (size_t i = 0; (name = text_at(affected, i)) != NULL; i++) {
		if (!same(name, text_of(nic, "name"))) {
			return textf("also carries the interface %s", name);
		}
	}
	if (file_number(pci_path(text_of(nic, "pci"), "sriov_numvfs"), 0) > 0) {
		return "has virtual functions, which would stop working";
	}
	if (!any_is_reachable(network, stacks_of(other_cards(network, nic)))) {
		return "would leave the host with no interface that is up and has an address";
	}
	return NULL;
}

static int
refuse_unless(bool force, const char *cause, const char *alternatives)
{
	if (force) {
		warning("%s; going on because of --force.", cause);
		return EXIT_OK;
	}
	return fail(EXIT_REFUSED, "%s; %s, or add --force.", cause, alternatives);
}

int
guard_in_use(const struct network *network, const json_t *nic, bool force)
{
	json_t *affected = stacks_of(pci_interfaces(text_of(nic, "pci")));
	const char *use;

	if (json_array_size(affected) == 0) {
		return EXIT_OK;
	}
	use = default_route_use(network, affected);
	use = use != NULL ? use : login_use(network, affected);
	use = use != NULL ? use : other_use(network, nic, affected);
	return use != NULL ? refuse_unless(force, textf("%s %s", nic_label(nic), use), ALTERNATIVES)
			   : EXIT_OK;
}

int
guard_running_jobs(const char *instance, bool force)
{
	const char *unit = instance_unit(instance);
	const char *socket = config_socket(config_values(instance));
	json_t *status;
	size_t groups;

	if (!same(instance_property(instance, "ActiveState"), "active")) {
		return EXIT_OK;
	}
	status = keep(stats_probe(file_real_path(socket)));
	if (status == NULL && errno == EAGAIN) {
		return refuse_unless(force, textf("%s does not say whether it has groups", unit),
				     "stop it first");
	}
	groups = json_array_size(json_object_get(status, "groups"));
	if (groups == 0) {
		return EXIT_OK;
	}
	return refuse_unless(force,
			     textf("stopping %s would end %zu running group%s", unit, groups,
				   groups == 1 ? "" : "s"),
			     textf("run 'smlctl drain --wait --socket %s' first", socket));
}
