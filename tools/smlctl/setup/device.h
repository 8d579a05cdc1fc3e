/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The part of a set-up that a reboot undoes: hugepages, the virtual function, modules and the
 * driver. Each function does only what is still to do, and returns an exit_code.
 */
#pragma once

#include "tools/smlctl/setup/record.h"

/* Where the NIC's first virtual function is, or is expected to appear. */
const char *device_vf_address(const char *parent);

/* Sets record->device. */
int device_create_vf(struct record *record);

/* This NIC and the instance's others. values is the daemon's configuration. */
int device_acquire(const struct record *record, const json_t *values);
int device_release(const struct record *record);
