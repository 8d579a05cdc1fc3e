/* SPDX-License-Identifier: Apache-2.0 */
/* Virtual time: callbacks run in order of their time, then of their scheduling. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void event_handler(void *subject, uint64_t argument);

struct events {
	uint64_t now_ns;
	uint64_t scheduled;
	struct event *heap;
	size_t count;
	size_t capacity;
};

void events_add(struct events *events, uint64_t delay_ns, event_handler *handler, void *subject,
		uint64_t argument);

/* False if none is left. */
bool events_run_next(struct events *events);
