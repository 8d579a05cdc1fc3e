/* SPDX-License-Identifier: Apache-2.0 */
/*
 * All that the library needs from an accelerator. Another vendor is one more of these tables.
 * Functions that return int give 0, or a negative errno with this thread's last error set.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define DEVICE_MAX_STRIDE_BYTES INT32_MAX /* in a copy of several rows */

/* Rows of equal length between device memory and pinned memory. */
struct device_copy {
	bool to_device;
	char *device;
	char *host;
	uint64_t bytes; /* of one row */
	uint32_t rows;
	uint64_t device_stride;
	uint64_t host_stride;
};

struct device_driver {
	/* False, and cheap, in a process that has not loaded the vendor's library. */
	bool (*owns)(const void *pointer);

	/* Finds the context that a stream works in. pointer is device memory, or NULL. */
	int (*find_context)(void *stream, const void *pointer, void **context);

	/* The functions below are called between these two. */
	int (*enter)(void *context);
	void (*leave)(void);

	/* Whether the stream records commands for a graph, where it would otherwise run them. */
	int (*is_capturing)(void *stream, bool *is_capturing);

	/* Fails if the context will never run another command. */
	int (*check_context)(void);

	/* Waits for every stream. */
	void (*synchronize)(void);

	/* address: where the device sees the memory. */
	int (*pin)(void *memory, uint64_t bytes, uint64_t *address);
	void (*unpin)(void *memory);

	/* These queue a command. wait() holds the stream until *address >= value. */
	int (*copy)(void *stream, const struct device_copy *copy);
	int (*wait)(void *stream, uint64_t address, uint32_t value);
	int (*write)(void *stream, uint64_t address, uint32_t value);
};

extern const struct device_driver cuda_driver, hip_driver;
