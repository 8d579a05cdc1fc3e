/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/ethdev/device.h"

#include "flow/dpdk_log.h"
#include "flow/sysfs.h"
#include "util/util.h"

#include <rte_bus_vdev.h>
#include <rte_dev.h>

#define SMALL_BUFFER_MTU 2000

static const struct {
	const char *driver;
	unsigned quirks;
} known_drivers[] = {
	{"mlx5_auxiliary", QUIRK_BIFURCATED},
	{"mlx5_pci", QUIRK_BIFURCATED},
	{"net_af_xdp", QUIRK_SPREADS_WITHOUT_RSS},
	/* From BCM57500 on, its interrupt calls write to the doorbell in an older chip's format. */
	{"net_bnxt", QUIRK_NO_RULE_TO_QUEUE_0 | QUIRK_BAD_INTERRUPTS},
	{"net_gve", QUIRK_SPREADS_WITHOUT_RSS | QUIRK_NEEDS_PSEUDO_SUM |
			    (COMPAT_GVE_JOINS_BUFFERS ? 0 : QUIRK_SMALL_BUFFERS)},
	/* While the interrupt is masked it holds up to three frames back. */
	{"net_i40e", QUIRK_BAD_INTERRUPTS},
	{"net_ixgbe_vf", QUIRK_POWER_OF_TWO_QUEUES},
	{"net_mana", QUIRK_BIFURCATED},
	{"net_memif", QUIRK_SPREADS_WITHOUT_RSS | QUIRK_IGNORES_MTU | QUIRK_INCORRUPTIBLE},
	{"net_mlx4", QUIRK_BIFURCATED},
	{"net_tap", QUIRK_ISOLATES_ONCE_STARTED | QUIRK_SPREADS_WITHOUT_RSS | QUIRK_SLOW_OFFLOADS |
			    QUIRK_FED_BY_KERNEL},
	{"net_virtio", QUIRK_SPREADS_WITHOUT_RSS},
};

static const char *const advice[] = {
	[DEVICE_OTHER] = "check port.device, and that DPDK's driver for it is installed",
	[DEVICE_PCI] = "check that DPDK's driver for it is installed, and run `smlctl doctor`",
	[DEVICE_MEMIF] = "the socket's folder must exist and be writable",
	[DEVICE_TAP] = "it needs CAP_NET_ADMIN and /dev/net/tun",
};

/* By the device's name, which port.device may prefix with its bus. Drivers name ports freely. */
static bool
find_port(struct device *device)
{
	const char *wanted = device->args.name;

	for (device->id = rte_eth_find_next(0); device->id < RTE_MAX_ETHPORTS;
	     device->id = rte_eth_find_next(device->id + 1)) {
		const char *name;

		if (rte_eth_dev_info_get(device->id, &device->info) != 0)
			continue;
		name = compat_device_name(device->info.device);
		if (strlen(name) <= strlen(wanted) &&
		    strcmp(wanted + strlen(wanted) - strlen(name), name) == 0)
			return true;
	}
	return false;
}

static unsigned
find_quirks(const struct device *device)
{
	char folder[sizeof(PCI_FOLDER) + NIC_NAME_BYTES];

	/* iavf serves several cards, of which only this one holds frames back as i40e does. */
	snprintf(folder, sizeof(folder), PCI_FOLDER "%s", device->args.name);
	if (sysfs_card(folder) == CARD_X710_VF)
		return QUIRK_BAD_INTERRUPTS;
	for (size_t i = 0; i < ARRAY_SIZE(known_drivers); i++)
		if (strcmp(device->info.driver_name, known_drivers[i].driver) == 0)
			return known_drivers[i].quirks;
	return 0;
}

int
device_find(struct device *device, struct error *error)
{
	const struct devargs *devargs = &device->args;
	struct rte_eth_dev_owner owner = {.name = "smld"};

	if (devargs->is_virtual) {
		const char *arguments = strchrnul(devargs->text, ',');

		dpdk_log_forget();
		/* The latest releases of rte_dev_probe() refuse more than 127 bytes. */
		rte_vdev_init(devargs->name, arguments + (arguments[0] == ','));
	}
	if (!find_port(device))
		return error_set(error, -ENODEV, "DPDK cannot open %s (%s); %s", devargs->name,
				 dpdk_log_reason(ENODEV), advice[devargs->kind]);
	if (rte_eth_dev_owner_new(&owner.id) != 0 || rte_eth_dev_owner_set(device->id, &owner) != 0)
		return error_set(error, -EBUSY,
				 "%s is already in use in this daemon; give each port a device "
				 "name of its own",
				 devargs->name);
	device->quirks = find_quirks(device);
	if (device->quirks & QUIRK_BIFURCATED)
		if_indextoname(device->info.if_index, device->interface);
	return 0;
}

/* A smaller one would cut the kernel's own traffic short. */
uint32_t
device_mtu(const struct device *device)
{
	return MAX(device->port->info.mtu, device->interface_mtu);
}

void
device_close(struct device *device)
{
	if (device->interface_mtu != 0 && device->interface_mtu != device_mtu(device))
		rte_eth_dev_set_mtu(device->id, (uint16_t)device->interface_mtu);
	rte_eth_dev_close(device->id);
}

uint16_t
device_fit_queues(const struct device *device, uint32_t wanted)
{
	uint32_t most = MIN(device->info.max_rx_queues, device->info.max_tx_queues);

	if (device->args.kind == DEVICE_MEMIF)
		return MEMIF_QUEUES;
	most = MIN(most, DEVICE_MAX_QUEUES);
	/* The kernel deals frames to every queue that this device was made with. */
	if (strcmp(device->info.driver_name, "net_af_xdp") == 0)
		return (uint16_t)most;
	if (device->quirks & QUIRK_POWER_OF_TWO_QUEUES)
		return (uint16_t)MIN(rte_align32pow2(wanted), rte_align32prevpow2(most));
	return (uint16_t)MIN(wanted, most);
}

uint64_t
device_rss_types(const struct device *device)
{
	/* tap claims them, but has RSS only as a flow action. */
	if (device->quirks & QUIRK_FED_BY_KERNEL)
		return 0;
	return device->info.flow_type_rss_offloads &
	       (RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_UDP);
}

static struct rte_eth_conf
make_conf(const struct device *device)
{
	const struct nic_config *config = &device->port->config;
	struct rte_eth_conf conf = {.rxmode.mtu = device_mtu(device),
				    .intr_conf.rxq = device->has_interrupts,
				    .intr_conf.rmv =
					    (*device->info.dev_flags & RTE_ETH_DEV_INTR_RMV) != 0};

	if (device->quirks & QUIRK_IGNORES_MTU)
		conf.rxmode.mtu = RTE_ETHER_MTU;
	if (device->plan.rss) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_hf = device_rss_types(device);
	}
	if (!(device->quirks & QUIRK_SLOW_OFFLOADS)) {
		conf.rxmode.offloads = RTE_ETH_RX_OFFLOAD_UDP_CKSUM;
		conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	}
	/* A virtual function gets only the VLANs that it asks for. */
	if (config->port.vlan != 0)
		conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
	conf.rxmode.offloads &= device->info.rx_offload_capa;
	conf.txmode.offloads &= device->info.tx_offload_capa;
	return conf;
}

static int
set_up_queues(const struct device *device)
{
	const struct pool_budget *budget = &device->port->pool.budget;
	uint16_t rx_descriptors = (uint16_t)budget->rx_descriptors;
	uint16_t tx_descriptors = (uint16_t)budget->tx_descriptors;
	unsigned node = (unsigned)device->port->pool.mempool->socket_id;
	int result = rte_eth_dev_adjust_nb_rx_tx_desc(device->id, &rx_descriptors, &tx_descriptors);

	for (uint16_t queue = 0; queue < device->plan.queues && result == 0; queue++) {
		result = rte_eth_rx_queue_setup(device->id, queue, rx_descriptors, node, NULL,
						device->port->pool.mempool);
		if (result == 0)
			result = rte_eth_tx_queue_setup(device->id, queue, tx_descriptors, node,
							NULL);
	}
	return result;
}

/* Sets neither a MAC nor promiscuous mode, because a virtual function may refuse both. */
static int
configure_and_start(struct device *device)
{
	struct rte_eth_conf conf = make_conf(device);
	uint16_t queues = device->plan.queues;
	int result = rte_eth_dev_configure(device->id, queues, queues, &conf);

	if (result == 0)
		result = set_up_queues(device);
	if (result != 0 || device->args.kind == DEVICE_MEMIF)
		return result;
	/* Some drivers tell the hardware only here; the others have taken it from conf. */
	if (conf.rxmode.mtu != RTE_ETHER_MTU && !device->args.is_virtual)
		rte_eth_dev_set_mtu(device->id, (uint16_t)conf.rxmode.mtu);
	result = rte_eth_dev_start(device->id);
	if (result == 0 && (conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER))
		result = rte_eth_dev_vlan_filter(device->id,
						 (uint16_t)device->port->config.port.vlan, 1);
	device->offloads_checksum = conf.txmode.offloads != 0;
	return result;
}

/* As ethdev reckons it. A driver that states both limits has allowed for its own headers. */
static uint32_t
largest_mtu(const struct rte_eth_dev_info *info)
{
	if (info->max_mtu != UINT16_MAX && info->max_rx_pktlen > info->max_mtu)
		return info->max_mtu;
	return MIN(info->max_mtu, info->max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
}

/* A shared interrupt wakes only the lcore that asked for it first, and ethdev does not say so. */
static bool
has_interrupt_for_each_queue(const struct device *device)
{
	int fds[DEVICE_MAX_QUEUES];

	for (uint16_t queue = 0; queue < device->plan.queues; queue++) {
		fds[queue] = rte_eth_dev_rx_intr_ctl_q_get_fd(device->id, queue);
		if (fds[queue] <= 0)
			return false;
		for (uint16_t other = 0; other < queue; other++)
			if (fds[other] == fds[queue])
				return false;
	}
	return true;
}

int
device_start(struct device *device, struct queue_plan plan, struct error *error)
{
	uint32_t mtu = device->port->info.mtu;
	uint32_t most = largest_mtu(&device->info);
	int result;

	if (mtu > most && !(device->quirks & QUIRK_IGNORES_MTU))
		return error_set(error, -EINVAL,
				 "%s takes an MTU of at most %u; lower port.mtu from %u",
				 device->args.name, most, mtu);
	if (device->is_started)
		rte_eth_dev_stop(device->id);
	else if ((device->quirks & QUIRK_SMALL_BUFFERS) && mtu > SMALL_BUFFER_MTU)
		log_warning("port %s: this DPDK's driver drops large frames; use DPDK 23.11 or "
			    "later, or lower port.mtu to %u",
			    device->args.name, SMALL_BUFFER_MTU);
	device->plan = plan;
	device->is_started = true;
	/* No capability tells whether receive interrupts work, so they are tried. */
	if (plan.queues != device->queues_without_interrupts && device->args.kind != DEVICE_MEMIF &&
	    !(device->quirks & QUIRK_BAD_INTERRUPTS)) {
		device->has_interrupts = true;
		if (configure_and_start(device) == 0 && has_interrupt_for_each_queue(device))
			return 0;
		rte_eth_dev_stop(device->id);
	}
	device->has_interrupts = false;
	dpdk_log_forget();
	result = configure_and_start(device);
	if (result != 0) {
		error_set(error, result, "%s did not start with %u queues (%s); %s",
			  device->args.name, plan.queues, dpdk_log_reason(result),
			  advice[device->args.kind]);
		rte_eth_dev_stop(device->id);
		device->is_started = false;
		return result;
	}
	device->queues_without_interrupts = plan.queues;
	return 0;
}
