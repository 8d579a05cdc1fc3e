/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The configuration after checking, constant but for settings_reload(). A field's path is its key:
 * settings.port.mtu is `port: { mtu = 9000; };`. Strings are never NULL, and "" means unset.
 */
#pragma once

#include "util/address.h"
#include "util/error.h"
#include "util/log.h"

#include <stdbool.h>
#include <stdint.h>

#define CONTROL_PORT 7730
#define SETTINGS_MAX_PORTS 16
#define SETTINGS_MAX_LCORES 16 /* of one port */
#define DAEMON_MAX_LCORES 64
#define SETTINGS_MAX_AGGREGATORS 64
#define SETTINGS_MAX_EAL_ARGS 32
#define UDP_DEVICE "udp"     /* the port.device that stands for ordinary sockets */
#define VERBS_DEVICE "verbs" /* and for RDMA */

/* How a NIC sorts packets into the lcores' queues. Auto tries the others in this order. */
enum steering {
	STEERING_AUTO,
	STEERING_ISOLATED,
	STEERING_RULES,
	STEERING_REDUCED,
	STEERING_RSS,
	STEERING_SINGLE,
	STEERING_COUNT,
};

extern const char *const steering_names[STEERING_COUNT];

enum choice { CHOICE_AUTO, CHOICE_YES, CHOICE_NO }; /* "auto", true or false */

struct subnet_address {
	uint32_t ip; /* 0: unset */
	uint32_t prefix_bits;
};

struct port_settings {
	const char *device;	       /* ""; a PCI address, a DPDK vdev, "udp" or "verbs" */
	const char *kernel_interface;  /* ""; the kernel's side of a NIC that it shares */
	struct subnet_address address; /* "10.0.0.1/24" */
	uint32_t gateway;
	uint32_t mtu;	     /* 1500, or with "udp" and "verbs" 0: the device's */
	uint32_t vlan;	     /* 0: untagged */
	uint32_t dscp;	     /* 0 */
	uint32_t udp_port;   /* 7740; lane n listens on udp_port + n, for 16 lanes */
	uint32_t speed_mbps; /* 0: as the link reports */
	enum steering steering;
	enum choice packing; /* auto: while the network limits, unless the group is sealed */
	uint32_t section;    /* no key: the number in its section's name, or 0 */
	bool is_optional;    /* no key: a private daemon's last port, for RDMA; it can do without */
};

struct settings {
	const char *socket;	  /* IPC_DEFAULT_SOCKET */
	const char *socket_group; /* ""; the sockets have mode 0660, or 0666 for "*" */
	const char *host_name;	  /* in errors and statistics; "": the kernel's */
	const char *rack;	  /* "": as the environment says */
	enum log_level log_level; /* "info" */
	bool is_private;	  /* no key: a job has started this daemon for itself */
	struct error no_rdma;	  /* no key: why the optional port was left out */

	struct {
		struct ip_address listen; /* unset: every address */
		bool ipv4_only;		  /* no key: listen is "0.0.0.0" */
		uint32_t port;		  /* TCP; CONTROL_PORT, or 0 in a private daemon for any */
		struct ip_address advertise; /* unset: found from the routes */
		const char *key_file;	     /* ""; the cluster key */
		bool seal;		     /* false; true: only sealed groups may span hosts */
		uint32_t peer_timeout_ms;    /* 5000: a dead peer or path is reported within this */
	} control;

	union {
		struct port_settings port;
		/* That one, then those of port1, port2 and so on, without gaps. */
		struct port_settings ports[SETTINGS_MAX_PORTS];
	};

	struct {
		uint32_t count;			  /* as many as cpus, else 1 for each port */
		uint32_t cpus[DAEMON_MAX_LCORES]; /* empty: chosen near the NIC */
		uint32_t cpu_count;
		bool shared;	  /* false; true: lcores yield when idle, and cpus may repeat */
		uint32_t spin_us; /* 2000: how long an idle lcore polls before it sleeps */
	} lcores;

	struct {
		enum choice hugepages; /* auto: for a PCI device only */
		uint32_t buffers_mib;  /* 128: packet buffers, for each lcore */
		uint32_t window_kib;   /* 1024: a busy group's least credit on an lcore */
	} memory;

	struct {
		uint32_t heap_mib_per_client;  /* 131072 */
		uint32_t heap_mib_per_user;    /* 1048576 */
		uint32_t connections_per_user; /* 512 */
		uint32_t groups_per_user;      /* 16384; each local rank of a group counts */
	} limits;

	struct {
		bool serve;				   /* false: sum for other hosts' jobs */
		uint32_t budget_mib;			   /* 0: as much as memory.buffers_mib */
		const char *use[SETTINGS_MAX_AGGREGATORS]; /* "host" or "host:port" */
		uint32_t use_count;
	} aggregator;

	struct {
		const char *controller;		  /* ""; "host" or "host:port" (50099) */
		uint32_t packet_elements;	  /* 256, or 64 */
		uint32_t threads;		  /* 1: SwitchML's num_worker_threads, to 16 */
		uint32_t max_outstanding_packets; /* 256; rounded to a multiple of threads */
		uint32_t worker_port;		  /* 4000; thread t uses worker_port + t */
		uint32_t switch_port;		  /* 48864 */
		uint32_t stock_workers; /* 0: stock SwitchML workers, ranked after our hosts */
	} switchml;

	struct {
		uint32_t listen; /* an IPv4 address; "127.0.0.1" */
		uint32_t port;	 /* 0: off */
		bool groups;	 /* false; true: also each group's figures, by name */
	} metrics;

	struct {
		const char *args[SETTINGS_MAX_EAL_ARGS]; /* appended to DPDK's own */
		uint32_t arg_count;
	} eal;

	struct {
		double loss_percent; /* 0: received datagrams to drop at random */
	} testing;
};

extern const struct settings config_defaults;

struct lcore_range {
	uint32_t first;
	uint32_t count;
};

uint32_t settings_port_count(const struct settings *settings);

/*
 * Ports divide the lcores evenly and in order. Only if there are too few do they share any. No
 * group mixes RDMA with other ports, so each of the two kinds divides all the lcores.
 */
struct lcore_range settings_port_lcores(const struct settings *settings, uint32_t port);

bool port_is_udp(const struct port_settings *port);
bool port_is_verbs(const struct port_settings *port);
