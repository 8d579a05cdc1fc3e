/* SPDX-License-Identifier: Apache-2.0 */
/* Where a join meets: a token's address, and what replaces a wrong address or a missing port. */
#pragma once

#include "libsmlclient/client.h"
#include "libsmlclient/options.h"

/* Private daemons have no fixed port, so without a token they derive one from the group's name. */
void meeting_choose_port(const struct sml_client *client, struct options *options);

/* -ENXIO if the token is another host's, but its address leads to this one. */
int meeting_check_token(const struct sml_client *client, const struct ipc_join *join);

/* After -ENXIO: aims at the token's port on the known host, if that has not been tried. */
bool meeting_try_elsewhere(struct options *options);
