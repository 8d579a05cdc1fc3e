/* SPDX-License-Identifier: Apache-2.0 */
/* port.device, a DPDK device string, taken apart and completed. */
#pragma once

#include "flow/nic.h"

#include <sys/un.h>

/*
 * Both ends of a memif link must have the same number of queues, whatever their lcores: the driver
 * refuses a client with more, and a server with more reads rings that were never connected.
 */
#define MEMIF_QUEUES SETTINGS_MAX_LCORES
/*
 * The client sizes the slots for both ends, and the driver garbles later frames once one has
 * spanned two slots. So a slot holds a frame of the largest MTU; what a frame leaves unused is
 * never touched.
 */
#define MEMIF_SLOT_BYTES 9664
#define SOCKET_PATH_BYTES sizeof(((struct sockaddr_un *)0)->sun_path)

enum device_kind { DEVICE_OTHER, DEVICE_PCI, DEVICE_MEMIF, DEVICE_TAP };

struct devargs {
	enum device_kind kind;
	bool is_virtual;
	bool copies_frames;	      /* the driver does, so no hardware reads the buffers */
	char name[NIC_NAME_BYTES];    /* a PCI address has its domain, in lower case */
	char text[NIC_DEVARGS_BYTES]; /* what DPDK is given */
	char interface[IFNAMSIZ];     /* the kernel interface beneath a virtual device, or "" */
	struct {
		char socket[SOCKET_PATH_BYTES];
		char driver_socket[SOCKET_PATH_BYTES]; /* between the driver and the relay */
		bool is_file;
		bool is_server;
		bool copies; /* not zero-copy=yes: frames lie in the rings' own slots */
	} memif;
};

/* Arguments that the user gave are kept; the rest follow from the MTU. */
int devargs_parse(const struct nic_config *config, struct devargs *devargs, struct error *error);
