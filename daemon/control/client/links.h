/* SPDX-License-Identifier: Apache-2.0 */
/* What a client is told of the daemon's ports. */
#pragma once

#include "control/self.h"

/* Fills in zeroed links. */
void links_describe(const struct self *self, struct ipc_links *links);
