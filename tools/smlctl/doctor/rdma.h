/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "tools/smlctl/doctor/target.h"

/* For each port.device that is "verbs": the library, the device, its port and GIDs, and memlock. */
void check_rdma(struct target *target);
