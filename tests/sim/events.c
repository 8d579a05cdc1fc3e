/* SPDX-License-Identifier: Apache-2.0 */
#include "events.h"

#include <stdlib.h>

struct event {
	uint64_t at_ns;
	uint64_t order;
	event_handler *handler;
	void *subject;
	uint64_t argument;
};

static bool
is_before(const struct event *a, const struct event *b)
{
	return a->at_ns != b->at_ns ? a->at_ns < b->at_ns : a->order < b->order;
}

void
events_add(struct events *events, uint64_t delay_ns, event_handler *handler, void *subject,
	   uint64_t argument)
{
	struct event event = {events->now_ns + delay_ns, events->scheduled++, handler, subject,
			      argument};
	size_t at = events->count++;

	if (at == events->capacity) {
		events->capacity = 2 * at + 64;
		events->heap = reallocarray(events->heap, events->capacity, sizeof(event));
	}
	for (; at > 0 && is_before(&event, &events->heap[(at - 1) / 2]); at = (at - 1) / 2) {
		events->heap[at] = events->heap[(at - 1) / 2];
	}
	events->heap[at] = event;
}

bool
events_run_next(struct events *events)
{
	struct event *heap = events->heap;
	struct event next;
	size_t at = 0;

	if (events->count == 0) {
		return false;
	}
	next = heap[0];
	events->count--;
	for (size_t child = 1; child < events->count; at = child, child = 2 * at + 1) {
		child += child + 1 < events->count && is_before(&heap[child + 1], &heap[child]);
		if (!is_before(&heap[child], &heap[events->count])) {
			break;
		}
		heap[at] = heap[child];
	}
	heap[at] = heap[events->count];
	events->now_ns = next.at_ns;
	next.handler(next.subject, next.argument);
	return true;
}
