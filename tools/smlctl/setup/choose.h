/* SPDX-License-Identifier: Apache-2.0 */
/* Decides how a NIC is to be used, and whether it may be. Nothing is changed yet. */
#pragma once

#include "tools/smlctl/host/network.h"
#include "tools/smlctl/setup/record.h"
#include "tools/smlctl/setup/request.h"

/*
 * Gives the NIC's stored record, or a new one, whose config is NULL for a daemon's first NIC.
 * Returns an exit_code.
 */
int choose_setup(const struct network *network, const struct request *request,
		 struct record *record);
