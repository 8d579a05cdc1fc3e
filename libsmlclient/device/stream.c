/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/device/stream.h"

#include "libsmlclient/staging.h"

#define WINDOW_BYTES (24 * MIB)
#define SEND_WINDOW_BYTES (64 * MIB) /* a send that fits never holds its stream */
#define GROUP_CHANNEL_BYTES (32 * MIB - CHANNEL_HEADER_BYTES)

/*
 * The copies of the first and the last step do not overlap the network, so steps should be small.
 * But each step costs four commands, and a stream that holds too many blocks the caller.
 */
#define STEPS_WANTED 8
#define MIN_STEP_BYTES (256 * KIB)

/* HIP's wait cannot follow a counter that wraps, so a channel is replaced long before. */
#define MAX_CHANNEL_STEPS (UINT32_C(1) << 30)

#define COUNTER_ADDRESS(channel, name)                                                             \
	((channel)->counters_address + offsetof(struct channel_counters, name))

static const struct device_driver *const drivers[] = {
	[SML_DEVICE_CUDA] = &cuda_driver, [SML_DEVICE_ROCM] = &hip_driver};

#define DEVICE_KINDS (sizeof(drivers) / sizeof(drivers[0]))

static const char *
first_byte(const struct side *side)
{
	return side->span.bytes > 0 ? side->memory + side->span.offset : NULL;
}

static const struct device_driver *
owner_of(const struct side *side)
{
	for (size_t i = SML_DEVICE_CUDA; i < DEVICE_KINDS; i++) {
		if (drivers[i] != NULL && side->span.bytes > 0 && side->block == NULL &&
		    drivers[i]->owns(first_byte(side))) {
			return drivers[i];
		}
	}
	return NULL;
}

static int
check_side(const struct device_driver *driver, const struct side *side, const char *name)
{
	if (side->span.bytes == 0) {
		return 0;
	}
	if (!driver->owns(first_byte(side))) {
		return fail(
			-EINVAL,
			"The call is on a device, but %s is host memory; both buffers must be of "
			"one kind.",
			name);
	}
	if (!driver->owns(first_byte(side) + side->span.bytes - 1)) {
		return fail(-EINVAL, "The buffer %s runs past the end of its device memory.", name);
	}
	return 0;
}

int
stream_find_device(struct sml_request *request, const struct sml_call *call)
{
	const struct side *in = &request->in, *out = &request->out;
	const struct device_driver *driver;

	if ((unsigned)call->device >= DEVICE_KINDS) {
		return fail(-EINVAL,
			    "The call's device is %d, which is not one of enum sml_device.",
			    (int)call->device);
	}
	driver = call->device == SML_DEVICE_AUTO ? owner_of(in) : drivers[call->device];
	if (driver == NULL && call->device == SML_DEVICE_AUTO &&
	    first_byte(out) != first_byte(in)) {
		driver = owner_of(out);
	}
	if (driver == NULL) {
		return 0;
	}
	if (check_side(driver, in, "in") != 0 || check_side(driver, out, "out") != 0) {
		return -EINVAL;
	}
	request->device.driver = driver;
	return driver->find_context(call->stream, first_byte(in->span.bytes > 0 ? in : out),
				    &request->device.context);
}

/* A group's collectives share one channel, which also orders them across streams. */
static int
share_channel(struct sml_request *request)
{
	struct sml_group *group = request->group;
	struct channel *old = group->channel;

	if (old == NULL || old->space.bytes < request->staging.bytes ||
	    old->device.context != request->device.context || old->steps > MAX_CHANNEL_STEPS) {
		int rc = pool_take(&group->client->pool, request->device, group->member,
				   MAX(request->staging.bytes, GROUP_CHANNEL_BYTES),
				   &group->channel);

		if (rc != 0) {
			return rc;
		}
		channel_release(old);
	}
	request->channel = group->channel;
	request->channel->users++;
	return 0;
}

int
stream_reserve(struct sml_request *request, void *stream)
{
	struct staging *staging = &request->staging;
	struct staging_sizes sizes = {
		.window = request->call.collective == COLLECTIVE_SEND ? SEND_WINDOW_BYTES
								      : WINDOW_BYTES,
		.step = MAX(MAX(request->in.span.bytes, request->out.span.bytes) / STEPS_WANTED,
			    MIN_STEP_BYTES)};
	bool is_capturing;
	int rc = request->device.driver->is_capturing(stream, &is_capturing);

	if (rc != 0) {
		return rc;
	}
	if (is_capturing) {
		return fail(-EINVAL,
			    "sml calls cannot be captured in a CUDA or HIP graph; make this "
			    "one outside the capture, or use the NCCL plugin.");
	}
	staging_plan(request, sizes);
	if (staging->marks == 0) { /* an empty call still runs in stream order */
		staging->marks = staging->window = staging->step = 1;
	}
	rc = call_is_transfer(&request->call)
		     ? pool_take(&request->group->client->pool, request->device,
				 request->group->member, staging->bytes, &request->channel)
		     : share_channel(request);
	if (rc == 0) {
		staging->space = request->channel->space;
		staging->memory = request->channel->memory;
	}
	return rc;
}

static uint32_t
count_steps(const struct sml_request *request)
{
	return howmany(request->staging.marks, request->staging.step);
}

static uint32_t
marks_in_steps(const struct sml_request *request, uint32_t steps)
{
	return MIN(steps * request->staging.step, request->staging.marks);
}

void
stream_claim_steps(struct sml_request *request)
{
	request->first_step = atomic_fetch_add(&request->channel->steps, count_steps(request));
}

static int
queue_copies(const struct sml_request *request, void *stream, const struct side *side,
	     uint32_t step, bool to_device)
{
	bool at_once = side->uneven == NULL && side->row_bytes <= DEVICE_MAX_STRIDE_BYTES;
	uint32_t copies = at_once ? 1 : side->rows;
	int rc = 0;

	for (uint32_t r = 0; side->staged && r < copies && rc == 0; r++) {
		struct piece piece = staging_piece(request, side, r, marks_in_steps(request, step),
						   marks_in_steps(request, step + 1));
		struct device_copy copy = {.to_device = to_device,
					   .device = piece.memory,
					   .host = piece.staged,
					   .bytes = piece.bytes,
					   .rows = side->rows / copies,
					   .device_stride = side->row_bytes,
					   .host_stride = side->staged_stride};

		rc = piece.bytes > 0 ? request->device.driver->copy(stream, &copy) : 0;
	}
	return rc;
}

static int
queue_load(const struct sml_request *request, void *stream, uint32_t step)
{
	/*
	 * A message may be shorter than its buffer, but the copies back cover all of it. So a
	 * receive loads the buffer first, which preserves the rest.
	 */
	const struct side *side = request->received != NULL ? &request->out : &request->in;
	int rc = queue_copies(request, stream, side, step, false);

	return rc != 0 ? rc
		       : request->device.driver->write(stream,
						       COUNTER_ADDRESS(request->channel, loaded),
						       request->first_step + step + 1);
}

static int
queue_store(const struct sml_request *request, void *stream, uint32_t step)
{
	int rc = request->device.driver->wait(stream, COUNTER_ADDRESS(request->channel, finished),
					      request->first_step + step + 1);

	return rc != 0 || request->staging.output_is_input
		       ? rc
		       : queue_copies(request, stream, &request->out, step, true);
}

int
stream_queue_commands(const struct sml_request *request, void *stream)
{
	const struct device_driver *driver = request->device.driver;
	const struct channel *channel = request->channel;
	uint32_t steps = count_steps(request);
	uint32_t ahead = MIN(request->staging.window / request->staging.step, steps);
	/* A send is out of its buffer once the last step is loaded. */
	uint32_t stores = request->call.collective == COLLECTIVE_SEND ? steps - ahead : steps;
	int rc = 0;

	if (!step_reached(channel->counters->stored, request->first_step)) {
		rc = driver->wait(stream, COUNTER_ADDRESS(channel, stored), request->first_step);
	}
	for (uint32_t step = 0; step < ahead && rc == 0; step++) {
		rc = queue_load(request, stream, step);
	}
	for (uint32_t step = 0; step < stores && rc == 0; step++) {
		rc = queue_store(request, stream, step);
		if (rc == 0 && step + ahead < steps) {
			rc = queue_load(request, stream, step + ahead);
		}
	}
	return rc != 0 ? rc
		       : driver->write(stream, COUNTER_ADDRESS(channel, stored),
				       request->first_step + steps);
}

bool
stream_has_started(const struct sml_request *request)
{
	return step_reached(request->channel->counters->loaded, request->first_step + 1);
}

bool
stream_has_ended(const struct sml_request *request)
{
	return step_reached(request->channel->counters->stored,
			    request->first_step + count_steps(request));
}

bool
stream_fill(struct sml_request *request)
{
	struct staging *staging = &request->staging;
	int32_t loaded = (int32_t)(request->channel->counters->loaded - request->first_step);
	uint32_t before = staging->filled;

	/* A receive with nothing to load can take in its first window ahead of the stream. */
	if (request->call.collective == COLLECTIVE_RECV && request->received == NULL) {
		loaded = MAX(loaded, (int32_t)(staging->window / staging->step));
	}
	staging->filled =
		marks_in_steps(request, MIN((uint32_t)MAX(loaded, 0), count_steps(request)));
	return staging->filled > before;
}

bool
stream_drain(struct sml_request *request, uint32_t finished_marks)
{
	/* The last step waits for the whole operation, which can fail after its last mark. */
	uint32_t steps =
		finished_marks == IPC_ALL_MARKS
			? count_steps(request)
			: MIN(finished_marks / request->staging.step, count_steps(request) - 1);

	if (marks_in_steps(request, steps) <= request->staging.drained) {
		return false;
	}
	request->staging.drained = marks_in_steps(request, steps);
	request->channel->counters->finished = request->first_step + steps;
	return true;
}
