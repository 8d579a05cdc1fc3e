/* SPDX-License-Identifier: Apache-2.0 */
/* sml_post(): gives a checked call its staging memory and its place in the queue. */
#include "libsmlclient/abort.h"
#include "libsmlclient/arguments.h"
#include "libsmlclient/device/stream.h"
#include "libsmlclient/progress.h"
#include "libsmlclient/staging.h"
#include "libsmlclient/wait.h"

#define MIN_ARENA_BYTES (2 * MIB)

/* The least window stays in the cache between the copy and the daemon's read. */
#define MIN_WINDOW_BYTES MIB
#define MAX_WINDOW_BYTES (32 * MIB)
#define STEP_BYTES (256 * KIB)

/* Data stays in the window for one round trip, and for longer with queues or loss. */
#define WINDOW_ROUND_TRIPS 3

/* A transfer may wait long for its peer, so it shares its space with nothing. */
static int
reserve_transfer_space(struct sml_request *request)
{
	int rc = heap_alloc(request->heap, request->staging.bytes, false, &request->block);

	if (rc == 0) {
		staging_place(request, request->block->extent);
	}
	return rc;
}

/* The arena holds two of the largest collective, so that one can start while another ends. */
static int
reserve_collective_space(struct sml_request *request)
{
	struct sml_group *group = request->group;
	uint64_t bytes = MAX(2 * request->staging.bytes, MIN_ARENA_BYTES);

	if (bytes <= group->arena_bytes) {
		return 0;
	}
	return heap_alloc(&group->client->heap, roundup(bytes, HEAP_GRANULE), false,
			  &request->arena);
}

/* On success the group's lock is held. */
static int
enqueue(struct sml_request *request)
{
	struct sml_group *group = request->group;
	int rc = 0;

	group_lock(group);
	if (group->failure.code != 0) {
		rc = failure_raise(&group->failure);
	} else if (request->is_async || request->channel != NULL) {
		rc = wait_start_thread(group, wait_in_background);
	}
	if (rc != 0) {
		group_unlock(group);
		return rc;
	}
	if (request->arena != NULL) {
		group->arena_bytes = request->arena->extent.bytes;
	}
	progress_add(group, request);
	return 0;
}

static int
reserve_window(struct sml_request *request, uint64_t bytes)
{
	request->staging = (struct staging){0};
	staging_plan(request, (struct staging_sizes){bytes, STEP_BYTES});
	if (request->staging.bytes == 0) {
		return 0;
	}
	return call_is_transfer(&request->call) ? reserve_transfer_space(request)
						: reserve_collective_space(request);
}

static int
post_on_host(struct sml_request *request)
{
	uint64_t bytes = (uint64_t)WINDOW_ROUND_TRIPS * request->group->bytes_in_flight;
	int rc = reserve_window(request, MIN(MAX(bytes, MIN_WINDOW_BYTES), MAX_WINDOW_BYTES));

	if (rc == -ENOMEM && bytes > MIN_WINDOW_BYTES) {
		request->group->bytes_in_flight = 0;
		rc = reserve_window(request, MIN_WINDOW_BYTES);
	}
	return rc != 0 ? rc : enqueue(request);
}

/* The request is queued first: a full stream takes more commands only as the operation moves. */
static int
post_on_device(struct sml_request *request, void *stream)
{
	const struct device_driver *driver = request->device.driver;
	int rc = driver->enter(request->device.context);

	if (rc != 0) {
		return rc;
	}
	rc = stream_reserve(request, stream);
	if (rc == 0) {
		rc = enqueue(request);
	}
	if (rc == 0) {
		bool is_queued;

		group_unlock(request->group);
		is_queued = stream_queue_commands(request, stream) == 0;
		if (!is_queued) {
			abort_group(request->group, sml_last_error());
		}
		group_lock(request->group);
		if (!is_queued) {
			progress_abandon_streams(request->group);
		}
	}
	driver->leave();
	return rc;
}

int
sml_post(sml_group *group, const struct sml_call *call, sml_request **request)
{
	struct sml_request *made;
	struct sml_call given;
	bool is_ordered;
	int rc;

	if (request != NULL) {
		*request = NULL;
	}
	rc = call != NULL ? group_check_joined(group) : fail_null("call");
	if (rc == 0) {
		rc = copy_sized_struct(&given, sizeof(given), BYTES_THROUGH(given, stream), call,
				       "sml_call");
	}
	if (rc == 0) {
		rc = arguments_read(group, &given, &made);
	}
	if (rc != 0) {
		return rc;
	}
	made->is_async = request != NULL;
	is_ordered = !call_is_transfer(&made->call);
	if (is_ordered) {
		pthread_mutex_lock(&group->post_lock);
	}
	rc = stream_find_device(made, &given);
	if (rc == 0) {
		rc = made->device.driver != NULL ? post_on_device(made, given.stream)
						 : post_on_host(made);
	}
	if (is_ordered) {
		pthread_mutex_unlock(&group->post_lock);
	}
	if (rc != 0) {
		request_free(made);
		return rc;
	}
	if (request == NULL) {
		return wait_and_release(made, NEVER);
	}
	progress_run(group);
	group_unlock(group);
	*request = made;
	return 0;
}

int
sml_post_and_wait(sml_group *group, const struct sml_call *call, int timeout_ms,
		  sml_request **request)
{
	int rc = request != NULL ? sml_post(group, call, request) : fail_null("request");

	if (rc == 0 && (rc = sml_wait(*request, timeout_ms)) != -EAGAIN) {
		*request = NULL;
	}
	return rc;
}
