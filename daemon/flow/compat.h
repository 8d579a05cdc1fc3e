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

/* 21.11 has no accessors for a device, and later releases hide its fields. */
static inline const char *
compat_device_name(const struct rte_device *device)
{
#if RTE_VERSION < RTE_VERSION_NUM(22, 11, 0, 0)
	return device->name;
#else
	return rte_dev_name(device);
#endif
}
