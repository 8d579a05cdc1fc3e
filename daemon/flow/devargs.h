/* SPDX-License-Identifier: Apache-2.0 */
/* port.device, a DPDK device string, taken apart and completed. */
#pragma once

#include "core/error.h"
#include "core/settings.h"

#include <net/if.h>
#include <sys/un.h>

/*
 * Both ends of a memif link must have the same number of queues, whatever their lcores: the driver
 * refuses a client with more, and a server with more reads rings that were never connected.
 */
#define MEMIF_QUEUES SETTINGS_MAX_LCORES

enum device_kind {
	DEVICE_NONE,
	DEVICE_PCI,
	DEVICE_OTHER_BUS,
	DEVICE_MEMIF, /* this kind and those below are virtual devices */
	DEVICE_AF_PACKET,
	DEVICE_TAP,
	DEVICE_OTHER_VIRTUAL,
};

struct devargs {
	enum device_kind kind;
	char name[64];		  /* a PCI address has its domain, in lower case */
	char text[1024];	  /* what DPDK is given */
	char interface[IFNAMSIZ]; /* the kernel interface beneath a virtual device, or "" */
	struct {
		char socket[sizeof(((struct sockaddr_un *)0)->sun_path)];
		bool is_file;
		bool is_server;
		bool copies; /* it is done with a frame when the burst returns */
	} memif;
	bool gso;	      /* our own argument to af_packet; see gso.h */
	uint32_t frame_bytes; /* what a buffer must hold for this device and MTU */
};

/* Arguments that the user gave are kept; the rest follow from the MTU and the lcores. */
int devargs_parse(const struct settings *settings, struct devargs *devargs, struct error *error);

static inline bool
devargs_is_virtual(const struct devargs *devargs)
{
	return devargs->kind >= DEVICE_MEMIF;
}

/* These drivers copy every frame, so no hardware reads the buffers. */
static inline bool
devargs_copies_frames(const struct devargs *devargs)
{
	return devargs_is_virtual(devargs) && devargs->kind != DEVICE_OTHER_VIRTUAL;
}
