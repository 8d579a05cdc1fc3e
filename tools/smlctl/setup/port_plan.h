/* SPDX-License-Identifier: Apache-2.0 */
/* The device, address and MTU that set-up gives a port. */
#pragma once

#include "tools/smlctl/setup/draft.h"

/* Returns an exit_code. */
int port_plan(struct draft *draft);
