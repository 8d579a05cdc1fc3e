/* SPDX-License-Identifier: Apache-2.0 */
/* How daemons describe themselves to each other. */
#pragma once

#include "control/control.h"

/* Fills control->self. */
void identity_init(struct control *control);

/* Brings its addresses and speed up to date. */
void identity_refresh(struct control *control);

/* The greeting that opens a connection. */
json_t *identity_hello(struct control *control);

/* Checks a greeting from the network. -EPROTONOSUPPORT if no protocol version is shared. */
int identity_parse(const struct control *control, json_t *hello, struct daemon_info *info,
		   struct error *error);
