/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Sizes are in bytes, and time in nanoseconds. Code that must not read a clock includes this
 * instead of clock.h.
 */
#pragma once

#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define IPC_CACHE_LINE 64 /* part of the layout in rings.h */

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define NEVER UINT64_MAX
