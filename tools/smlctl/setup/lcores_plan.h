/* SPDX-License-Identifier: Apache-2.0 */
/* The CPUs that set-up gives a daemon. */
#pragma once

#include "tools/smlctl/setup/draft.h"

/* `planned` has the draft's values, with its ports as they will be. Returns an exit_code. */
int lcores_plan(struct draft *draft, const json_t *planned);
