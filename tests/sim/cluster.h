/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Daemons in virtual time. Each runs the real control plane, lanes and lcore turn. The network, TCP
 * and the scheduler are models. Nobody polls without having been woken, so a lost wake-up is a
 * hang.
 */
#pragma once

#include "control/control.h"
#include "events.h"
#include "lcore/worker.h"

#include <sys/queue.h>

#define ANY_NODE UINT32_MAX
#define FRAME_OVERHEAD_BYTES 42 /* Ethernet, IP and UDP */
#define MAX_CUTS 4
#define MAX_RACKS 32
#define FIRST_IP 0x0a000001 /* node 0's, for data and control alike */
#define RAIL_IP_SHIFT 16    /* a further rail's address has its number there */

/* What holds for the whole cluster. Zero means none, except for queue_packets. */
struct conditions {
	uint32_t latency_ns;
	uint32_t jitter_ns;	    /* for each packet */
	uint32_t flow_skew_ns;	    /* for each source port */
	uint32_t message_jitter_ns; /* for each TCP segment */
	uint32_t stated_mbps;	    /* what NICs claim, as virtual ones do; 0: the truth */
	uint32_t uplink_mbps;	    /* of each rack, each way */
	uint32_t uplink_latency_ns; /* from one rack to another, for data */
	uint32_t queue_packets;
	uint32_t mark_packets;	/* in a queue, above which ECN marks */
	uint32_t cross_percent; /* of each port, taken by bursts of other traffic */
	uint32_t loss_percent;	/* of data */
	uint32_t duplicate_percent;
	uint32_t empty_pool_percent; /* of an lcore's turns */
	uint32_t pause_ns;	     /* the longest that a thread usually takes to react */
	bool never_preempted;	     /* otherwise a thread now and then takes far longer */
	bool rails_apart;	     /* a rail reaches only those of its own number */
	uint32_t first_op;	     /* where each group starts to count */
	uint32_t first_number;	     /* the low half of each id, where links start to count */
};

enum traffic { TRAFFIC_DATA = 1, TRAFFIC_CONTROL = 2, TRAFFIC_ALL = 3 };

/* What the network drops. A TCP connection needs both directions. */
struct cut {
	uint32_t from, to; /* or ANY_NODE */
	enum traffic traffic;
	uint32_t above_bytes;  /* of a UDP payload */
	uint32_t spared_lanes; /* a mask */
	bool only_dialled;     /* spares the connections that `to` dialled */
};

/* One of a machine's NICs, and its port on the switch. */
struct nic {
	struct node *node;
	uint32_t index;
	bool drops_sent, drops_received;
	bool is_down; /* both, and its daemon is told */
	uint64_t sending_until_ns, receiving_until_ns;
	uint64_t cross_ns; /* when other traffic's next burst reaches its port */
	uint64_t bytes_sent;
};

/* One direction of a rack's link to the spine. */
struct uplink {
	uint64_t busy_until_ns;
	uint64_t bytes;
};

struct rack {
	struct uplink out, in;
};

/* A machine. Changes take effect when its daemon next starts. */
struct node {
	struct cluster *cluster;
	uint32_t index;
	char name[16];
	char address[24];
	struct settings settings;
	struct daemon_info info; /* its versions, features and address */
	const struct cluster_key *key;
	struct rack *rack; /* NULL: none of the nodes has one */
	uint32_t buffers;  /* that each lcore may hold */
	bool has_port;
	bool zero_copy;

	struct daemon *daemon; /* NULL while none runs */
	bool is_off;
	struct nic nics[MAX_RAILS];
};

struct frame {
	struct packet packet;
	STAILQ_ENTRY(frame) entry;
	const struct nic_queue *queue; /* that must take it back */
	struct nic *to;
	uint8_t data[];
};

struct nic_queue {
	struct transport_queue base;
	struct core *core;
	struct nic *nic;
	STAILQ_HEAD(, frame) inbox;
	uint32_t held; /* packets that lanes own */
};

struct nic_transport {
	struct transport base;
	struct daemon *daemon;
	struct nic *nic;
};

/* An lcore and its transport queues. */
struct core {
	struct nic_queue queues[MAX_RAILS]; /* by rail; it uses only some */
	struct daemon *daemon;
	struct worker worker;
	uint32_t pool_left; /* in this turn */
	uint64_t timer_ns;
	bool scheduled;
};

enum daemon_state { DAEMON_RUNNING, DAEMON_FROZEN, DAEMON_DEAD };

/* One run of smld. It stays allocated until the cluster closes, since events may name it. */
struct daemon {
	struct lcores lcores;
	SLIST_ENTRY(daemon) entry;
	struct node *node;
	enum daemon_state state;
	struct control control;
	struct nic_transport transports[MAX_RAILS];
	struct peer_io peer_io;
	struct core *cores;
	STAILQ_HEAD(, errand) errands; /* for its control thread */
	uint32_t paths;		       /* open now */
	bool scheduled;
};

struct cluster {
	uint64_t random;
	bool verbose;
	struct events events;
	struct conditions conditions;
	struct cut cuts[MAX_CUTS];
	uint32_t cut_count;
	struct node *nodes;
	uint32_t node_count;
	struct rack racks[MAX_RACKS];
	bool sums_in_racks; /* every job asks to */
	SLIST_HEAD(, daemon) daemons;
	SLIST_HEAD(, connection) connections;

	uint64_t last_work_ns; /* of any lane, or the last posting */
	uint64_t last_sent_ns; /* of any packet */
	uint64_t packets;
	uint64_t dropped;      /* by full queues */
	void (*explain)(void); /* prints more about a broken rule; may be NULL */
};

/* ---- cluster.c ---- */

/* A clean 10 Gb/s network, and default settings. No daemon runs yet. One cluster at a time. */
struct cluster *cluster_open(uint32_t nodes, uint64_t seed);

/* Stops every daemon, and checks that each gave everything back. */
void cluster_close(struct cluster *cluster);

/* Starts the daemons that are not running. */
void cluster_start(struct cluster *cluster);

/* Makes every host list the nodes from `first` on as aggregators. */
void cluster_use_aggregators(struct cluster *cluster, uint32_t first);

/* Gives a node that many NICs like its first, in a subnet each or all in one. */
void node_set_rails(struct node *node, uint32_t count, bool one_subnet);

void node_set_rack(struct node *node, uint32_t rack);

/* The protocol features that every node has. */
uint32_t cluster_features(const struct cluster *cluster);

/* Gives every node the same key, and makes it ask for sealing. */
void cluster_seal(struct cluster *cluster);

void cluster_cut(struct cluster *cluster, struct cut cut);
void cluster_isolate(struct cluster *cluster, uint32_t node);

/* Removes the cuts, mends NICs, thaws frozen daemons, and starts dead ones. */
void cluster_heal(struct cluster *cluster);

void cluster_run_for(struct cluster *cluster, uint64_t duration_ns);

/* How long a thread takes to react this time. */
uint64_t cluster_pause_ns(struct cluster *cluster);

void cluster_trace(const struct cluster *cluster, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Ends the process. */
_Noreturn void cluster_broken(const struct cluster *cluster, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

static inline uint64_t
cluster_now_ns(const struct cluster *cluster)
{
	return cluster->events.now_ns;
}

/* ---- daemon.c ---- */

enum death {
	DEATH_STOPPED, /* SIGTERM */
	DEATH_KILLED,  /* SIGKILL */
	DEATH_FROZEN,  /* SIGSTOP */
	DEATH_POWER,   /* the machine is gone, so its connections are not even reset */
	DEATHS,
};

void node_start(struct node *node);
void node_strike(struct node *node, enum death death);
void daemon_thaw(struct daemon *daemon);
void daemon_free(struct daemon *daemon);

/* Queues the handler for the control thread. On a dead daemon it runs at once, to clean up. */
void daemon_send(struct daemon *daemon, event_handler *handler, void *subject, uint64_t argument);

/* ---- core.c ---- */

void core_start(struct daemon *daemon, uint32_t index);
void core_wake(struct core *core);

/* Only for the cores of a dead daemon. */
void core_take_mail(struct core *core);
void core_stop(struct core *core);

/* ---- network.c ---- */

extern const struct transport_ops network_ops;

/* ---- connection.c ---- */

extern const struct peer_io connection_io;

/* Both ends see a reset. */
void connection_reset(struct peer *peer);

/* A stranger connects, sends these bytes and hangs up. */
void connection_intrude(struct daemon *daemon, const void *data, size_t bytes);

void connections_free(struct cluster *cluster);
