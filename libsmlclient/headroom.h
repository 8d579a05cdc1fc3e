/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include <stdint.h>

/*
 * The bytes that this process can still take before the machine or one of its cgroups runs out,
 * which the kernel would answer by killing something. UINT64_MAX if unknown. root is put before
 * /proc and /sys.
 */
uint64_t memory_headroom(const char *root);
