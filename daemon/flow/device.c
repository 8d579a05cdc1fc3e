/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/device.h"

#include "core/util.h"
#include "flow/dpdk_log.h"

#include <rte_dev.h>

static const struct {
	const char *driver;
	unsigned quirks;
} known_drivers[] = {
	{"net_af_packet", QUIRK_SPREADS_WITHOUT_RSS | QUIRK_IGNORES_MTU | QUIRK_FED_BY_KERNEL |
				  QUIRK_LEAVES_KERNEL_A_COPY},
	{"net_af_xdp", QUIRK_SPREADS_WITHOUT_RSS},
	{"net_bnxt", QUIRK_NO_RULE_TO_QUEUE_0},
	{"net_gve", QUIRK_SPREADS_WITHOUT_RSS},
	{"net_ixgbe_vf", QUIRK_POWER_OF_TWO_QUEUES},
	{"net_memif", QUIRK_SPREADS_WITHOUT_RSS | QUIRK_IGNORES_MTU | QUIRK_INCORRUPTIBLE},
	{"net_tap", QUIRK_ISOLATES_ONCE_STARTED | QUIRK_SPREADS_WITHOUT_RSS | QUIRK_SLOW_OFFLOADS |
			    QUIRK_FED_BY_KERNEL},
	{"net_virtio", QUIRK_SPREADS_WITHOUT_RSS},
};

static const char *
advice(const struct devargs *devargs)
{
	switch (devargs->kind) {
	case DEVICE_AF_PACKET:
		return "it needs CAP_NET_RAW, CAP_NET_ADMIN, and 8 MiB of locked memory an lcore";
	case DEVICE_TAP:
		return "it needs CAP_NET_ADMIN and /dev/net/tun";
	case DEVICE_MEMIF:
		return "the socket's folder must exist and be writable";
	case DEVICE_PCI:
		return "check that DPDK's driver for it is installed, and run `smlctl doctor`";
	default:
		return "check port.device, and that DPDK's driver for it is installed";
	}
}

/* Not by the port's name: a device with several ports, or on another bus, names them as it likes.
 */
static bool
find_port(struct device *device)
{
	uint16_t id;

	RTE_ETH_FOREACH_DEV (id) {
		if (rte_eth_dev_info_get(id, &device->info) == 0 &&
		    strstr(device->devargs->name, compat_device_name(device->info.device)) !=
			    NULL) {
			device->id = id;
			return true;
		}
	}
	return false;
}

int
device_find(struct device *device, struct error *error)
{
	const struct devargs *devargs = device->devargs;

	if (devargs_is_virtual(devargs)) {
		dpdk_log_forget();
		rte_dev_probe(devargs->text);
	}
	if (!find_port(device))
		return error_set(error, -ENODEV, "DPDK cannot open %s (%s); %s", devargs->name,
				 dpdk_log_reason(ENODEV), advice(devargs));
	for (size_t i = 0; i < ARRAY_SIZE(known_drivers); i++)
		if (strcmp(device->info.driver_name, known_drivers[i].driver) == 0)
			device->quirks = known_drivers[i].quirks;
	return 0;
}

uint16_t
device_fit_queues(const struct device *device, uint32_t wanted)
{
	uint32_t most = MIN(device->info.max_rx_queues, device->info.max_tx_queues);

	if (device->devargs->kind == DEVICE_MEMIF)
		return MEMIF_QUEUES;
	most = MIN(most, DEVICE_MAX_QUEUES);
	/* The kernel deals frames to every queue that these were made with. */
	if (strncmp(device->info.driver_name, "net_af_", strlen("net_af_")) == 0)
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
	const struct settings *settings = device->settings;
	struct rte_eth_conf conf = {.rxmode.mtu = settings->port.mtu,
				    .intr_conf.rxq = device->has_interrupts};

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
	if (settings->port.vlan != 0)
		conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
	conf.rxmode.offloads &= device->info.rx_offload_capa;
	conf.txmode.offloads &= device->info.tx_offload_capa;
	return conf;
}

static int
set_up_queues(const struct device *device)
{
	const struct pool_budget *budget = &device->pool->budget;
	uint16_t rx_descriptors = (uint16_t)budget->rx_descriptors;
	uint16_t tx_descriptors = (uint16_t)budget->tx_descriptors;
	unsigned node = (unsigned)device->pool->mempool->socket_id;
	int result = rte_eth_dev_adjust_nb_rx_tx_desc(device->id, &rx_descriptors, &tx_descriptors);

	for (uint16_t queue = 0; queue < device->plan.queues && result == 0; queue++) {
		result = rte_eth_rx_queue_setup(device->id, queue, rx_descriptors, node, NULL,
						device->pool->mempool);
		if (result == 0)
			result = rte_eth_tx_queue_setup(device->id, queue, tx_descriptors, node,
							NULL);
	}
	return result;
}

/* The device keeps its own MAC and is never made promiscuous: a virtual function may refuse both.
 */
static int
configure_and_start(struct device *device)
{
	struct rte_eth_conf conf = make_conf(device);
	uint16_t queues = device->plan.queues;
	int result = rte_eth_dev_configure(device->id, queues, queues, &conf);

	if (result == 0)
		result = set_up_queues(device);
	if (result != 0 || device->devargs->kind == DEVICE_MEMIF)
		return result;
	/* Some drivers tell the hardware only here; the others have taken it from conf. */
	if (conf.rxmode.mtu != RTE_ETHER_MTU && !devargs_is_virtual(device->devargs))
		rte_eth_dev_set_mtu(device->id, (uint16_t)conf.rxmode.mtu);
	result = rte_eth_dev_start(device->id);
	if (result == 0 && (conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER))
		result = rte_eth_dev_vlan_filter(device->id, (uint16_t)device->settings->port.vlan,
						 1);
	device->offloads_checksum = conf.txmode.offloads != 0;
	return result;
}

static bool
interrupts_work(const struct device *device)
{
	for (uint16_t queue = 0; queue < device->plan.queues; queue++)
		if (rte_eth_dev_rx_intr_ctl_q_get_fd(device->id, queue) <= 0)
			return false;
	return true;
}

static int
check_mtu(const struct device *device, struct error *error)
{
	uint32_t most =
		MIN(device->info.max_mtu, device->info.max_rx_pktlen - FRAME_MAX_LINK_BYTES);

	if ((device->quirks & QUIRK_IGNORES_MTU) || device->settings->port.mtu <= most)
		return 0;
	return error_set(error, -EINVAL, "%s takes an MTU of at most %u; lower port.mtu from %u",
			 device->devargs->name, most, device->settings->port.mtu);
}

int
device_start(struct device *device, struct queue_plan plan, struct error *error)
{
	enum device_kind kind = device->devargs->kind;
	int result;

	if (check_mtu(device, error) != 0)
		return error->code;
	device->plan = plan;
	/* No capability tells whether receive interrupts work, so they are tried. */
	if (!device->refused_interrupts && kind != DEVICE_MEMIF) {
		device->has_interrupts = true;
		if (configure_and_start(device) == 0 && interrupts_work(device))
			return 0;
		device_stop(device);
	}
	device->has_interrupts = false;
	dpdk_log_forget();
	result = configure_and_start(device);
	if (result != 0) {
		error_set(error, result, "%s did not start with %u queues (%s); %s",
			  device->devargs->name, plan.queues, dpdk_log_reason(result),
			  advice(device->devargs));
		device_stop(device);
		return result;
	}
	device->refused_interrupts = true;
	return 0;
}

void
device_stop(struct device *device)
{
	rte_eth_dev_stop(device->id);
}
