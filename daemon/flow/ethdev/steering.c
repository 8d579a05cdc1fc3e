/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/ethdev/steering.h"

#include "util/util.h"

#include <netinet/in.h>

/* What a rule matches besides the UDP port. */
enum {
	MATCH_ADDRESS = 1 << 0,
	MATCH_PROTOCOL = 1 << 1,
	MATCH_ALL = MATCH_ADDRESS | MATCH_PROTOCOL
};

/* The state of trying one mode after another. */
struct search {
	struct device *device;
	struct inet_port *inet;
	struct error why; /* the last mode failed */
};

static void
add_note(struct search *search, enum steering mode, const char *text)
{
	char *notes = search->inet->port.info.steering_notes;
	size_t used = strlen(notes);

	snprintf(notes + used, sizeof(search->inet->port.info.steering_notes) - used, "%s%s: %s",
		 used > 0 ? "; " : "", steering_names[mode], text);
}

static int
refusal(struct search *search, const char *what, const struct rte_flow_error *error)
{
	int code = rte_errno != 0 ? rte_errno : EINVAL;

	if (code == ENOSYS)
		return error_set(&search->why, -code, "the driver has no %s", what);
	return error_set(&search->why, -code, "the driver refused %s (%s)", what,
			 error->message != NULL ? error->message : rte_strerror(code));
}

static int
isolate(struct search *search)
{
	struct rte_flow_error error = {0};

	if (rte_flow_isolate(search->device->id, 1, &error) != 0)
		return refusal(search, "isolation", &error);
	search->device->is_isolated = true;
	return 0;
}

void
steering_stop(struct device *device)
{
	bool once_started = device->quirks & QUIRK_ISOLATES_ONCE_STARTED;
	struct rte_flow_error error = {0};

	rte_flow_flush(device->id, &error);
	if (device->is_isolated && once_started)
		rte_flow_isolate(device->id, 0, &error);
	rte_eth_dev_stop(device->id);
	if (device->is_isolated && !once_started)
		rte_flow_isolate(device->id, 0, &error);
	device->is_started = device->is_isolated = false;
}

/* A restart takes seconds on some NICs, so modes with the same queues share one. */
static int
start(struct search *search, uint32_t queues, uint32_t pollers, bool rss)
{
	struct device *device = search->device;
	struct queue_plan plan = {.queues = device_fit_queues(device, queues)};

	plan.pollers = (uint16_t)MIN(pollers, plan.queues);
	plan.rss = rss && plan.queues > 1;
	if (!device->is_started || plan.queues != device->plan.queues ||
	    plan.rss != device->plan.rss)
		return device_start(device, plan, &search->why);
	device->plan = plan;
	return 0;
}

static int
start_for_rules(struct search *search)
{
	uint32_t lcores = search->device->port->config.lcores;
	bool spare_queue = search->device->quirks & QUIRK_NO_RULE_TO_QUEUE_0;

	return start(search, lcores + spare_queue, lcores, false);
}

static uint16_t
queue_for(const struct device *device, uint32_t lane)
{
	uint32_t lcore = lane % device->port->config.lcores;
	uint16_t queue = (uint16_t)(lcore % device->plan.pollers);

	if (queue != 0 || !(device->quirks & QUIRK_NO_RULE_TO_QUEUE_0))
		return queue;
	/* The spare queue, which lcore 0 polls too, or else any other. */
	return MIN(device->plan.pollers, device->plan.queues - 1);
}

/* Creation is the only test: validation passes rules that some drivers then refuse. */
static int
create_rule(struct search *search, const struct rte_flow_item *pattern, uint32_t lane)
{
	struct rte_flow_action_queue queue = {.index = queue_for(search->device, lane)};
	const struct rte_flow_action actions[] = {{RTE_FLOW_ACTION_TYPE_QUEUE, &queue},
						  {RTE_FLOW_ACTION_TYPE_END, NULL}};
	struct rte_flow_attr attributes = {.ingress = 1};
	struct rte_flow_error error = {0};

	if (rte_flow_create(search->device->id, &attributes, pattern, actions, &error) == NULL)
		return refusal(search, "flow rules", &error);
	return 0;
}

/* For a UDP port, or for ICMP if the port is 0. */
static int
create_ip_rule(struct search *search, unsigned match, uint16_t port, uint32_t lane)
{
	const struct local_address *local = &search->inet->local;
	struct rte_flow_item_vlan vlan = {.hdr.vlan_tci = rte_cpu_to_be_16(local->vlan)};
	struct rte_flow_item_udp udp = {.hdr.dst_port = rte_cpu_to_be_16(port)};
	struct rte_flow_item_udp udp_mask = {.hdr.dst_port = UINT16_MAX};
	struct rte_flow_item_ipv4 ip = {0};
	struct rte_flow_item_ipv4 ip_mask = {0};
	struct rte_flow_item pattern[5] = {{.type = RTE_FLOW_ITEM_TYPE_ETH}};
	struct rte_flow_item *next = &pattern[1];

	if (match & MATCH_ADDRESS) {
		ip.hdr.dst_addr = rte_cpu_to_be_32(local->ip);
		ip_mask.hdr.dst_addr = UINT32_MAX;
	}
	if (match & MATCH_PROTOCOL) {
		ip.hdr.next_proto_id = port != 0 ? IPPROTO_UDP : IPPROTO_ICMP;
		ip_mask.hdr.next_proto_id = UINT8_MAX;
	}
	if (local->vlan != 0)
		*next++ = (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_VLAN, &vlan, NULL,
						 &rte_flow_item_vlan_mask};
	*next++ = (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_IPV4, &ip, NULL, &ip_mask};
	if (port != 0)
		*next++ = (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_UDP, &udp, NULL, &udp_mask};
	next->type = RTE_FLOW_ITEM_TYPE_END;
	return create_rule(search, pattern, lane);
}

/* Stops at the first refusal. With fewer than `enough` rules by then, removes them and fails. */
static int
create_port_rules(struct search *search, unsigned match, uint32_t enough)
{
	uint32_t created = 0;
	char note[64];

	for (int range = 0; range < PORT_RANGES; range++) {
		const struct port_range *ports = &search->inet->local.ports[range];

		for (uint16_t i = 0; i < ports->count; i++, created++) {
			if (create_ip_rule(search, match, ports->first + i, i) == 0)
				continue;
			if (created < enough) {
				rte_flow_flush(search->device->id, &(struct rte_flow_error){0});
				return search->why.code;
			}
			snprintf(note, sizeof(note), "the NIC had room for %u rules", created);
			add_note(search, STEERING_REDUCED, note);
			return 0;
		}
	}
	return 0;
}

/* An isolated port gets only what a rule matches, and must answer for its own address. */
static int
create_arp_and_ping_rules(struct search *search)
{
	static const struct rte_flow_item_eth arp = {.hdr.ether_type =
							     RTE_BE16(RTE_ETHER_TYPE_ARP)};
	static const struct rte_flow_item_eth arp_mask = {.hdr.ether_type = UINT16_MAX};
	struct rte_flow_item_vlan tag = {
		.hdr = {rte_cpu_to_be_16(search->inet->local.vlan), RTE_BE16(RTE_ETHER_TYPE_ARP)}};
	struct rte_flow_item_vlan tag_mask = {.hdr = {RTE_BE16(0xfff), UINT16_MAX}};
	const struct rte_flow_item untagged[] = {{RTE_FLOW_ITEM_TYPE_ETH, &arp, NULL, &arp_mask},
						 {.type = RTE_FLOW_ITEM_TYPE_END}};
	const struct rte_flow_item tagged[] = {{.type = RTE_FLOW_ITEM_TYPE_ETH},
					       {RTE_FLOW_ITEM_TYPE_VLAN, &tag, NULL, &tag_mask},
					       {.type = RTE_FLOW_ITEM_TYPE_END}};

	if (!search->device->leaves_arp_to_kernel &&
	    create_rule(search, search->inet->local.vlan != 0 ? tagged : untagged, 0) != 0)
		return search->why.code;
	return create_ip_rule(search, MATCH_ALL, 0, 0);
}

static int
try_isolated(struct search *search)
{
	bool once_started = search->device->quirks & QUIRK_ISOLATES_ONCE_STARTED;

	if (!once_started && isolate(search) != 0)
		return search->why.code;
	if (start_for_rules(search) == 0 && (!once_started || isolate(search) == 0) &&
	    create_port_rules(search, MATCH_ALL, UINT32_MAX) == 0 &&
	    (search->inet->neighbours.kernel_answers || create_arp_and_ping_rules(search) == 0))
		return 0;
	steering_stop(search->device);
	return search->why.code;
}

static int
try_rss(struct search *search)
{
	const struct device *device = search->device;
	uint32_t lcores = device->port->config.lcores;
	bool has_rss = device_rss_types(device) != 0;

	if (lcores == 1 && device->port->config.port.steering != STEERING_RSS)
		return error_set(&search->why, -EINVAL, "one lcore needs only one queue");
	if (lcores > 1 && device_fit_queues(device, lcores) == 1)
		return error_set(&search->why, -ENOTSUP, "the device has one queue");
	if (!has_rss && !(device->quirks & QUIRK_SPREADS_WITHOUT_RSS))
		return error_set(&search->why, -ENOTSUP, "the driver has no RSS");
	return start(search, lcores, lcores, has_rss);
}

static bool
try_mode(struct search *search, enum steering mode)
{
	uint32_t lcores = search->device->port->config.lcores;

	switch (mode) {
	case STEERING_ISOLATED:
		return try_isolated(search) == 0;
	case STEERING_RULES:
		return start_for_rules(search) == 0 &&
		       create_port_rules(search, MATCH_ALL, UINT32_MAX) == 0;
	case STEERING_REDUCED:
		/* Fewer fields or rules: a frame that no rule matches still arrives, on queue 0. */
		return start_for_rules(search) == 0 &&
		       (create_port_rules(search, MATCH_ADDRESS, lcores) == 0 ||
			create_port_rules(search, MATCH_PROTOCOL, lcores) == 0 ||
			create_port_rules(search, 0, lcores) == 0);
	case STEERING_RSS:
		return try_rss(search) == 0;
	default:
		return start(search, 1, 1, false) == 0;
	}
}

int
steering_start(struct device *device, struct inet_port *inet, struct error *error)
{
	struct search search = {device, inet, {0}};
	enum steering pinned = inet->port.config.port.steering;
	enum steering first = pinned != STEERING_AUTO ? pinned : STEERING_ISOLATED;
	enum steering last = pinned != STEERING_AUTO ? pinned : STEERING_SINGLE;

	inet->port.info.steering_notes[0] = '\0';
	if (inet->neighbours.kernel_answers) {
		last = STEERING_ISOLATED;
		error_set(&search.why, -EINVAL, "port.steering is \"%s\"", steering_names[pinned]);
	}
	for (enum steering mode = first; mode <= last; mode++) {
		inet->port.info.steering = steering_names[mode];
		if (try_mode(&search, mode))
			return 0;
		add_note(&search, mode, search.why.text);
	}
	if (device->is_started)
		steering_stop(device);
	if (inet->neighbours.kernel_answers)
		return error_set(error, search.why.code,
				 "%s cannot share %s with the kernel, which takes isolation: %s; "
				 "give port.address an address of its own, or use "
				 "`smlctl setup --shared`",
				 device->args.name, IP_TEXT(inet->local.ip), search.why.text);
	if (pinned != STEERING_AUTO)
		return error_set(error, search.why.code,
				 "%s cannot use port.steering = \"%s\": %s; set it to \"auto\"",
				 device->args.name, steering_names[pinned], search.why.text);
	*error = search.why;
	return error->code;
}
