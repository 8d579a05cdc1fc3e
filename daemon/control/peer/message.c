/* SPDX-License-Identifier: Apache-2.0 */
/* A released key never changes. A new field must be optional, since older daemons omit it. */
#include "control/peer/message.h"

#include "proto/link/wire.h"
#include "util/alloc.h"

#include <string.h>

#define ANY .max = UINT32_MAX
#define OPTIONAL .optional = true
#define TABLE(...) ((const struct field[]){__VA_ARGS__, {0}})
#define ITEM(kind, type, ...)                                                                      \
	(&(const struct field){"", FIELD_##kind, 0, sizeof(type), __VA_ARGS__})
#define M(...) FIELD(struct message, __VA_ARGS__)
#define ABOUT M(id, "id", ID, REQUIRED)
#define ERROR(...)                                                                                 \
	M(failure.error.code, "code", ERRNO, __VA_ARGS__),                                         \
		M(failure.error.text, "text", TEXT, __VA_ARGS__)
#define REQUIRED .optional = false

#define RDMA(name, ...) FIELD(struct rdma_endpoint, name, #name, __VA_ARGS__)
#define QPN(n) FIELD(struct rdma_endpoint, qpn[n], "qpn" #n, NUMBER, .max = 0xffffff, OPTIONAL)

static const struct field rdma_fields[] = {
	RDMA(fabric, NUMBER, .min = RDMA_NONE + 1, ANY),
	RDMA(gid, IP, REQUIRED),
	RDMA(lid, NUMBER, .max = UINT16_MAX, OPTIONAL),
	RDMA(qkey, NUMBER, .max = INT32_MAX),
	RDMA(qps, NUMBER, .min = 1, .max = RDMA_MAX_QPS),
	QPN(0),
	QPN(1),
	QPN(2),
	QPN(3),
	QPN(4),
	QPN(5),
	QPN(6),
	QPN(7),
	{0},
};

#define ENDPOINT(owner, at)                                                                        \
	FIELD(owner, at endpoint.ip, "ip", NUMBER, ANY),                                           \
		FIELD(owner, at endpoint.ip6, "ip6", IP, OPTIONAL),                                \
		FIELD(owner, at endpoint.udp_port, "udp_port", NUMBER, .max = UINT16_MAX),         \
		FIELD(owner, at endpoint.single_frames, "single_frames", FLAG, OPTIONAL),          \
		FIELD(owner, at endpoint.rdma, "rdma", OBJECT, OPTIONAL, .inner = rdma_fields),    \
		FIELD(owner, at speed_mbps, "speed_mbps", NUMBER, .max = INT32_MAX)

#define RAIL(name, ...) FIELD(struct rail_info, name, #name, __VA_ARGS__)

static const struct field rail_fields[] = {
	ENDPOINT(struct rail_info, ),
	RAIL(mtu, NUMBER, .min = GROUP_MIN_MTU, .max = GROUP_MAX_MTU),
	RAIL(lcores, NUMBER, .min = 1, .max = IPC_MAX_LANES),
	RAIL(prefix_bits, NUMBER, .max = 32, OPTIONAL),
	RAIL(routed, FLAG, OPTIONAL),
	{0},
};

_Static_assert(offsetof(struct rail_list, all) == sizeof(size_t), "as FIELD_ARRAY has it");

/* What a greeting and a plan both say about a daemon. */
#define DAEMON(owner, at)                                                                          \
	FIELD(owner, at id, "daemon", ID, REQUIRED),                                               \
		FIELD(owner, at name, "name", TEXT, REQUIRED),                                     \
		FIELD(owner, at rack, "rack", STRING, OPTIONAL),                                   \
		FIELD(owner, at address, "address", TEXT, REQUIRED), ENDPOINT(owner, at),          \
		FIELD(owner, at rails, "rails", ARRAY, .max = MAX_RAILS, OPTIONAL,                 \
		      .inner = ITEM(OBJECT, struct rail_info, .inner = rail_fields))

/* The versions and the name are all that every later release promises to keep. */
static const struct field hello_fields[] = {
	M(hello.info.version_min, "version_min", NUMBER, .min = 1, .max = UINT8_MAX),
	M(hello.info.version_max, "version_max", NUMBER, .min = 1, .max = UINT8_MAX),
	DAEMON(struct message, hello.info.),
	M(hello.info.features, "features", NUMBER, ANY, OPTIONAL),
	M(hello.info.host_tag, "host_tag", NUMBER, ANY, OPTIONAL),
	M(hello.info.lcores, "lcores", NUMBER, .min = 1, .max = IPC_MAX_LANES),
	M(hello.info.all_lcores, "all_lcores", NUMBER, ANY, OPTIONAL),
	M(hello.info.aggregates, "aggregates", FLAG, OPTIONAL),
	M(hello.info.seals, "seals", FLAG, OPTIONAL),
	M(hello.info.mac, "mac", TEXT, REQUIRED),
	M(hello.info.mtu, "mtu", NUMBER, .max = GROUP_MAX_MTU),
	M(hello.nonce, "nonce", TEXT, OPTIONAL),
	{0},
};

#define SETTING(name) FIELD(struct switch_settings, name, #name, NUMBER, ANY)

static const struct field switch_offer_fields[] = {
	FIELD(struct switch_offer, offload, "offload", NUMBER, .max = IPC_OFFLOAD_REQUIRE),
	FIELD(struct switch_offer, settings, "settings", OBJECT, OPTIONAL,
	      .inner = TABLE(SETTING(threads), SETTING(max_outstanding_packets),
			     SETTING(packet_elements), SETTING(worker_port),
			     SETTING(stock_workers))),
	{0},
};

static const struct field enrol_fields[] = {
	ABOUT,
	M(enrol.name, "name", STRING, REQUIRED),
	M(enrol.secret, "secret", STRING, REQUIRED),
	M(enrol.user, "user", NUMBER, ANY),
	M(enrol.rank, "rank", NUMBER, .max = IPC_MAX_RANKS - 1),
	M(enrol.size, "size", NUMBER, .min = 1, .max = IPC_MAX_RANKS),
	M(enrol.features, "features", NUMBER, ANY, OPTIONAL),
	M(enrol.offload, "offload", NUMBER, .min = IPC_OFFLOAD_OFF, .max = IPC_OFFLOAD_REQUIRE),
	M(enrol.aggregators, "aggregators", LIST, .max = GROUP_MAX_AGGREGATORS,
	  .inner = ITEM(STRING, char[PEER_ADDRESS_BYTES], REQUIRED)),
	M(enrol.switch_offer, "switchml", OBJECT, OPTIONAL, .inner = switch_offer_fields),
	M(enrol.no_rdma, "no_rdma", TEXT, OPTIONAL),
	{0},
};

/* All in which the plans for a group's nodes differ. */
#define RECEIVER                                                                                   \
	M(plan.self, "self", NUMBER, .max = GROUP_MAX_NODES - 1),                                  \
		M(plan.tickets, "tickets", LIST, .max = IPC_MAX_RANKS,                             \
		  .inner = ITEM(ID, uint64_t, REQUIRED))

static const struct field receiver_fields[] = {RECEIVER, {0}};

static const struct field plan_fields[] = {
	ABOUT,
	M(plan.name, "name", STRING, REQUIRED),
	M(plan.notes, "notes", TEXT, REQUIRED),
	M(plan.rdma_failure, "rdma_failure", TEXT, OPTIONAL),
	M(plan.version, "version", NUMBER, .min = PROTOCOL_VERSION_MIN, .max = PROTOCOL_VERSION),
	M(plan.features, "features", NUMBER, ANY, OPTIONAL),
	M(plan.lanes, "lanes", NUMBER, .min = 1, .max = IPC_MANY_LANES),
	M(plan.mtu, "mtu", NUMBER, .min = GROUP_MIN_MTU, .max = GROUP_MAX_MTU),
	M(plan.salt[0], "salt0", ID, OPTIONAL),
	M(plan.salt[1], "salt1", ID, OPTIONAL),
	M(plan.with_switch, "switchml", FLAG, OPTIONAL),
	M(plan.sums_in_racks, "racks", FLAG, OPTIONAL),
	M(plan.requires_aggregator, "requires_aggregator", FLAG, OPTIONAL),
	M(plan.added_nodes, "added_nodes", NUMBER, .max = GROUP_MAX_AGGREGATORS, OPTIONAL),
	M(plan.lost_aggregators, "lost_aggregators", ID, OPTIONAL),
	M(plan.nodes, "nodes", LIST, .min = 1, .max = GROUP_MAX_NODES,
	  .inner = ITEM(OBJECT, struct daemon_info, .inner = TABLE(DAEMON(struct daemon_info, )))),
	M(plan.host_of_rank, "host_of_rank", LIST, .min = 1, .max = IPC_MAX_RANKS,
	  .inner = ITEM(NUMBER, uint32_t, .max = GROUP_MAX_HOSTS - 1)),
	RECEIVER,
	{0},
};

#define FAILURE                                                                                    \
	ERROR(REQUIRED), M(failure.kind, "kind", NUMBER, ANY, OPTIONAL),                           \
		M(failure.node, "node", NUMBER, ANY, OPTIONAL),                                    \
		M(failure.rank, "rank", NUMBER, ANY, OPTIONAL),                                    \
		M(failure.op, "op", NUMBER, ANY, OPTIONAL)
#define AGGREGATOR M(blamed, "aggregator", NUMBER, .max = GROUP_MAX_NODES - 1)
#define RANK M(rank, "rank", NUMBER, .max = IPC_MAX_RANKS - 1)
#define SURVEY M(survey, "ticket", NUMBER, ANY)

static const struct field no_fields[] = {{0}};

static const struct {
	const char *name;
	const struct field *fields;
} types[MESSAGE_TYPES] = {
	[MESSAGE_UNKNOWN] = {"", no_fields},
	[MESSAGE_HELLO] = {"hello", hello_fields},
	[MESSAGE_ALIVE] = {"alive", no_fields},
	[MESSAGE_ENROL] = {"enrol", enrol_fields},
	[MESSAGE_WITHDRAW] = {"withdraw", TABLE(ABOUT, ERROR(REQUIRED))},
	[MESSAGE_PLAN_READY] = {"plan_ready", TABLE(ABOUT)},
	[MESSAGE_PLAN_FAILED] = {"plan_failed",
				 TABLE(ABOUT, ERROR(REQUIRED), M(blamed, "blamed", NUMBER, ANY),
				       M(failure.kind, "kind", NUMBER, ANY, OPTIONAL))},
	[MESSAGE_REFUSE] = {"refuse", TABLE(ABOUT, ERROR(REQUIRED))},
	[MESSAGE_PLAN] = {"plan", plan_fields},
	[MESSAGE_REGISTER] = {"register", TABLE(ABOUT)},
	[MESSAGE_START] = {"start", TABLE(ABOUT)},
	[MESSAGE_ABANDON] = {"abandon", TABLE(ABOUT)},
	[MESSAGE_FAILED] = {"failed", TABLE(ABOUT, FAILURE)},
	[MESSAGE_DEPARTED] = {"departed", TABLE(ABOUT, ERROR(REQUIRED), RANK,
						M(op, "finished_ops", NUMBER, ANY))},
	[MESSAGE_DONE] = {"done", TABLE(ABOUT)},
	[MESSAGE_WHO_IS_LATE] = {"who_is_late", TABLE(ABOUT, M(op, "op", NUMBER, ANY))},
	[MESSAGE_LATE] = {"late", TABLE(ABOUT, M(ranks, "ranks", LIST, .max = GROUP_MAX_LOCAL_RANKS,
						 .inner = ITEM(NUMBER, uint32_t, ANY)))},
	[MESSAGE_SURVIVOR] = {"survivor", TABLE(ABOUT, RANK)},
	[MESSAGE_AGGREGATOR_LOST] = {"aggregator_lost", TABLE(ABOUT, AGGREGATOR, FAILURE)},
	[MESSAGE_AGGREGATOR_DRAINING] = {"aggregator_draining", TABLE(ABOUT, AGGREGATOR)},
	[MESSAGE_AGGREGATOR_SERVING] = {"aggregator_serving", TABLE(ABOUT, ERROR(OPTIONAL))},
	[MESSAGE_AGGREGATOR_ADDED] = {"aggregator_added",
				      TABLE(ABOUT, AGGREGATOR, DAEMON(struct message, daemon.))},
	[MESSAGE_SURVEY] = {"survey", TABLE(ABOUT, SURVEY)},
	/* NOLINTNEXTLINE(bugprone-sizeof-expression): the field is a pointer. */
	[MESSAGE_REPORT] = {"report", TABLE(ABOUT, SURVEY, M(report, "report", JSON, REQUIRED))},
	[MESSAGE_PING_OPEN] =
		{"ping_open",
		 TABLE(ABOUT, M(ping_terms.rail, "rail", NUMBER, .max = MAX_RAILS - 1, OPTIONAL),
		       M(ping_terms.lane, "lane", NUMBER, .max = IPC_MAX_LANES - 1, OPTIONAL),
		       M(ping_terms.hold_us, "hold_us", NUMBER, .max = PING_MAX_HOLD_US,
			 OPTIONAL))},
	[MESSAGE_PING_READY] = {"ping_ready",
				TABLE(ABOUT, ERROR(OPTIONAL),
				      M(ping_answerer.knows_terms, "knows_terms", FLAG, OPTIONAL),
				      M(ping_answerer.malformed, "malformed", ID, OPTIONAL))},
	[MESSAGE_PING_CLOSE] = {"ping_close", TABLE(ABOUT)},
};

/* Takes the object. `but` may be NULL. */
static char *
encode(const struct field *fields, const struct field *but, const struct message *message,
       json_t *object)
{
	char *text;

	fields_encode(fields, message, object);
	for (; but != NULL && but->key != NULL; but++) {
		json_object_del(object, but->key);
	}
	text = must_have(json_dumps(object, JSON_COMPACT));
	json_decref(object);
	return text;
}

char *
message_encode(const struct message *message)
{
	return encode(types[message->type].fields, NULL, message,
		      json_pack("{ss}", "type", types[message->type].name));
}

char *
message_encode_plan(const struct message *message, char **shared)
{
	char *own = encode(receiver_fields, NULL, message, json_object()), *text;

	if (*shared == NULL) {
		*shared = encode(plan_fields, receiver_fields, message,
				 json_pack("{ss}", "type", types[MESSAGE_PLAN].name));
	}
	own[strlen(own) - 1] = ',';
	text = must_alloc(1, strlen(own) + strlen(*shared));
	sprintf(text, "%s%s", own, *shared + 1);
	free(own);
	return text;
}

static bool
lanes_are_possible(const struct plan *plan)
{
	const struct daemon_info *nodes = plan->nodes.items;
	bool has_rails = plan->features & FEATURE_RAILS;

	for (uint32_t node = 0; has_rails && node < plan->nodes.count; node++) {
		if (nodes[node].rails.count == 0 || plan->with_switch) {
			return false;
		}
	}
	return plan->lanes <= IPC_MAX_LANES ||
	       (plan->features & FEATURE_MANY_LANES && !plan->with_switch);
}

bool
message_decode(const char *text, size_t bytes, struct message *message)
{
	json_t *object = json_loadb(text, bytes, 0, NULL);
	const char *name = json_string_value(json_object_get(object, "type"));
	bool valid;

	memset(message, 0, sizeof(*message));
	for (enum message_type type = 0; name != NULL && type < MESSAGE_TYPES; type++) {
		if (strcmp(name, types[type].name) == 0) {
			message->type = type;
		}
	}
	valid = name != NULL && fields_decode(types[message->type].fields, object, message);
	json_decref(object);
	if (message->failure.kind >= FAILURE_KINDS) {
		message->failure.kind = FAILURE_OTHER; /* a later release's */
	}
	/* What no one field shows. */
	if (message->type == MESSAGE_HELLO && endpoint_is_set(&message->hello.info.endpoint)) {
		valid &= message->hello.info.mtu >= GROUP_MIN_MTU;
	} else if (message->type == MESSAGE_ENROL) {
		valid &= message->enrol.rank < message->enrol.size;
	} else if (message->type == MESSAGE_PLAN) {
		valid &= message->plan.self < message->plan.nodes.count &&
			 (message->plan.features & ~PROTOCOL_FEATURES) == 0 &&
			 lanes_are_possible(&message->plan);
	}
	return valid;
}

void
message_release(struct message *message)
{
	fields_release(types[message->type].fields, message);
}
