/* SPDX-License-Identifier: Apache-2.0 */
/* What set-up puts into the daemon's configuration file, and what teardown takes out again. */
#pragma once

#include "tools/smlctl/host/network.h"
#include "tools/smlctl/setup/record.h"
#include "tools/smlctl/setup/request.h"

/*
 * Gives the next record->config: {original, written, keys: {KEY: {before, after}}}, with the file's
 * text without and with the set-up, and literals or null. An option counts most, then what the file
 * says already, then what the NIC had. Changes nothing, and returns an exit_code like the others.
 */
int config_plan(const struct network *network, const struct record *record,
		const struct request *request, json_t **plan);

/* The same for the daemon without this NIC, which is not its first. */
int config_plan_removal(const struct record *record, json_t **plan);

int config_save(const struct record *record);

/* Takes back each setting that nobody has changed since, and keeps all other edits. */
int config_undo(const struct record *record);
