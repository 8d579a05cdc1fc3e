/* SPDX-License-Identifier: Apache-2.0 */
/* What the control thread can see of the port: its state, its counters and its frames. */
#include "core/util.h"
#include "flow/port_state.h"
#include "ipc/clock.h"

#define CAPTURE_BYTES (16 * MIB)

struct port_worker *
port_get_worker(struct port *port, uint32_t worker)
{
	return &port->workers[worker];
}

void
port_get_info(struct port *port, struct port_info *info)
{
	const struct settings *settings = port->settings;
	uint64_t rival = rival_mac(&port->neighbours.rival, clock_now_ns());

	*info = (struct port_info){
		.steering = steering_names[port->steering.rung],
		.queues = port->device.plan.queues,
		.ip = port->station.ip,
		.mtu = settings->port.mtu,
		.speed_mbps = settings->port.speed_mbps != 0 ? settings->port.speed_mbps
							     : port->speed_mbps,
		.link_up = port->reported_link_up,
		.sends_borrowed = port->devargs.memif.copies || port->gso != NULL,
		.single_frames = devargs_is_virtual(&port->devargs) && port->gso == NULL,
		.sleeps_on_interrupts = port->wakes_on_arrival,
		.address_conflict = rival != 0,
		.buffer_bytes = port->pool.buffer_bytes,
		.buffers = port->pool.mempool->size,
		.buffers_free = rte_mempool_avail_count(port->pool.mempool),
		.buffers_to_lend = port->pool.budget.to_lend,
	};
	snprintf(info->device, sizeof(info->device), "%s", port->devargs.name);
	snprintf(info->driver, sizeof(info->driver), "%s", port->device.info.driver_name);
	snprintf(info->steering_notes, sizeof(info->steering_notes), "%s", port->steering.notes);
	mac_store(info->mac, port->station.mac);
	mac_store(info->conflict_mac, rival);
}

static void
add_worker_stats(const struct worker_counters *counters, struct port_stats *stats)
{
	stats->rx_packets += counter_get(&counters->rx_packets);
	stats->rx_bytes += counter_get(&counters->rx_bytes);
	stats->tx_packets += counter_get(&counters->tx_packets);
	stats->tx_bytes += counter_get(&counters->tx_bytes);
	stats->rx_handed_over += counter_get(&counters->rx_handed_over);
	stats->rx_foreign += counter_get(&counters->rx_foreign);
	stats->rx_malformed += counter_get(&counters->rx_malformed);
	stats->rx_dropped += counter_get(&counters->rx_dropped);
	stats->rx_test_dropped += counter_get(&counters->rx_test_dropped);
	stats->tx_dropped += counter_get(&counters->tx_dropped);
}

void
port_get_worker_stats(struct port *port, uint32_t worker, struct port_stats *stats)
{
	*stats = (struct port_stats){0};
	add_worker_stats(&port->workers[worker].counters, stats);
}

void
port_get_stats(struct port *port, struct port_stats *stats)
{
	struct rte_eth_stats nic = {0};

	/* memif counts no losses, and its state belongs to another thread. */
	if (port->is_started && port->memif == NULL)
		rte_eth_stats_get(port->device.id, &nic);
	*stats = (struct port_stats){
		.nic_missed = nic.imissed + port->kernel_missed,
		.nic_no_buffer = nic.rx_nombuf,
		.nic_rx_errors = nic.ierrors,
		.nic_tx_errors = nic.oerrors,
		.link_changes = port->link_changes,
		.resets = port->resets,
	};
	for (uint32_t worker = 0; worker < port->worker_count; worker++)
		add_worker_stats(&port->workers[worker].counters, stats);
	for (uint32_t queue = 0; port->gso != NULL && queue < port->device.plan.queues; queue++)
		stats->nic_tx_errors += counter_get(&port->gso[queue].tx_errors);
}

int
port_capture_start(struct port *port, uint32_t snap_bytes, struct error *error)
{
	uint32_t whole = port->settings->port.mtu + FRAME_MAX_LINK_BYTES;
	struct capture *capture;

	if (atomic_load(&port->capture) != NULL)
		return error_set(error, -EBUSY, "another capture is running; wait for it to end");
	capture = capture_create(port->worker_count,
				 snap_bytes != 0 ? MIN(snap_bytes, whole) : whole, CAPTURE_BYTES);
	if (capture == NULL)
		return error_set(error, -ENOMEM, "out of memory for a capture");
	atomic_store(&port->capture, capture);
	return 0;
}

uint32_t
port_capture_drain(struct port *port, uint32_t max_frames, port_frame_fn *take, void *context)
{
	return capture_drain(atomic_load(&port->capture), max_frames, take, context);
}

uint64_t
port_capture_dropped(struct port *port)
{
	return capture_dropped(atomic_load(&port->capture));
}

void
port_capture_stop(struct port *port)
{
	struct capture *capture = atomic_exchange(&port->capture, NULL);

	if (capture == NULL)
		return;
	gate_wait_for_workers(&port->gate);
	capture_free(capture);
}
