/* SPDX-License-Identifier: Apache-2.0 */
#include "control/client/links.h"

#include <stdlib.h>

_Static_assert(IPC_MAX_LINKS == SETTINGS_MAX_PORTS, "every port is a link");

/* A PCI device is named by its address, such as "0000:3b:00.0". */
static void
read_pci_address(const char *device, struct ipc_link *link)
{
	static const char ends[] = "::.";
	unsigned long parts[sizeof(ends)];

	for (size_t i = 0; i < sizeof(ends); i++) {
		char *end;

		parts[i] = strtoul(device, &end, 16);
		if (end == device || *end != ends[i]) {
			return;
		}
		device = end + 1;
	}
	link->is_pci = true;
	link->domain = (uint32_t)parts[0];
	link->bus = (uint8_t)parts[1];
	link->slot = (uint8_t)parts[2];
	link->function = (uint8_t)parts[3];
}

/* Beside RDMA ports, the others are only a fallback. */
void
links_describe(const struct self *self, struct ipc_links *links)
{
	const struct rail_list *rails = &self->info.rails;
	bool has_rdma = false;

	for (uint32_t rail = 0; rail < rails->count; rail++) {
		has_rdma |= endpoint_is_rdma(&rails->all[rail].endpoint);
	}
	for (uint32_t rail = 0; rail < rails->count; rail++) {
		struct transport_info port = self_rail_info(self, rail);

		if (endpoint_is_rdma(&port.endpoint) == has_rdma) {
			links->all[links->count].speed_mbps = port.speed_mbps;
			read_pci_address(port.device, &links->all[links->count++]);
		}
	}
}
