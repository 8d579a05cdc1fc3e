/* SPDX-License-Identifier: Apache-2.0 */
#include "control/peer/identity.h"

#include "control/peer/rack.h"
#include "ipc/network.h"
#include "proto/link/wire.h"
#include "util/text.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <sodium.h>
#include <unistd.h>

bool
identity_follows_routes(const struct settings *settings)
{
	return !address_is_set(&settings->control.advertise) &&
	       !address_is_set(&settings->control.listen);
}

/* The destination is reserved for documentation, so only a default route leads there. */
static bool
default_route_source(const char *destination, struct ip_address *own)
{
	struct sockaddr_storage source = {0};
	struct ip_address unrouted;
	union socket_address to;

	address_parse(destination, &unrouted);
	to = address_to_socket(&unrouted, 1);
	network_source(&to.any, &source);
	*own = address_of_socket((struct sockaddr *)&source);
	return address_is_set(own) && !IN6_IS_ADDR_LINKLOCAL(&own->in6);
}

static bool
first_interface_address(int family, struct ip_address *own)
{
	struct ifaddrs *interfaces = NULL;
	bool found = false;

	getifaddrs(&interfaces);
	for (struct ifaddrs *entry = interfaces; entry != NULL && !found; entry = entry->ifa_next) {
		if (entry->ifa_addr != NULL && entry->ifa_addr->sa_family == family &&
		    (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP) {
			*own = address_of_socket(entry->ifa_addr);
			found = !IN6_IS_ADDR_LINKLOCAL(&own->in6);
		}
	}
	freeifaddrs(interfaces);
	return found;
}

/* As configured, or the best guess while no peer is known. */
static struct ip_address
own_address(const struct settings *settings)
{
	struct ip_address own = settings->control.advertise;

	if (!identity_follows_routes(settings)) {
		return address_is_set(&own) ? own : settings->control.listen;
	}
	if (default_route_source("192.0.2.1", &own) || first_interface_address(AF_INET, &own) ||
	    (!settings->control.ipv4_only && (default_route_source("2001:db8::1", &own) ||
					      first_interface_address(AF_INET6, &own)))) {
		return own;
	}
	return address_of_ipv4(INADDR_LOOPBACK);
}

static void
set_address(const struct self *self, struct daemon_info *info, const struct ip_address *own)
{
	char text[ADDRESS_TEXT_BYTES];

	host_port_join(info->address, sizeof(info->address), address_text(own, text),
		       self->control_port);
}

static struct rail_info
describe_rail(const struct self *self, uint32_t index)
{
	const struct port_settings *port = &self->settings->ports[index];
	struct transport_info nic = self_rail_info(self, index);

	return (struct rail_info){
		.endpoint = nic.endpoint,
		.speed_mbps = nic.speed_mbps,
		.mtu = nic.mtu,
		.lcores = self->lcores->rails[index].lcores.count,
		.prefix_bits = port->address.prefix_bits,
		.routed = port->gateway != 0 || port->address.ip == 0 || port_is_udp(port),
	};
}

void
identity_describe_ports(struct self *self)
{
	struct daemon_info *info = &self->info;
	struct transport_info nic;

	info->lcores = info->all_lcores = self->lcores->count;
	if (self->transport == NULL) {
		return;
	}
	info->rails.count = self->lcores->rail_count;
	for (uint32_t i = 0; i < info->rails.count; i++) {
		info->rails.all[i] = describe_rail(self, i);
	}
	nic = self_rail_info(self, 0);
	info->lcores = info->rails.all[0].lcores;
	info->endpoint = nic.endpoint;
	info->mtu = nic.mtu;
	info->speed_mbps = nic.speed_mbps;
	text_of_mac(nic.mac, info->mac);
}

/* The network may come up after the daemon, and a link's speed is known only once it is up. */
void
identity_refresh(struct self *self)
{
	struct ip_address own = own_address(self->settings);

	set_address(self, &self->info, &own);
	identity_describe_ports(self);
}

struct daemon_info
identity_at(const struct self *self, const struct sockaddr *local)
{
	struct ip_address own = address_of_socket(local);
	union socket_address unmapped = address_to_socket(&own, 0);
	struct daemon_info info = self->info;

	if (!identity_follows_routes(self->settings) || network_is_loopback(&unmapped.any) ||
	    IN6_IS_ADDR_LINKLOCAL(&own.in6)) {
		own = own_address(self->settings);
	}
	set_address(self, &info, &own);
	for (uint32_t i = 0; i < info.rails.count; i++) {
		struct transport *transport = self->lcores->rails[i].transport;
		struct rail_info *rail = &info.rails.all[i];

		if (!endpoint_is_set(&rail->endpoint)) {
			endpoint_set_address(&rail->endpoint, &own);
			rail->mtu = transport->ops->path_mtu(transport, &own);
		}
	}
	info.endpoint = info.rails.all[0].endpoint;
	info.mtu = info.rails.all[0].mtu;
	return info;
}

void
identity_init(struct self *self)
{
	const struct settings *settings = self->settings;
	struct daemon_info *info = &self->info;
	char kernel_name[256] = "";

	gethostname(kernel_name, sizeof(kernel_name) - 1);
	randombytes_buf(&info->id, sizeof(info->id));
	text_escape(info->name, sizeof(info->name),
		    settings->host_name[0] != '\0' ? settings->host_name : kernel_name);
	rack_find(settings, info->rack);
	info->version_min = PROTOCOL_VERSION_MIN;
	info->version_max = PROTOCOL_VERSION;
	info->features = PROTOCOL_FEATURES;
	info->host_tag = network_host_tag();
	info->aggregates = settings->aggregator.serve && self->transport != NULL;
	identity_refresh(self);
}
