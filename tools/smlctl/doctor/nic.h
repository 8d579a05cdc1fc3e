/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "tools/smlctl/doctor/target.h"

/* IOMMU, driver, permissions, link, MTU and write combining. */
void check_nic(struct target *target);

/* Whether the daemon may open it. sandbox_fix is the command for a unit that hides it. */
void check_device_file(struct target *target, const char *path, const char *device_class,
		       const char *sandbox_fix);
