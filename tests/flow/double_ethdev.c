/* SPDX-License-Identifier: Apache-2.0 */
/* The NIC double's ethdev calls. */
#include "double.h"

#include <dlfcn.h>
#include <net/if.h>
#include <rte_interrupts.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MIN_BUFFER_BYTES 1400 /* ENA's */
#define RSS_TYPES (RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_UDP)

struct nic nic = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void
plug_in(void)
{
	const char *name = getenv("DOUBLE_MODEL");
	struct ifreq request = {.ifr_name = DOUBLE_INTERFACE};

	for (size_t i = 0; i < RTE_DIM(models) && name != NULL; i++)
		if (strcmp(models[i].name, name) == 0)
			nic.model = &models[i];
	REQUIRE(nic.model != NULL);
	nic.fault = getenv("DOUBLE_FAULT");
	wire_open();
	REQUIRE(ioctl(nic.socket, SIOCGIFHWADDR, &request) == 0);
	memcpy(&nic.mac, request.ifr_hwaddr.sa_data, sizeof(nic.mac));
	if (nic_has(RESETS_BY_WATCHDOG))
		rte_timer_subsystem_init();
}

static void
report(enum rte_eth_event_type event)
{
	if (nic.callbacks[event] != NULL)
		nic.callbacks[event](0, event, nic.callback_context, NULL);
}

static void
check_health(struct rte_timer *timer, void *unused)
{
	if (nic.is_wedged)
		report(RTE_ETH_EVENT_INTR_RESET);
}

void
nic_fail(void)
{
	nic.is_wedged = true;
	if (nic_suffers("removal")) {
		report(RTE_ETH_EVENT_INTR_RMV);
#if COMPAT_HAS_RECOVERY_EVENTS
	} else if (nic_has(RECOVERS_BY_ITSELF)) {
		report(RTE_ETH_EVENT_ERR_RECOVERING);
		rte_flow_flush(0, NULL);
		for (uint16_t i = 0; i < nic.queue_count; i++)
			rte_eth_dev_rx_intr_ctl_q(0, i, nic.queues[i].event.epfd,
						  RTE_INTR_EVENT_DEL, NULL);
		nic.is_wedged = false;
		report(RTE_ETH_EVENT_RECOVERY_SUCCESS);
#endif
	} else if (!nic_has(RESETS_BY_WATCHDOG)) {
		report(RTE_ETH_EVENT_INTR_RESET);
	}
}

int
rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *info)
{
	int (*real)(uint16_t, struct rte_eth_dev_info *) = dlsym(RTLD_NEXT, __func__);
	int result = real(port_id, info);

	if (nic.model == NULL)
		plug_in();
	info->driver_name = nic.model->driver;
	info->max_rx_queues = info->max_tx_queues = nic.model->max_queues;
	info->max_mtu = nic.model->max_mtu;
	info->max_rx_pktlen = info->max_mtu + RTE_ETHER_HDR_LEN +
			      (nic_has(COUNTS_NO_CRC) ? 0 : RTE_ETHER_CRC_LEN);
	info->if_index = nic_has(BIFURCATED) ? if_nametoindex(DOUBLE_INTERFACE) : 0;
	info->flow_type_rss_offloads = nic_has(HAS_RSS) ? RSS_TYPES : 0;
	info->rx_offload_capa = RTE_ETH_RX_OFFLOAD_VLAN_FILTER |
				(nic_has(HAS_OFFLOADS) ? RTE_ETH_RX_OFFLOAD_UDP_CKSUM : 0);
	info->tx_offload_capa = nic_has(HAS_OFFLOADS) ? RTE_ETH_TX_OFFLOAD_UDP_CKSUM : 0;
	return result;
}

int
rte_eth_dev_set_mtu(uint16_t port_id, uint16_t mtu)
{
	struct ifreq request = {.ifr_name = DOUBLE_INTERFACE, .ifr_mtu = mtu};

	REQUIRE(!nic.is_started);
	return nic_has(BIFURCATED) ? ioctl(nic.socket, SIOCSIFMTU, &request) : 0;
}

int
rte_eth_dev_configure(uint16_t port_id, uint16_t nb_rx_queue, uint16_t nb_tx_queue,
		      const struct rte_eth_conf *conf)
{
	struct rte_eth_dev_info info;

	if (nic.is_started)
		return -EBUSY;
	if (rte_eth_dev_info_get(port_id, &info) != 0 || nb_rx_queue > info.max_rx_queues ||
	    nb_tx_queue != nb_rx_queue || conf->rxmode.mtu > info.max_mtu ||
	    (conf->rxmode.offloads & ~info.rx_offload_capa) != 0 ||
	    (conf->txmode.offloads & ~info.tx_offload_capa) != 0 ||
	    (conf->rx_adv_conf.rss_conf.rss_hf & ~info.flow_type_rss_offloads) != 0 ||
	    (conf->rxmode.mq_mode == RTE_ETH_MQ_RX_RSS && !nic_has(HAS_RSS)) ||
	    (nic_has(NEEDS_POWER_OF_TWO_QUEUES) && !rte_is_power_of_2(nb_rx_queue)))
		return -EINVAL;
	nic.conf = *conf;
	nic.queue_count = nb_rx_queue;
	return rte_eth_dev_set_mtu(port_id, (uint16_t)conf->rxmode.mtu);
}

int
rte_eth_rx_queue_setup(uint16_t port_id, uint16_t rx_queue_id, uint16_t nb_rx_desc,
		       unsigned socket_id, const struct rte_eth_rxconf *conf,
		       struct rte_mempool *pool)
{
	struct queue *queue = &nic.queues[rx_queue_id];
	char name[RTE_RING_NAMESIZE];

	/* Without scatter, a buffer must hold a doubly tagged frame, counted in whole KiB. */
	if (RTE_ALIGN_FLOOR(rte_pktmbuf_data_room_size(pool) - RTE_PKTMBUF_HEADROOM, 1024) <
	    RTE_MAX((int)nic.conf.rxmode.mtu + 26, MIN_BUFFER_BYTES))
		return -ENOSPC;
	queue->pool = pool;
	if (queue->frames == NULL) {
		snprintf(name, sizeof(name), "double%u", rx_queue_id);
		queue->frames = rte_ring_create(name, nb_rx_desc, SOCKET_ID_ANY,
						RING_F_SP_ENQ | RING_F_SC_DEQ);
		queue->interrupt_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	}
	return queue->frames != NULL ? 0 : -ENOMEM;
}

int
rte_eth_tx_queue_setup(uint16_t port_id, uint16_t tx_queue_id, uint16_t nb_tx_desc,
		       unsigned socket_id, const struct rte_eth_txconf *conf)
{
	return tx_queue_id < nic.queue_count ? 0 : -EINVAL;
}

int
rte_eth_dev_start(uint16_t port_id)
{
	if (nic.conf.intr_conf.rxq && !nic_has(HAS_INTERRUPTS))
		return -ENOTSUP;
	wire_set_burst_functions(port_id);
	for (uint16_t i = 0; i < nic.queue_count; i++) {
		nic.queues[i].interrupt_enabled = false;
		nic.queues[i].holds_frames =
			nic.conf.intr_conf.rxq &&
			(nic_has(HOLDS_FRAMES_WHILE_MASKED) || nic_has(HOLDS_FRAMES_AT_FIRST));
	}
	if (nic_has(RESETS_BY_WATCHDOG))
		rte_timer_reset(&nic.watchdog, rte_get_timer_hz() / 10, PERIODICAL, rte_lcore_id(),
				check_health, NULL);
	nic.is_started = true;
	return 0;
}

int
rte_eth_dev_stop(uint16_t port_id)
{
	void *frame;

	/* The driver would try for ever. */
	REQUIRE(!nic_has(RESETS_BY_WATCHDOG) || rte_timer_stop(&nic.watchdog) == 0);
	pthread_mutex_lock(&nic.lock);
	nic.is_started = false;
	nic.rule_count = 0;
	nic.vlan_filter = 0;
	for (int i = 0; i < MAX_QUEUES && nic.queues[i].frames != NULL; i++)
		while (rte_ring_dequeue(nic.queues[i].frames, &frame) == 0)
			rte_pktmbuf_free(frame);
	pthread_mutex_unlock(&nic.lock);
	return 0;
}

int
rte_eth_dev_reset(uint16_t port_id)
{
	rte_eth_dev_stop(port_id);
	nic.queue_count = 0;
	nic.is_isolated = false;
	if (nic_has(RESET_CHANGES_MAC))
		nic.mac.addr_bytes[1]++;
	nic.is_wedged = false;
	return 0;
}

int
rte_eth_dev_close(uint16_t port_id)
{
	REQUIRE(!nic.is_started && !nic.is_isolated);
	if (!nic.closing)
		wire_close();
	return 0;
}

int
rte_eth_dev_callback_register(uint16_t port_id, enum rte_eth_event_type event,
			      rte_eth_dev_cb_fn cb_fn, void *cb_arg)
{
	nic.callback_context = cb_arg;
	nic.callbacks[event] = cb_fn;
	return 0;
}

int
rte_eth_dev_vlan_filter(uint16_t port_id, uint16_t vlan, int on)
{
	nic.vlan_filter = on ? vlan : 0;
	return 0;
}

int
rte_eth_dev_fw_version_get(uint16_t port_id, char *fw_version, size_t fw_size)
{
	snprintf(fw_version, fw_size, "double 1.0");
	return 0;
}

/* As for a virtual function that is not trusted. */
int
rte_eth_promiscuous_enable(uint16_t port_id)
{
	return -ENOTSUP;
}

int
rte_eth_dev_default_mac_addr_set(uint16_t port_id, struct rte_ether_addr *mac)
{
	return -EPERM;
}

int
rte_eth_macaddr_get(uint16_t port_id, struct rte_ether_addr *mac)
{
	*mac = nic.mac;
	return 0;
}

int
rte_eth_link_get_nowait(uint16_t port_id, struct rte_eth_link *link)
{
	struct ifreq request = {.ifr_name = DOUBLE_INTERFACE};

	REQUIRE(ioctl(nic.socket, SIOCGIFFLAGS, &request) == 0);
	*link = (struct rte_eth_link){.link_speed = RTE_ETH_SPEED_NUM_25G,
				      .link_status = (request.ifr_flags & IFF_RUNNING) != 0};
	return 0;
}

struct queue *
nic_interrupt_of(uint16_t queue_id)
{
	return &nic.queues[nic_has(SHARES_INTERRUPT) ? 0 : queue_id];
}

int
rte_eth_dev_rx_intr_ctl_q_get_fd(uint16_t port_id, uint16_t queue_id)
{
	return nic.conf.intr_conf.rxq ? nic_interrupt_of(queue_id)->interrupt_fd : -1;
}

static void
acknowledge_interrupt(int fd, void *unused)
{
	eventfd_t count;

	eventfd_read(fd, &count);
}

int
rte_eth_dev_rx_intr_ctl_q(uint16_t port_id, uint16_t queue_id, int epfd, int operation, void *data)
{
	struct queue *queue = nic_interrupt_of(queue_id);
	bool is_added = queue->event.status != RTE_EPOLL_INVALID;

	if (operation == RTE_INTR_EVENT_DEL)
		return is_added ? rte_epoll_ctl(epfd, EPOLL_CTL_DEL, queue->interrupt_fd,
						&queue->event)
				: -EPERM;
	if (is_added)
		return 0; /* ethdev hides EEXIST */
	queue->event.epdata = (struct rte_epoll_data){.event = EPOLLIN | EPOLLET,
						      .cb_fun = acknowledge_interrupt};
	return rte_epoll_ctl(epfd, EPOLL_CTL_ADD, queue->interrupt_fd, &queue->event);
}

static int
switch_interrupt(uint16_t queue_id, bool on)
{
	REQUIRE(nic.is_started && nic.conf.intr_conf.rxq && queue_id < nic.queue_count);
	nic_interrupt_of(queue_id)->interrupt_enabled = on;
	nic.queues[queue_id].holds_frames = !on && nic_has(HOLDS_FRAMES_WHILE_MASKED);
	return 0;
}

int
rte_eth_dev_rx_intr_enable(uint16_t port_id, uint16_t queue_id)
{
	return switch_interrupt(queue_id, true);
}

int
rte_eth_dev_rx_intr_disable(uint16_t port_id, uint16_t queue_id)
{
	return switch_interrupt(queue_id, false);
}
