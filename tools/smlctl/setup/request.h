/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include <stdbool.h>

/* What `smlctl setup` was asked for. Absent options are NULL or 0. */
struct request {
	const char *nic;
	const char *instance;
	const char *address;
	const char *gateway;
	long mtu;
	long lcores;
	bool add;
	bool vf;
	bool no_iommu;
	bool shared;
	bool force;
};
