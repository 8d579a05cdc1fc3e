/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "tools/smlctl/setup/record.h"

/* Undoes all or any first part of a set-up. After a failure the record stays, for another try. */
int teardown_undo(const struct record *record);
