/* SPDX-License-Identifier: Apache-2.0 */
/* The daemon's systemd unit. Functions that return an int return an exit_code. */
#pragma once

#include "tools/smlctl/setup/record.h"

/* Fails unless systemd has the unit. Notes in the record whether it is enabled and running. */
int service_inspect(struct record *record);

/* Writes the drop-in for the record's mode and the configuration's values, and enables the unit. */
int service_install(const struct record *record, const json_t *values);

/* Without restart, a running daemon goes on running. */
int service_start(const char *instance, bool restart);
int service_stop(const char *instance);

/* Removes the drop-in, and leaves the unit enabled only if it was before. */
int service_uninstall(const struct record *record);
