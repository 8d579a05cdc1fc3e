/* SPDX-License-Identifier: Apache-2.0 */
/* The messages between control threads. docs/protocol.md says who sends each, and when. */
#pragma once

#include "control/peer/fields.h"
#include "control/self.h"
#include "plan/failure.h"

#define PEER_ADDRESS_BYTES 272 /* a host name and a port */
#define NONCE_BYTES 16

enum message_type {
	MESSAGE_UNKNOWN, /* from a later release */
	MESSAGE_HELLO,
	MESSAGE_ALIVE,

	/* To the rendezvous. */
	MESSAGE_ENROL,
	MESSAGE_WITHDRAW,
	MESSAGE_PLAN_READY,
	MESSAGE_PLAN_FAILED,

	/* From the rendezvous. */
	MESSAGE_REFUSE,
	MESSAGE_PLAN,
	MESSAGE_REGISTER,
	MESSAGE_START,
	MESSAGE_ABANDON,

	/* Between the nodes of a group. */
	MESSAGE_FAILED,
	MESSAGE_DEPARTED,
	MESSAGE_DONE,
	MESSAGE_WHO_IS_LATE,
	MESSAGE_LATE,
	MESSAGE_SURVIVOR,
	MESSAGE_AGGREGATOR_LOST,
	MESSAGE_AGGREGATOR_DRAINING,
	MESSAGE_AGGREGATOR_SERVING,
	MESSAGE_AGGREGATOR_ADDED,

	/* For smlctl. */
	MESSAGE_SURVEY,
	MESSAGE_REPORT,
	MESSAGE_PING_OPEN,
	MESSAGE_PING_READY,
	MESSAGE_PING_CLOSE,

	MESSAGE_TYPES,
};

struct hello {
	struct daemon_info info;
	char nonce[2 * NONCE_BYTES + 1]; /* hexadecimal; empty without a cluster key */
};

/* What all hosts must agree on to share a switch. All zero on a host that has none. */
struct switch_settings {
	uint32_t threads, max_outstanding_packets, packet_elements, worker_port, stock_workers;
};

struct switch_offer {
	uint32_t offload; /* an enum ipc_offload */
	struct switch_settings settings;
};

struct enrol {
	char name[IPC_NAME_BYTES];
	char secret[IPC_SECRET_BYTES];
	uint32_t user;
	uint32_t rank;
	uint32_t size;
	uint32_t features;	 /* its library's IPC_FEATURES */
	uint32_t offload;	 /* to aggregators; an enum ipc_offload */
	struct list aggregators; /* of char[PEER_ADDRESS_BYTES] */
	struct switch_offer switch_offer;
	char no_rdma[IPC_ERROR_BYTES]; /* why its daemon cannot use the RDMA that it has */
};

struct plan {
	char name[IPC_NAME_BYTES];
	char notes[IPC_ERROR_BYTES];	    /* what the rendezvous left out, and why */
	char rdma_failure[IPC_ERROR_BYTES]; /* of the plan before, which this one replaces */
	uint32_t version;
	uint32_t features;
	uint32_t lanes;
	uint32_t mtu;
	uint64_t salt[2]; /* for a sealed group's key */
	bool with_switch;
	bool sums_in_racks;
	bool requires_aggregator;
	uint32_t added_nodes;	   /* to the running group; the receiver is the last of them */
	uint64_t lost_aggregators; /* a mask */
	struct list nodes; /* of struct daemon_info, with its id, names, endpoint and speed */
	struct list host_of_rank; /* of uint32_t */
	uint32_t self;		  /* the receiver's node */
	struct list tickets;	  /* of uint64_t: the receiver's ranks, in their order */
};

#define PING_MAX_HOLD_US 200000

/* What the asking end of a ping wants. The first release ignores them, as if all were 0. */
struct ping_terms {
	uint32_t rail;	  /* at both ends */
	uint32_t lane;	  /* for the answers */
	uint32_t hold_us; /* before each answer */
};

struct ping_answerer {
	bool knows_terms;   /* and returns each probe's payload */
	uint64_t malformed; /* frames that its rail has dropped so far */
};

/* Each type uses some of these fields; the tables in message.c say which. */
struct message {
	enum message_type type;
	uint64_t id; /* a group's, a ping's, or the ticket of a rank's join */
	struct failure failure;
	uint32_t rank;
	uint32_t op;
	uint32_t blamed; /* a node, NO_NODE or NODE_SWITCH */
	uint32_t survey; /* its number at the daemon that asks */
	union {
		struct hello hello;
		struct daemon_info daemon;
		struct enrol enrol;
		struct plan plan;
		struct ping_terms ping_terms;
		struct ping_answerer ping_answerer;
		struct list ranks; /* of uint32_t */
		json_t *report;
	};
};

/* Returns JSON for the caller to free. */
char *message_encode(const struct message *message);

/* The same for one of a group's plans. The first call fills `shared`, which the caller frees. */
char *message_encode_plan(const struct message *message, char **shared);

/* False if it is malformed. Either way, message_release() must follow. */
bool message_decode(const char *text, size_t bytes, struct message *message);
void message_release(struct message *message);
