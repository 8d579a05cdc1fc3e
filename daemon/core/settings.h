/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The configuration after checking, constant while the daemon runs. A field's path is its key:
 * settings.port.mtu is `port: { mtu = 9000; };`. Strings are never NULL, and "" means unset.
 */
#pragma once

#include "core/log.h"

#include <stdbool.h>
#include <stdint.h>

#define SETTINGS_MAX_LCORES 16
#define SETTINGS_MAX_AGGREGATORS 64
#define SETTINGS_MAX_EAL_ARGS 32

/* The steering ladder, best rung first. */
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

struct settings {
	const char *socket;	  /* IPC_DEFAULT_SOCKET */
	const char *socket_group; /* ""; the sockets have mode 0660, or 0666 for "*" */
	const char *host_name;	  /* in errors and statistics; "": the kernel's */
	enum log_level log_level; /* "info" */

	struct {
		uint32_t listen;	  /* an IPv4 address; "0.0.0.0" */
		uint32_t port;		  /* TCP; 7730 */
		uint32_t advertise;	  /* an IPv4 address; unset: found from the routes */
		const char *key_file;	  /* ""; the cluster key */
		uint32_t peer_timeout_ms; /* 5000: a dead peer or path is reported within this */
	} control;

	struct {
		const char *device; /* ""; a PCI address or a DPDK vdev, with any arguments */
		const char *kernel_interface;  /* ""; the kernel's side of a NIC that it shares */
		struct subnet_address address; /* "10.0.0.1/24" */
		uint32_t gateway;
		uint32_t mtu;	     /* 1500; 576 to 9600 */
		uint32_t vlan;	     /* 0: untagged */
		uint32_t dscp;	     /* 0 */
		uint32_t udp_port;   /* 7740; lane n listens on udp_port + n, for 16 lanes */
		uint32_t speed_mbps; /* 0: as the link reports */
		enum steering steering;
	} port;

	struct {
		uint32_t count;			    /* 1, or as many as cpus */
		uint32_t cpus[SETTINGS_MAX_LCORES]; /* empty: chosen near the NIC */
		uint32_t cpu_count;
		bool shared;	  /* false; true: lcores yield when idle, and cpus may repeat */
		uint32_t spin_us; /* 2000: how long an idle lcore polls before it sleeps */
	} lcores;

	struct {
		enum choice hugepages; /* auto: for a PCI device only */
		uint32_t buffers_mib;  /* 128: packet buffers, for each lcore */
		uint32_t window_kib;   /* 1024: a group's data in flight on an lcore */
	} memory;

	struct {
		uint32_t heap_mib_per_client;  /* 131072 */
		uint32_t heap_mib_per_user;    /* 1048576 */
		uint32_t connections_per_user; /* 512 */
		uint32_t groups_per_user;      /* 4096; each local rank of a group counts */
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
