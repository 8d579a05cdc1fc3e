/* SPDX-License-Identifier: Apache-2.0 */
/* Memory to share with a client, sealed so that it cannot shrink under the lcores. */
#pragma once

#include <stdint.h>

/* Starts as one hole. Returns the mapping, to be freed with munmap(), or NULL with errno set. */
void *shared_memory_create(const char *name, uint64_t bytes, int *fd);

/* Spares the lcores the page faults, where the kernel can. */
void shared_memory_prefault(uint8_t *start, uint64_t bytes);
