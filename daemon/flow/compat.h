/* SPDX-License-Identifier: Apache-2.0 */
/* DPDK as daemon/flow uses it, with whatever differs between releases 21.11 and 25.11. */
#pragma once

#include "ipc/clock.h"

/* DPDK defines this name too, as an int. */
#pragma push_macro("NS_PER_S")
#undef NS_PER_S
#include <rte_cycles.h>
#pragma pop_macro("NS_PER_S")

#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_mbuf.h>
#include <rte_version.h>

#if RTE_VERSION < RTE_VERSION_NUM(21, 11, 0, 0)
#error "sml needs DPDK 21.11 or later"
#endif

#define COMPAT_IS_AT_LEAST(year, month) (RTE_VERSION >= RTE_VERSION_NUM(year, month, 0, 0))
#define COMPAT_GVE_JOINS_BUFFERS COMPAT_IS_AT_LEAST(23, 7)
#define COMPAT_ENA_CAN_POLL COMPAT_IS_AT_LEAST(24, 3)
#define COMPAT_HAS_RECOVERY_EVENTS COMPAT_IS_AT_LEAST(22, 11)

/* DPDK wants a unique name for each ring and pool. The text lasts until the end of the block. */
#define UNIQUE_NAME(owner) compat_name(owner, (char[RTE_MEMZONE_NAMESIZE]){0})

static inline const char *
compat_name(const void *owner, char *name)
{
	snprintf(name, RTE_MEMZONE_NAMESIZE, "%p", owner);
	return name;
}

/* 21.11 has no accessors for a device, and later releases hide its fields. */
static inline const char *
compat_device_name(const struct rte_device *device)
{
#if COMPAT_IS_AT_LEAST(22, 11)
	return rte_dev_name(device);
#else
	return device->name;
#endif
}
