/* SPDX-License-Identifier: Apache-2.0 */
/* Finds out what this daemon tells others about itself. */
#pragma once

#include "control/self.h"

/* Fills self->info from the settings, the lcores, the transport and the kernel. */
void identity_init(struct self *self);

/* Brings its addresses and speed up to date. */
void identity_refresh(struct self *self);

/* Whether each connection decides which address this daemon gives. */
bool identity_follows_routes(const struct settings *settings);

/* What it says on a connection whose near end has this address. */
struct daemon_info identity_at(const struct self *self, const struct sockaddr *local);

/* The part of identity_refresh() that asks only the transports. */
void identity_describe_ports(struct self *self);
