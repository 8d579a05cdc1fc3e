/* SPDX-License-Identifier: Apache-2.0 */
/* Starts DPDK as the settings ask: memory, the one device, and an lcore for each worker. */
#pragma once

#include "core/error.h"
#include "core/settings.h"

/* The calling thread becomes the control thread, lcore 0. Worker w is lcore w + 1. */
int eal_start(const struct settings *settings, struct error *error);
void eal_stop(void);
