/* SPDX-License-Identifier: Apache-2.0 */
/* Finds the sockets that a virtual device's driver opened and offers no call for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Stores the process's descriptors that match, lowest first, and returns how many. */
uint32_t driver_sockets_find(bool (*matches)(int fd, const void *wanted), const void *wanted,
			     int *fds, uint32_t max_fds);
