/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/status.h"

#include "control/admin/history.h"
#include "control/admin/report.h"
#include "ipc/network.h"
#include "util/text.h"
#include "util/util.h"

#include <sml.h>
#include <unistd.h>

/* What each rail's transport says. Without one, the first is all zeros. */
struct rails_now {
	uint32_t count;
	struct transport_info info[SETTINGS_MAX_PORTS];
	struct transport_stats stats[SETTINGS_MAX_PORTS];
};

static json_t *
describe_port(const struct admin *admin, const struct transport_info *info,
	      const struct transport_stats *stats)
{
	char address[ENDPOINT_TEXT_BYTES], notes[sizeof(info->steering_notes)],
		device[sizeof(info->device)], firmware[sizeof(info->firmware)], mac[MAC_TEXT_BYTES];
	json_t *port;

	if (admin->self->transport == NULL) {
		return json_pack("{sn ss}", "device", "steering", "none");
	}
	endpoint_address(&info->endpoint, address);
	if (!endpoint_is_set(&info->endpoint)) {
		host_port_split(admin->self->info.address, address, sizeof(address),
				&(uint16_t){0});
	}
	text_escape(device, sizeof(device), info->device);
	text_escape(notes, sizeof(notes), info->steering_notes);
	port = json_pack("{ss ss ss ss ss ss sb sb sb}", "device", device, "driver", info->driver,
			 "steering", info->steering, "steering_notes", notes, "address", address,
			 "mac", text_of_mac(info->mac, mac), "link_up", info->link_up,
			 "sleeps_on_interrupts", info->sleeps_on_interrupts, "address_conflict",
			 info->address_conflict);
	text_escape(firmware, sizeof(firmware), info->firmware);
	json_object_set_new(port, "firmware", json_string(firmware));
	ADD_MEMBER(port, &info->endpoint, udp_port);
	ADD_MEMBER(port, info, mtu);
	ADD_MEMBER(port, info, speed_mbps);
	ADD_MEMBER(port, info, queues);
	ADD_MEMBER(port, stats, link_changes);
	ADD_MEMBER(port, stats, resets);
	return port;
}

static json_t *
describe_rails(const struct admin *admin, const struct rails_now *now)
{
	json_t *rails = json_array();

	for (uint32_t i = 0; i < now->count; i++) {
		json_t *rail = describe_port(admin, &now->info[i], &now->stats[i]);
		struct lcore_range lcores = admin->self->lcores->rails[i].lcores;

		add_count(rail, "index", i);
		add_count(rail, "first_lcore", lcores.first);
		add_count(rail, "lcores", lcores.count);
		ADD_MEMBER(rail, &now->stats[i].total, tx_bytes);
		ADD_MEMBER(rail, &now->stats[i].total, rx_bytes);
		json_array_append_new(rails, rail);
	}
	return rails;
}

static void
add_port_counters(json_t *counters, const struct transport_stats *port)
{
	ADD_MEMBER(counters, &port->total, tx_packets);
	ADD_MEMBER(counters, &port->total, tx_bytes);
	ADD_MEMBER(counters, &port->total, rx_packets);
	ADD_MEMBER(counters, &port->total, rx_bytes);
	ADD_MEMBER(counters, &port->total, rx_handed_over);
	ADD_MEMBER(counters, &port->total, rx_foreign);
	ADD_MEMBER(counters, &port->total, rx_malformed);
	ADD_MEMBER(counters, &port->total, rx_dropped);
	ADD_MEMBER(counters, &port->total, rx_test_dropped);
	ADD_MEMBER(counters, &port->total, tx_dropped);
	ADD_MEMBER(counters, port, nic_missed);
	ADD_MEMBER(counters, port, nic_no_buffer);
	ADD_MEMBER(counters, port, nic_rx_errors);
	ADD_MEMBER(counters, port, nic_tx_errors);
}

static json_t *
describe_counters(const struct admin *admin, const struct rails_now *now)
{
	const struct control_counters *own = &admin->self->counters;
	const struct lcores *lcores = admin->self->lcores;
	json_t *counters = json_object();
	const struct group *group;

	for (uint32_t i = 0; i < MAX(now->count, 1); i++) {
		add_port_counters(counters, &now->stats[i]);
	}
	for (uint32_t i = 0; i < lcores->count; i++) {
		ADD_MEMBER(counters, &lcores->lcore[i].stats, rx_invalid);
		ADD_MEMBER(counters, &lcores->lcore[i].stats, rx_stale);
		ADD_MEMBER(counters, &lcores->lcore[i].stats, rx_forged);
		ADD_MEMBER(counters, &lcores->lcore[i].stats, rx_replayed);
	}
	json_object_update(counters, admin->past_counters);
	LIST_FOREACH (group, &admin->groups->all, entry) {
		report_add_counters(counters, group);
	}
	ADD_MEMBER(counters, own, groups_started);
	ADD_MEMBER(counters, own, groups_failed);
	ADD_MEMBER(counters, own, joins_refused);
	ADD_MEMBER(counters, own, clients_accepted);
	ADD_MEMBER(counters, own, clients_refused);
	ADD_MEMBER(counters, own, clients_dropped);
	ADD_MEMBER(counters, own, peers_rejected);
	return counters;
}

static json_t *
describe_pools(const struct admin *admin, const struct rails_now *now)
{
	json_t *pools = json_array();

	for (uint32_t i = 0; i < now->count; i++) {
		const struct transport_info *info = &now->info[i];
		json_t *pool = json_pack("{so}", "name", json_sprintf("packets%.0u", i));

		ADD_MEMBER(pool, info, buffer_bytes);
		ADD_MEMBER(pool, info, buffers);
		add_count(pool, "free", info->buffers_free);
		add_count(pool, "lent", budget_lent(&admin->groups->services.budget, i));
		add_count(pool, "lendable", info->buffers_reservable / 2);
		json_array_append_new(pools, pool);
	}
	return pools;
}

static void
add_queues(json_t *lcore, uint32_t index, const struct lcores *lcores, const struct rails_now *now)
{
	static const struct queue_stats none;

	for (uint32_t rail = 0; rail < MAX(now->count, 1); rail++) {
		struct lcore_range range = lcores->rails[rail].lcores;
		const struct queue_stats *queue =
			index - range.first < range.count
				? &now->stats[rail].queue[index - range.first]
				: &none;

		ADD_MEMBER(lcore, queue, tx_packets);
		ADD_MEMBER(lcore, queue, rx_packets);
		ADD_MEMBER(lcore, queue, rx_handed_over);
	}
}

static json_t *
describe_lcores(const struct admin *admin, const struct rails_now *now)
{
	double cycles_per_ns = (double)admin->self->lcores->tsc_hz / NS_PER_S;
	json_t *lcores = json_array();

	for (uint32_t i = 0; i < admin->self->lcores->count; i++) {
		const struct lcore_stats *stats = &admin->self->lcores->lcore[i].stats;
		json_t *lcore = json_pack("{si}", "index", (int)i);

		ADD_MEMBER(lcore, stats, busy_ns);
		add_count(lcore, "busy_cycles", (uint64_t)((double)stats->busy_ns * cycles_per_ns));
		ADD_MEMBER(lcore, stats, sleeps);
		add_queues(lcore, i, admin->self->lcores, now);
		json_array_append_new(lcores, lcore);
	}
	return lcores;
}

static json_t *
describe_joins(const struct admin *admin, const struct client *client)
{
	json_t *joins = json_array();
	const struct member *member;

	LIST_FOREACH (member, &admin->groups->members, entry) {
		if (member->client == client && member_is_joining(member)) {
			json_array_append_new(joins,
					      json_pack("{ss si si ss}", "name", member->join.name,
							"rank", (int)member->join.rank, "size",
							(int)member->join.size, "rendezvous",
							member_rendezvous_address(member)));
		}
	}
	return joins;
}

static json_t *
describe_clients(const struct admin *admin, const struct viewer *viewer)
{
	json_t *clients = json_array();
	const struct client *client;

	LIST_FOREACH (client, &admin->clients->all, entry) {
		if (viewer->privileged || viewer->user == client->uid) {
			json_t *joins = describe_joins(admin, client);
			json_t *object = json_pack("{si so}", "pid", client->pid, "joins", joins);

			ADD_MEMBER(object, client, uid);
			add_count(object, "heap_bytes", client->heap.charged_bytes);
			add_count(object, "groups", client->member_count - json_array_size(joins));
			json_array_insert_new(clients, 0, object);
		}
	}
	return clients;
}

static void
put_groups_and_peers(json_t *status, const struct admin *admin, const struct viewer *viewer)
{
	json_t *by_address = viewer->privileged ? json_copy(admin->past_peers) : json_object();
	json_t *groups = json_array(), *peers = json_array(), *peer;
	const struct group *group;
	const char *address;

	LIST_FOREACH (group, &admin->groups->all, entry) {
		if (report_may_see(viewer, group)) {
			json_array_insert_new(groups, 0, report_group(group));
			report_add_peers(by_address, group, true);
		}
	}
	json_object_foreach (by_address, address, peer) {
		json_array_append(peers, peer);
	}
	json_decref(by_address);
	json_object_set_new(status, "groups", groups);
	json_object_set_new(status, "peers", peers);
}

uint32_t
status_put_work(json_t *object, const struct admin *admin)
{
	uint32_t groups = 0, joins = 0, rendezvous = rendezvous_count_forming(admin->rendezvous);
	const struct member *member;
	const struct group *group;

	LIST_FOREACH (group, &admin->groups->all, entry) {
		groups++;
	}
	LIST_FOREACH (member, &admin->groups->members, entry) {
		joins += member_is_joining(member);
	}
	json_object_set_new(object, "work",
			    json_pack("{si si si}", "groups", (int)groups, "joins", (int)joins,
				      "rendezvous", (int)rendezvous));
	return groups + joins + rendezvous;
}

json_t *
status_describe(const struct admin *admin, const struct viewer *viewer)
{
	const struct self *self = admin->self;
	struct rails_now now = {.count = self->lcores->rail_count};
	json_t *status;

	for (uint32_t i = 0; i < now.count; i++) {
		struct transport *transport = self->lcores->rails[i].transport;

		transport->ops->get_info(transport, &now.info[i]);
		transport->ops->get_stats(transport, &now.stats[i]);
	}
	status = json_pack(
		"{ss si ss ss ss ss sb sb so so so so so so}", "version", SML_VERSION, "pid",
		(int)getpid(), "host", self->info.name, "control_address", self->info.address,
		"kernels", self->lcores->kernels, "log_level", log_level_names[log_get_level()],
		"aggregator", self->info.aggregates, "draining", self->draining, "port",
		describe_port(admin, now.info, now.stats), "counters",
		describe_counters(admin, &now), "pools", describe_pools(admin, &now), "lcores",
		describe_lcores(admin, &now), "clients", describe_clients(admin, viewer),
		"ended_groups", history_describe(admin, viewer));
	json_object_set_new(status, "dpdk", json_string(now.info[0].dpdk));
	json_object_set_new(status, "rails", describe_rails(admin, &now));
	add_count(status, "uptime_ns", self->now_ns - self->started_ns);
	status_put_work(status, admin);
	put_groups_and_peers(status, admin, viewer);
	return status;
}
