/* SPDX-License-Identifier: Apache-2.0 */
/* The NIC double's rte_flow. */
#include "double.h"

static int
refuse(struct rte_flow_error *error, int code, const char *message)
{
	return rte_flow_error_set(error, code, RTE_FLOW_ERROR_TYPE_UNSPECIFIED, NULL, message);
}

int
rte_flow_isolate(uint16_t port_id, int set, struct rte_flow_error *error)
{
	if (!nic_has(HAS_ISOLATION))
		return refuse(error, ENOSYS, "Function not implemented");
	if (nic.is_started)
		return refuse(error, EBUSY, "port must be stopped first");
	nic.is_isolated = set;
	return 0;
}

static struct match
read_pattern(const struct rte_flow_item *item)
{
	struct match match = {0};

	for (; item->type != RTE_FLOW_ITEM_TYPE_END; item++) {
		const union {
			struct rte_flow_item_eth eth;
			struct rte_flow_item_vlan vlan;
			struct rte_flow_item_ipv4 ip;
			struct rte_flow_item_udp udp;
		} *spec = item->spec, *mask = item->mask;

		if (item->type == RTE_FLOW_ITEM_TYPE_ETH && spec == NULL)
			continue;
		REQUIRE(spec != NULL && mask != NULL);
		if (item->type == RTE_FLOW_ITEM_TYPE_ETH) {
			match.ether_type = spec->eth.hdr.ether_type & mask->eth.hdr.ether_type;
		} else if (item->type == RTE_FLOW_ITEM_TYPE_VLAN) {
			match.vlan = spec->vlan.hdr.vlan_tci & mask->vlan.hdr.vlan_tci;
			match.ether_type = spec->vlan.hdr.eth_proto & mask->vlan.hdr.eth_proto;
		} else if (item->type == RTE_FLOW_ITEM_TYPE_IPV4) {
			match.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4);
			match.address = spec->ip.hdr.dst_addr & mask->ip.hdr.dst_addr;
			match.protocol = spec->ip.hdr.next_proto_id & mask->ip.hdr.next_proto_id;
		} else {
			REQUIRE(item->type == RTE_FLOW_ITEM_TYPE_UDP);
			match.port = spec->udp.hdr.dst_port & mask->udp.hdr.dst_port;
		}
	}
	return match;
}

static int
check_rule(const struct rte_flow *rule, struct rte_flow_error *error)
{
	if (!nic_has(HAS_FLOW))
		return refuse(error, ENOSYS, "Function not implemented");
	if (!nic.is_started)
		return refuse(error, ENODEV, "port not started");
	if (rule->match.protocol != 0 && nic_has(REFUSES_PROTOCOL))
		return refuse(error, EINVAL, "Invalid IPv4 item");
	if (rule->match.address != 0 && nic_has(REFUSES_ADDRESS))
		return refuse(error, EINVAL, "Not supported action.");
	if (rule->queue >= nic.queue_count || (rule->queue == 0 && nic_has(REFUSES_QUEUE_0)))
		return refuse(error, EINVAL, "Invalid queue ID.");
	if (nic.rule_count >= nic.model->max_rules)
		return refuse(error, EINVAL, "Failed to create flow.");
	/* The test's own connections would end, as the host's logins would. */
	REQUIRE(!nic_has(BIFURCATED) || rule->match.vlan != 0 ||
		rule->match.ether_type != RTE_BE16(RTE_ETHER_TYPE_ARP));
	/* A second rule for a port was left by a steering mode that failed. */
	for (uint32_t i = 0; i < nic.rule_count; i++)
		REQUIRE(rule->match.port == 0 || nic.rules[i].match.port != rule->match.port);
	return 0;
}

struct rte_flow *
rte_flow_create(uint16_t port_id, const struct rte_flow_attr *attr,
		const struct rte_flow_item pattern[], const struct rte_flow_action actions[],
		struct rte_flow_error *error)
{
	const struct rte_flow_action_queue *queue = actions[0].conf;
	struct rte_flow rule = {read_pattern(pattern), queue->index};

	REQUIRE(attr->ingress && actions[0].type == RTE_FLOW_ACTION_TYPE_QUEUE);
	if (check_rule(&rule, error) != 0)
		return NULL;
	pthread_mutex_lock(&nic.lock);
	nic.rules[nic.rule_count++] = rule;
	pthread_mutex_unlock(&nic.lock);
	return &nic.rules[nic.rule_count - 1];
}

int
rte_flow_flush(uint16_t port_id, struct rte_flow_error *error)
{
	if (!nic_has(HAS_FLOW))
		return refuse(error, ENOSYS, "Function not implemented");
	pthread_mutex_lock(&nic.lock);
	nic.rule_count = 0;
	pthread_mutex_unlock(&nic.lock);
	return 0;
}

static bool
fits(uint32_t wanted, uint32_t found)
{
	return wanted == 0 || wanted == found;
}

int
steer(const struct match *frame, uint32_t hash)
{
	for (uint32_t i = 0; i < nic.rule_count; i++) {
		const struct match *rule = &nic.rules[i].match;

		if (fits(rule->ether_type, frame->ether_type) && fits(rule->vlan, frame->vlan) &&
		    fits(rule->address, frame->address) && fits(rule->protocol, frame->protocol) &&
		    fits(rule->port, frame->port))
			return nic_suffers("steering") ? 0 : nic.rules[i].queue;
	}
	if (nic.is_isolated)
		return -1;
	return nic.conf.rxmode.mq_mode == RTE_ETH_MQ_RX_RSS ? (int)(hash % nic.queue_count) : 0;
}
