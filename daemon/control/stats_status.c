/* SPDX-License-Identifier: Apache-2.0 */
/* The reply to "status". It only reads counters, so no lcore ever waits for it. */
#include "control/stats.h"

#include "control/formation.h"
#include "core/text.h"

#include <sml.h>
#include <unistd.h>

static json_t *
describe_port(const struct control *control, const struct port_info *info,
	      const struct port_stats *stats)
{
	char ip[IP_TEXT_BYTES], notes[sizeof(info->steering_notes)], device[sizeof(info->device)];
	json_t *port;

	if (control->port == NULL) {
		return json_pack("{sn ss}", "device", "steering", "none");
	}
	text_escape(device, sizeof(device), info->device);
	text_escape(notes, sizeof(notes), info->steering_notes);
	port = json_pack("{ss ss ss ss ss ss sb sb sb}", "device", device, "driver", info->driver,
			 "steering", info->steering, "steering_notes", notes, "address",
			 text_of_ip(info->ip, ip), "mac", control->self.mac, "link_up",
			 info->link_up, "sleeps_on_interrupts", info->sleeps_on_interrupts,
			 "address_conflict", info->address_conflict);
	PUT_MEMBER(port, &control->self, udp_port);
	PUT_MEMBER(port, info, mtu);
	PUT_MEMBER(port, info, speed_mbps);
	PUT_MEMBER(port, info, queues);
	PUT_MEMBER(port, stats, link_changes);
	PUT_MEMBER(port, stats, resets);
	return port;
}

static void
put_port_counters(json_t *counters, const struct port_stats *port)
{
	PUT_MEMBER(counters, port, tx_packets);
	PUT_MEMBER(counters, port, tx_bytes);
	PUT_MEMBER(counters, port, rx_packets);
	PUT_MEMBER(counters, port, rx_bytes);
	PUT_MEMBER(counters, port, rx_handed_over);
	PUT_MEMBER(counters, port, rx_foreign);
	PUT_MEMBER(counters, port, rx_malformed);
	PUT_MEMBER(counters, port, rx_dropped);
	PUT_MEMBER(counters, port, rx_test_dropped);
	PUT_MEMBER(counters, port, tx_dropped);
	PUT_MEMBER(counters, port, nic_missed);
	PUT_MEMBER(counters, port, nic_no_buffer);
	PUT_MEMBER(counters, port, nic_rx_errors);
	PUT_MEMBER(counters, port, nic_tx_errors);
}

static json_t *
describe_counters(const struct control *control, const struct port_stats *port)
{
	const struct control_counters *own = &control->counters;
	struct group_totals totals = own->ended_groups;
	uint64_t rx_invalid = 0, rx_stale = 0;
	json_t *counters = json_object();
	const struct group *group;

	LIST_FOREACH (group, &control->groups, entry) {
		group_add_totals(group, &totals);
	}
	for (uint32_t i = 0; i < control->lcores->count; i++) {
		rx_invalid += counter_get(&control->lcores->lcore[i].stats.rx_invalid);
		rx_stale += counter_get(&control->lcores->lcore[i].stats.rx_stale);
	}
	put_port_counters(counters, port);
	put_count(counters, "rx_invalid", rx_invalid);
	put_count(counters, "rx_stale", rx_stale);
	PUT_MEMBER(counters, &totals, rx_repeated);
	PUT_MEMBER(counters, &totals, rx_rejected);
	stats_put_totals(counters, &totals);
	PUT_MEMBER(counters, &totals, retransmits);
	PUT_MEMBER(counters, &totals, timeouts);
	PUT_MEMBER(counters, &totals, switchml_operations);
	PUT_MEMBER(counters, own, groups_started);
	PUT_MEMBER(counters, own, groups_failed);
	PUT_MEMBER(counters, own, joins_refused);
	PUT_MEMBER(counters, own, clients_accepted);
	PUT_MEMBER(counters, own, clients_refused);
	PUT_MEMBER(counters, own, clients_dropped);
	PUT_MEMBER(counters, own, peers_rejected);
	return counters;
}

static json_t *
describe_pools(const struct control *control, const struct port_info *info)
{
	json_t *pool;

	if (control->port == NULL) {
		return json_array();
	}
	pool = json_pack("{ss}", "name", "packets");
	PUT_MEMBER(pool, info, buffer_bytes);
	PUT_MEMBER(pool, info, buffers);
	put_count(pool, "free", info->buffers_free);
	put_count(pool, "lent", control->buffers_lent);
	put_count(pool, "lendable", info->buffers_to_lend);
	return json_pack("[o]", pool);
}

static json_t *
describe_lcores(const struct control *control)
{
	double cycles_per_ns = (double)control->lcores->tsc_hz / NS_PER_S;
	json_t *lcores = json_array();

	for (uint32_t i = 0; i < control->lcores->count; i++) {
		const struct lcore_stats *stats = &control->lcores->lcore[i].stats;
		json_t *lcore = json_object();
		struct port_stats port = {0};

		if (control->port != NULL) {
			port_get_worker_stats(control->port, i, &port);
		}
		put_count(lcore, "index", i);
		PUT_MEMBER(lcore, stats, busy_ns);
		put_count(lcore, "busy_cycles", (uint64_t)((double)stats->busy_ns * cycles_per_ns));
		PUT_MEMBER(lcore, stats, sleeps);
		PUT_MEMBER(lcore, &port, tx_packets);
		PUT_MEMBER(lcore, &port, rx_packets);
		PUT_MEMBER(lcore, &port, rx_handed_over);
		json_array_append_new(lcores, lcore);
	}
	return lcores;
}

static uint32_t
count_joining(const struct client *client)
{
	const struct member *member;
	uint32_t joining = 0;

	LIST_FOREACH (member, &client->members, entry) {
		joining += member->joining.waiting;
	}
	return joining;
}

static json_t *
describe_joins(const struct client *client)
{
	json_t *joins = json_array();
	const struct member *member;

	LIST_FOREACH (member, &client->members, entry) {
		if (member->joining.waiting) {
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
describe_clients(const struct control *control, const struct viewer *viewer)
{
	json_t *clients = json_array();
	const struct client *client;

	LIST_FOREACH (client, &control->clients, entry) {
		if (viewer->privileged || viewer->user == client->credentials.uid) {
			json_t *object = json_object();

			PUT_MEMBER(object, &client->credentials, pid);
			PUT_MEMBER(object, &client->credentials, uid);
			put_count(object, "heap_bytes", client->heap.limit);
			put_count(object, "groups", client->member_count - count_joining(client));
			json_object_set_new(object, "joins", describe_joins(client));
			json_array_insert_new(clients, 0, object);
		}
	}
	return clients;
}

static json_t *
describe_groups(const struct control *control, const struct viewer *viewer)
{
	json_t *groups = json_array();
	const struct group *group;

	LIST_FOREACH (group, &control->groups, entry) {
		if (stats_may_see(viewer, group)) {
			json_array_insert_new(groups, 0, stats_describe_group(group));
		}
	}
	return groups;
}

uint32_t
stats_put_work(json_t *object, const struct control *control)
{
	uint32_t groups = 0, joins = 0, rendezvous = 0;
	const struct formation *formation;
	const struct client *client;
	const struct group *group;

	LIST_FOREACH (group, &control->groups, entry) {
		groups++;
	}
	LIST_FOREACH (client, &control->clients, entry) {
		joins += count_joining(client);
	}
	LIST_FOREACH (formation, &control->formations, entry) {
		rendezvous += formation->state != FORMATION_RUNNING;
	}
	json_object_set_new(object, "work",
			    json_pack("{si si si}", "groups", (int)groups, "joins", (int)joins,
				      "rendezvous", (int)rendezvous));
	return groups + joins + rendezvous;
}

json_t *
stats_status(struct control *control, const struct viewer *viewer)
{
	json_t *status = json_pack("{ss si ss ss ss ss sb sb}", "version", SML_VERSION, "pid",
				   (int)getpid(), "host", control->self.name, "control_address",
				   control->self.address, "kernels", control->lcores->kernels,
				   "log_level", log_level_names[log_get_level()], "aggregator",
				   control->self.aggregates, "draining", control->draining);
	struct port_stats stats = {0};
	struct port_info info = {0};

	if (control->port != NULL) {
		port_get_info(control->port, &info);
		port_get_stats(control->port, &stats);
	}
	put_count(status, "uptime_ns", clock_now_ns() - control->started_ns);
	stats_put_work(status, control);
	json_object_set_new(status, "port", describe_port(control, &info, &stats));
	json_object_set_new(status, "counters", describe_counters(control, &stats));
	json_object_set_new(status, "pools", describe_pools(control, &info));
	json_object_set_new(status, "lcores", describe_lcores(control));
	json_object_set_new(status, "clients", describe_clients(control, viewer));
	json_object_set_new(status, "groups", describe_groups(control, viewer));
	json_object_set_new(status, "ended_groups", stats_describe_ended_groups(control, viewer));
	json_object_set_new(status, "peers", stats_describe_peers(control, viewer));
	return status;
}
