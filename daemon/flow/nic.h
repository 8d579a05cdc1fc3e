/* SPDX-License-Identifier: Apache-2.0 */
/* The description of one NIC, and what a kind of transport provides to open it. */
#pragma once

#include "flow/transport.h"

#include <net/if.h>

#define FRAME_MAX_LINK_BYTES 18 /* Ethernet's header with a VLAN tag */
#define NIC_NAME_BYTES 64
#define NIC_DEVARGS_BYTES 1024

struct rte_kvargs;

struct port_range {
	uint16_t first;
	uint16_t count;
};

/* A transport keeps a copy. The strings must outlive it. */
struct nic_config {
	struct port_settings port;
	struct port_range switch_ports; /* lane n hears from a switch on the nth; may be empty */
	int numa_node;			/* as claimed */
	uint32_t lcores;
	uint32_t buffers_mib; /* for each lcore */
	double loss_percent;
};

/* A NIC that is this process's to use, and what DPDK must be started with for it. */
struct nic_claim {
	int numa_node; /* -1: unknown */
	bool is_pci;
	uint64_t dpdk_memory_mib;	  /* buffers that come from DPDK's own memory */
	char hardware[NIC_DEVARGS_BYTES]; /* a device to probe at start, or "" */
};

struct transport_kind {
	const char *prefixes[3]; /* of the port.device values that it takes; NULL ends them */

	/* Before DPDK starts: checks port.device and the NIC, and fills in the zeroed claim. */
	int (*claim)(const struct nic_config *config, struct nic_claim *claim, struct error *error);

	/* Sets *transport also on failure, for the caller to close. */
	int (*open)(const struct nic_config *config, struct transport **transport,
		    struct error *error);
};

/* Splits "name,key=value,...". The caller frees the arguments. NULL on failure. */
struct rte_kvargs *nic_parse_device(const char *device, char name[NIC_NAME_BYTES],
				    struct error *error);
const char *nic_argument(const struct rte_kvargs *arguments, const char *key,
			 const char *otherwise);

/* Copies the name of a kernel interface that an argument gives, or "". */
int nic_interface_argument(const struct rte_kvargs *arguments, const char *key,
			   char interface[IFNAMSIZ], struct error *error);

/*
 * Keeps other daemons off the resource that `what` names, until the process ends. Unless interface
 * is "", also finds it and its NUMA node.
 */
int nic_claim(const char *what, const char *interface, struct nic_claim *claim,
	      struct error *error);
