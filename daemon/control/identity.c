/* SPDX-License-Identifier: Apache-2.0 */
#include "control/identity.h"

#include "control/fields.h"
#include "core/text.h"
#include "proto/wire.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

/* Reserved for documentation, so only a default route leads there. Nothing is sent to it. */
#define UNROUTED_IP 0xc0000201

static uint32_t
default_route_source(void)
{
	struct sockaddr_in address = {AF_INET, htons(1), {htonl(UNROUTED_IP)}, {0}};
	socklen_t length = sizeof(address);
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool found = fd >= 0 && connect(fd, (struct sockaddr *)&address, length) == 0 &&
		     getsockname(fd, (struct sockaddr *)&address, &length) == 0;

	if (fd >= 0) {
		close(fd);
	}
	return found ? ntohl(address.sin_addr.s_addr) : 0;
}

static uint32_t
first_interface_address(void)
{
	struct ifaddrs *interfaces;
	uint32_t ip = INADDR_LOOPBACK;

	if (getifaddrs(&interfaces) != 0) {
		return ip;
	}
	for (struct ifaddrs *entry = interfaces; entry != NULL; entry = entry->ifa_next) {
		if (entry->ifa_addr != NULL && entry->ifa_addr->sa_family == AF_INET &&
		    (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP) {
			ip = ntohl(((struct sockaddr_in *)entry->ifa_addr)->sin_addr.s_addr);
			break;
		}
	}
	freeifaddrs(interfaces);
	return ip;
}

/* The network may come up after the daemon, and a link's speed is known only once it is up. */
void
identity_refresh(struct control *control)
{
	const struct settings *settings = control->settings;
	struct daemon_info *self = &control->self;
	uint32_t ip = settings->control.advertise;
	char text[IP_TEXT_BYTES];
	struct port_info port;

	ip = ip != 0 ? ip : settings->control.listen;
	ip = ip != 0 ? ip : default_route_source();
	ip = ip != 0 ? ip : first_interface_address();
	snprintf(self->address, sizeof(self->address), "%s:%u", text_of_ip(ip, text),
		 settings->control.port);
	if (control->port != NULL) {
		port_get_info(control->port, &port);
		self->ip = port.ip;
		self->mtu = port.mtu;
		self->single_frames = port.single_frames;
		self->speed_mbps = port.speed_mbps;
		self->udp_port = settings->port.udp_port;
		snprintf(self->mac, sizeof(self->mac), "%02x:%02x:%02x:%02x:%02x:%02x", port.mac[0],
			 port.mac[1], port.mac[2], port.mac[3], port.mac[4], port.mac[5]);
	}
}

void
identity_init(struct control *control)
{
	const struct settings *settings = control->settings;
	struct daemon_info *self = &control->self;
	char kernel_name[256] = "";

	gethostname(kernel_name, sizeof(kernel_name) - 1);
	randombytes_buf(&self->id, sizeof(self->id));
	text_escape(self->name, sizeof(self->name),
		    settings->host_name[0] != '\0' ? settings->host_name : kernel_name);
	self->version_min = PROTOCOL_VERSION_MIN;
	self->version_max = PROTOCOL_VERSION;
	self->lcores = control->lcores->count;
	self->aggregates = settings->aggregator.serve && control->port != NULL;
	identity_refresh(control);
}

json_t *
identity_hello(struct control *control)
{
	const struct daemon_info *self = &control->self;

	identity_refresh(control);
	return json_pack("{ss sI sI sI ss ss sI sb sI ss sI sI sI sb}", "type", "hello",
			 "version_min", (json_int_t)self->version_min, "version_max",
			 (json_int_t)self->version_max, "daemon", (json_int_t)self->id, "name",
			 self->name, "address", self->address, "lcores", (json_int_t)self->lcores,
			 "aggregates", self->aggregates, "ip", (json_int_t)self->ip, "mac",
			 self->mac, "udp_port", (json_int_t)self->udp_port, "mtu",
			 (json_int_t)self->mtu, "speed_mbps", (json_int_t)self->speed_mbps,
			 "single_frames", self->single_frames);
}

int
identity_parse(const struct control *control, json_t *hello, struct daemon_info *info,
	       struct error *error)
{
	struct fields fields = {hello, true};

	/* These three are all that every later version promises to keep. */
	info->version_min = field_number(&fields, "version_min", 1, UINT8_MAX);
	info->version_max = field_number(&fields, "version_max", 1, UINT8_MAX);
	field_text(&fields, "name", info->name, sizeof(info->name));
	if (fields.valid &&
	    (info->version_min > PROTOCOL_VERSION || info->version_max < PROTOCOL_VERSION_MIN)) {
		return error_set(
			error, -EPROTONOSUPPORT,
			"no protocol version is shared: %s speaks %u to %u, and %s speaks %d to "
			"%d, so upgrade the older one",
			info->name, info->version_min, info->version_max, control->self.name,
			PROTOCOL_VERSION_MIN, PROTOCOL_VERSION);
	}
	info->id = field_id(&fields, "daemon");
	field_text(&fields, "address", info->address, sizeof(info->address));
	info->lcores = field_number(&fields, "lcores", 1, IPC_MAX_LANES);
	info->aggregates = json_is_true(json_object_get(hello, "aggregates"));
	info->single_frames = json_is_true(json_object_get(hello, "single_frames"));
	info->ip = field_number(&fields, "ip", 0, UINT32_MAX);
	field_text(&fields, "mac", info->mac, sizeof(info->mac));
	info->udp_port = field_number(&fields, "udp_port", 0, UINT16_MAX);
	info->mtu = field_number(&fields, "mtu", info->ip != 0 ? GROUP_MIN_MTU : 0, GROUP_MAX_MTU);
	info->speed_mbps = field_number(&fields, "speed_mbps", 0, INT32_MAX);
	return fields.valid ? 0 : error_set(error, -EBADMSG, "it does not speak sml's protocol");
}
