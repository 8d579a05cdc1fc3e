/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "tools/smlctl/setup/record.h"

/* Undoes all or any first part of a set-up. After a failure the record stays, for another try. */
int teardown_undo(const struct record *record);

/* Of a NIC that is not its daemon's first. The record's config and `text` are those without it. */
int teardown_further(const struct record *record, const char *text);
