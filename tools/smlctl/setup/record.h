/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What set-up found and chose for one instance, stored as STATE_FOLDER/UNIT.json before the first
 * change. Booting repeats the set-up from it, and teardown undoes the set-up from it.
 * tests/smlctl/record-v1.json is a sample of version 1, which every later smlctl must read. A file
 * has version 2 only while it lists further NICs.
 */
#pragma once

#include "tools/smlctl/host/config.h"

#include <jansson.h>
#include <stdbool.h>

enum mode {
	MODE_VFIO,	 /* the device leaves the kernel */
	MODE_BIFURCATED, /* DPDK drives queues of a device that the kernel keeps */
	MODE_SHARED,	 /* frames pass through the kernel's interface */
	MODE_COUNT,
};

/* Of one NIC. Those of an instance share their config. */
struct record {
	const char *instance;
	int port; /* see config_port_section() */
	enum mode mode;
	const char *device; /* the daemon's PCI device; "" for an interface without one */
	bool vf;	    /* device is a virtual function that set-up made of the NIC */
	bool no_iommu;
	bool complete; /* set-up once ran to its end */

	/* As they were found. */
	json_t *nic;	   /* see nic_describe() */
	bool had_no_iommu; /* VFIO's no-IOMMU mode was on */
	bool service_enabled;
	bool service_active;

	json_t *config; /* see config_plan() */
};

struct record_list {
	int count;
	struct record all[MAX_PORTS]; /* by ascending port */
};

const char *mode_name(enum mode mode);

/* The instances that are set up. */
json_t *record_instances(void);

/* These return an exit_code and have printed the reason for a failure. */
int record_load(const char *instance, struct record_list *list);
int record_save(const struct record *record);

/* The instance's NICs as they will be once this record is saved. */
int record_with_others(const struct record *record, struct record_list *list);

/* The first NIC takes the whole file with it. */
int record_remove(const struct record *record);

/* By an interface's name or a PCI address. record->instance is NULL if no set-up has that NIC. */
int record_find(const char *nic, struct record *record);

/* Whether another NIC needs no-IOMMU mode; if so, *had is what that one found. */
bool record_others_use_no_iommu(const struct record *record, bool *had);
