/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/steering.h"

#include "core/util.h"

#include <netinet/in.h>

/* What a rule matches besides the UDP port. */
enum {
	MATCH_ADDRESS = 1 << 0,
	MATCH_PROTOCOL = 1 << 1,
	MATCH_ALL = MATCH_ADDRESS | MATCH_PROTOCOL
};

struct climb {
	struct device *device;
	const struct station *station;
	bool kernel_keeps_traffic;
	struct steering_result *result;
	bool is_started;
	struct error why; /* the last rung failed */
};

static void
add_note(struct climb *climb, enum steering rung, const char *text)
{
	char *notes = climb->result->notes;
	size_t used = strlen(notes);

	snprintf(notes + used, sizeof(climb->result->notes) - used, "%s%s: %s",
		 used > 0 ? "; " : "", steering_names[rung], text);
}

static int
refusal(struct climb *climb, const char *what, const struct rte_flow_error *error)
{
	int code = rte_errno != 0 ? rte_errno : EINVAL;

	if (code == ENOSYS)
		return error_set(&climb->why, -code, "the driver has no %s", what);
	return error_set(&climb->why, -code, "the driver refused %s (%s)", what,
			 error->message != NULL ? error->message : rte_strerror(code));
}

static int
isolate(struct climb *climb)
{
	struct rte_flow_error error = {0};

	if (rte_flow_isolate(climb->device->id, 1, &error) != 0)
		return refusal(climb, "isolation", &error);
	return 0;
}

static void
remove_rules(const struct device *device)
{
	struct rte_flow_error error = {0};

	rte_flow_flush(device->id, &error);
}

void
steering_stop(struct device *device, enum steering rung)
{
	bool once_started = device->quirks & QUIRK_ISOLATES_ONCE_STARTED;
	struct rte_flow_error error = {0};

	remove_rules(device);
	if (rung == STEERING_ISOLATED && once_started)
		rte_flow_isolate(device->id, 0, &error);
	device_stop(device);
	if (rung == STEERING_ISOLATED && !once_started)
		rte_flow_isolate(device->id, 0, &error);
}

/* A restart takes seconds on some NICs, so rungs with the same queues share one. */
static int
start(struct climb *climb, uint32_t queues, uint32_t pollers, bool rss)
{
	struct device *device = climb->device;
	struct queue_plan plan = {.queues = device_fit_queues(device, queues)};

	plan.pollers = (uint16_t)MIN(pollers, plan.queues);
	plan.rss = rss && plan.queues > 1;
	if (climb->is_started && plan.queues == device->plan.queues &&
	    plan.rss == device->plan.rss) {
		device->plan = plan;
		return 0;
	}
	if (climb->is_started)
		device_stop(device);
	climb->is_started = device_start(device, plan, &climb->why) == 0;
	return climb->is_started ? 0 : climb->why.code;
}

static int
start_for_rules(struct climb *climb)
{
	uint32_t workers = climb->device->settings->lcores.count;
	bool spare_queue = climb->device->quirks & QUIRK_NO_RULE_TO_QUEUE_0;

	return start(climb, workers + spare_queue, workers, false);
}

static uint16_t
queue_for(const struct device *device, uint32_t port_index)
{
	uint32_t worker = port_index % device->settings->lcores.count;
	uint16_t queue = (uint16_t)(worker % device->plan.pollers);

	if (queue != 0 || !(device->quirks & QUIRK_NO_RULE_TO_QUEUE_0))
		return queue;
	/* The spare queue, which worker 0 polls too, or else any other. */
	return MIN(device->plan.pollers, device->plan.queues - 1);
}

/* Creation is the only test: validation passes rules that some drivers then refuse. */
static int
create_rule(struct climb *climb, const struct rte_flow_item *pattern, uint32_t port_index)
{
	struct rte_flow_action_queue queue = {.index = queue_for(climb->device, port_index)};
	const struct rte_flow_action actions[] = {{RTE_FLOW_ACTION_TYPE_QUEUE, &queue},
						  {RTE_FLOW_ACTION_TYPE_END, NULL}};
	struct rte_flow_attr attributes = {.ingress = 1};
	struct rte_flow_error error = {0};

	if (rte_flow_create(climb->device->id, &attributes, pattern, actions, &error) == NULL)
		return refusal(climb, "flow rules", &error);
	return 0;
}

/* For a UDP port, or for ICMP if the port is 0. */
static int
create_ip_rule(struct climb *climb, unsigned match, uint16_t port, uint32_t port_index)
{
	const struct station *station = climb->station;
	struct rte_flow_item_vlan vlan = {.hdr.vlan_tci = rte_cpu_to_be_16(station->vlan)};
	struct rte_flow_item_udp udp = {.hdr.dst_port = rte_cpu_to_be_16(port)};
	struct rte_flow_item_udp udp_mask = {.hdr.dst_port = UINT16_MAX};
	struct rte_flow_item_ipv4 ip = {0};
	struct rte_flow_item_ipv4 ip_mask = {0};
	struct rte_flow_item pattern[5] = {{.type = RTE_FLOW_ITEM_TYPE_ETH}};
	struct rte_flow_item *next = &pattern[1];

	if (match & MATCH_ADDRESS) {
		ip.hdr.dst_addr = rte_cpu_to_be_32(station->ip);
		ip_mask.hdr.dst_addr = UINT32_MAX;
	}
	if (match & MATCH_PROTOCOL) {
		ip.hdr.next_proto_id = port != 0 ? IPPROTO_UDP : IPPROTO_ICMP;
		ip_mask.hdr.next_proto_id = UINT8_MAX;
	}
	if (station->vlan != 0)
		*next++ = (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_VLAN, &vlan, NULL,
						 &rte_flow_item_vlan_mask};
	*next++ = (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_IPV4, &ip, NULL, &ip_mask};
	if (port != 0)
		*next++ = (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_UDP, &udp, NULL, &udp_mask};
	next->type = RTE_FLOW_ITEM_TYPE_END;
	return create_rule(climb, pattern, port_index);
}

/* Stops at the first refusal; *created says how far it got. */
static int
create_port_rules(struct climb *climb, unsigned match, uint32_t *created)
{
	*created = 0;
	for (int range = 0; range < PORT_RANGES; range++) {
		const struct port_range *ports = &climb->station->ports[range];

		for (uint16_t i = 0; i < ports->count; i++, ++*created)
			if (create_ip_rule(climb, match, ports->first + i, i) != 0)
				return climb->why.code;
	}
	return 0;
}

/* An isolated port gets nothing unasked, and with an address of its own it must answer for it. */
static int
create_arp_and_ping_rules(struct climb *climb)
{
	static const struct rte_flow_item_eth arp = {.hdr.ether_type =
							     RTE_BE16(RTE_ETHER_TYPE_ARP)};
	static const struct rte_flow_item_eth arp_mask = {.hdr.ether_type = UINT16_MAX};
	struct rte_flow_item_vlan tag = {
		.hdr = {rte_cpu_to_be_16(climb->station->vlan), RTE_BE16(RTE_ETHER_TYPE_ARP)}};
	struct rte_flow_item_vlan tag_mask = {.hdr = {RTE_BE16(0xfff), UINT16_MAX}};
	const struct rte_flow_item untagged[] = {{RTE_FLOW_ITEM_TYPE_ETH, &arp, NULL, &arp_mask},
						 {.type = RTE_FLOW_ITEM_TYPE_END}};
	const struct rte_flow_item tagged[] = {{.type = RTE_FLOW_ITEM_TYPE_ETH},
					       {RTE_FLOW_ITEM_TYPE_VLAN, &tag, NULL, &tag_mask},
					       {.type = RTE_FLOW_ITEM_TYPE_END}};

	if (create_rule(climb, climb->station->vlan != 0 ? tagged : untagged, 0) != 0)
		return climb->why.code;
	return create_ip_rule(climb, MATCH_ALL, 0, 0);
}

static int
try_isolated(struct climb *climb)
{
	bool once_started = climb->device->quirks & QUIRK_ISOLATES_ONCE_STARTED;
	uint32_t created;

	if (!once_started && isolate(climb) != 0)
		return climb->why.code;
	if (start_for_rules(climb) == 0 && (!once_started || isolate(climb) == 0) &&
	    create_port_rules(climb, MATCH_ALL, &created) == 0 &&
	    (climb->kernel_keeps_traffic || create_arp_and_ping_rules(climb) == 0))
		return 0;
	steering_stop(climb->device, STEERING_ISOLATED);
	climb->is_started = false;
	return climb->why.code;
}

static int
try_rules(struct climb *climb)
{
	uint32_t created;

	if (start_for_rules(climb) != 0)
		return climb->why.code;
	if (create_port_rules(climb, MATCH_ALL, &created) == 0)
		return 0;
	remove_rules(climb->device);
	return climb->why.code;
}

/* Fewer fields, or fewer rules: a frame that no rule matches still arrives, on queue 0. */
static int
try_reduced(struct climb *climb)
{
	static const unsigned matches[] = {MATCH_ADDRESS, MATCH_PROTOCOL, 0};
	char note[64];

	if (start_for_rules(climb) != 0)
		return climb->why.code;
	for (size_t i = 0; i < ARRAY_SIZE(matches); i++) {
		uint32_t created;

		if (create_port_rules(climb, matches[i], &created) == 0)
			return 0;
		if (created >= climb->device->settings->lcores.count) {
			snprintf(note, sizeof(note), "the NIC had room for %u rules", created);
			add_note(climb, STEERING_REDUCED, note);
			return 0;
		}
		remove_rules(climb->device);
	}
	return climb->why.code;
}

static int
try_rss(struct climb *climb)
{
	const struct device *device = climb->device;
	uint32_t workers = device->settings->lcores.count;
	bool has_rss = device_rss_types(device) != 0;

	if (workers == 1 && device->settings->port.steering != STEERING_RSS)
		return error_set(&climb->why, -EINVAL, "one lcore needs only one queue");
	if (workers > 1 && device_fit_queues(device, workers) == 1)
		return error_set(&climb->why, -ENOTSUP, "the device has one queue");
	if (!has_rss && !(device->quirks & QUIRK_SPREADS_WITHOUT_RSS))
		return error_set(&climb->why, -ENOTSUP, "the driver has no RSS");
	return start(climb, workers, workers, has_rss);
}

static int
try_single(struct climb *climb)
{
	return start(climb, 1, 1, false);
}

static int
explain_failure(const struct climb *climb, bool only_isolated, struct error *error)
{
	const struct settings *settings = climb->device->settings;
	const char *name = climb->device->devargs->name;

	if (only_isolated)
		return error_set(error, climb->why.code,
				 "%s cannot share %s with the kernel, which takes isolation: %s; "
				 "give port.address an address of its own, or use "
				 "`smlctl setup --shared`",
				 name, ip_text(climb->station->ip).text, climb->why.text);
	if (settings->port.steering != STEERING_AUTO)
		return error_set(error, climb->why.code,
				 "%s cannot use port.steering = \"%s\": %s; set it to \"auto\"",
				 name, steering_names[settings->port.steering], climb->why.text);
	return error_set(error, climb->why.code, "%s", climb->why.text);
}

int
steering_start(struct device *device, const struct station *station, bool kernel_keeps_traffic,
	       struct steering_result *result, struct error *error)
{
	static int (*const attempts[STEERING_COUNT])(struct climb *) = {
		NULL, try_isolated, try_rules, try_reduced, try_rss, try_single};
	struct climb climb = {device, station, kernel_keeps_traffic, result, false, {0}};
	enum steering pinned = device->settings->port.steering;
	enum steering first = pinned != STEERING_AUTO ? pinned : STEERING_ISOLATED;
	enum steering last = pinned != STEERING_AUTO ? pinned : STEERING_SINGLE;
	bool only_isolated = kernel_keeps_traffic && !(device->quirks & QUIRK_LEAVES_KERNEL_A_COPY);

	result->notes[0] = '\0';
	if (only_isolated) {
		last = STEERING_ISOLATED;
		error_set(&climb.why, -EINVAL, "port.steering is \"%s\"", steering_names[pinned]);
	}
	for (enum steering rung = first; rung <= last; rung++) {
		result->rung = rung;
		if (attempts[rung](&climb) == 0)
			return 0;
		add_note(&climb, rung, climb.why.text);
	}
	if (climb.is_started)
		device_stop(device);
	return explain_failure(&climb, only_isolated, error);
}
