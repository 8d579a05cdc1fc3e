/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A stand-in for libcuda.so.1, with the traits that break naive code. The host cannot touch device
 * memory. Commands run later, on queues that streams share and that block the caller when full.
 * cuMemFree() locks out other calls until every queue is empty. A fault stops all queues for good.
 */
#include "libsmlclient/device/cuda_api.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_QUEUES 8
#define QUEUE_COMMANDS 128
#define MAX_PINNED 64
#define MEMORY_BYTES (UINT64_C(64) << 30)
#define GUARD_BYTES (UINT64_C(2) << 20)
#define MAX_ALLOCATIONS 4096

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, ILLEGAL_ADDRESS = 700 };

#define DECLARE(name, ...) int name(__VA_ARGS__);
CUDA_FUNCTIONS(DECLARE)
DECLARE(cuInit, unsigned flags)
DECLARE(cuDeviceGetCount, int *count)
DECLARE(cuCtxSetCurrent, void *context)
DECLARE(cuMemAlloc_v2, void **memory, size_t bytes)
DECLARE(cuMemFree_v2, void *memory)
DECLARE(cuMemcpyHtoD_v2, void *device, const void *host, size_t bytes)
DECLARE(cuMemcpyDtoH_v2, void *host, void *device, size_t bytes)
DECLARE(cuStreamCreate, void **stream, unsigned flags)
DECLARE(cuStreamSynchronize, void *stream)
DECLARE(cuStreamBeginCapture_v2, void *stream, int mode)
DECLARE(cuStreamEndCapture, void *stream, void **graph)
DECLARE(cuModuleLoadData, void **module, const void *image)
DECLARE(cuModuleGetFunction, void **function, void *module, const char *name)
DECLARE(cuLaunchKernel, void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
	unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
	void **arguments, void **extra)

struct command {
	enum { COPY, WAIT, WRITE } kind;
	void *to; /* NULL in a copy is a fault */
	const void *from;
	size_t bytes;
	uint64_t delay_ns;
	uint32_t value;
};

struct queue {
	struct command commands[QUEUE_COMMANDS];
	uint64_t submitted, completed;
};

struct stream {
	struct queue *queue;
	uint64_t last; /* the queue's count after this stream's latest command */
	bool capturing;
};

struct range {
	const char *start;
	size_t bytes;
};

static pthread_mutex_t g_driver_lock = PTHREAD_MUTEX_INITIALIZER; /* taken first */
static pthread_mutex_t g_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t g_changed = PTHREAD_COND_INITIALIZER;
static struct queue g_queues[MAX_QUEUES];
static struct stream g_default_stream = {.queue = g_queues};
static unsigned g_queue_count, g_stream_count;
static struct range g_pinned[MAX_PINNED], g_allocations[MAX_ALLOCATIONS];
static char *g_addresses, *g_contents; /* device memory as callers name it, and as it is stored */
static size_t g_used_bytes;
static _Atomic int g_fault, g_context_references;
static _Thread_local int g_contexts; /* the depth of this thread's stack */

static bool
holds(const struct range *ranges, size_t count, const void *memory, size_t bytes)
{
	bool found = false;

	pthread_mutex_lock(&g_lock);
	for (size_t i = 0; i < count && !found; i++) {
		size_t offset = (uintptr_t)memory - (uintptr_t)ranges[i].start;

		found = offset < ranges[i].bytes && bytes <= ranges[i].bytes - offset;
	}
	pthread_mutex_unlock(&g_lock);
	return found;
}

/* Replaces the range that starts at `start`, which is NULL for a vacant one. */
static int
replace(struct range *ranges, size_t count, const void *start, struct range range)
{
	size_t i = 0;

	pthread_mutex_lock(&g_lock);
	while (i < count && ranges[i].start != start) {
		i++;
	}
	if (i < count) {
		ranges[i] = range;
	}
	pthread_mutex_unlock(&g_lock);
	return i < count ? CUDA_SUCCESS : INVALID_VALUE;
}

static void *
contents(const void *device, size_t bytes)
{
	return holds(g_allocations, MAX_ALLOCATIONS, device, bytes)
		       ? g_contents + ((const char *)device - g_addresses)
		       : NULL;
}

static void
execute(const struct command *command)
{
	_Atomic uint32_t *word = command->to;

	if (command->kind == WRITE) {
		*word = command->value;
	} else if (command->kind == WAIT) {
		while ((int32_t)(*word - command->value) < 0 && g_fault == 0) {
			usleep(100);
		}
	} else {
		if (command->delay_ns > 0) {
			usleep((useconds_t)(command->delay_ns / 1000));
		}
		if (command->to == NULL) {
			g_fault = ILLEGAL_ADDRESS;
		} else {
			memcpy(command->to, command->from, command->bytes);
		}
	}
}

static void *
run_queue(void *argument)
{
	struct queue *queue = argument;

	pthread_mutex_lock(&g_lock);
	while (g_fault == 0) {
		if (queue->completed == queue->submitted) {
			pthread_cond_wait(&g_changed, &g_lock);
			continue;
		}
		pthread_mutex_unlock(&g_lock);
		execute(&queue->commands[queue->completed % QUEUE_COMMANDS]);
		pthread_mutex_lock(&g_lock);
		queue->completed++;
		pthread_cond_broadcast(&g_changed);
	}
	pthread_mutex_unlock(&g_lock);
	return NULL;
}

static struct stream *
stream_of(void *handle)
{
	return handle != NULL ? handle : &g_default_stream;
}

static int
submit(void *handle, struct command command)
{
	struct stream *stream = stream_of(handle);
	struct queue *queue = stream->queue;

	if (g_contexts == 0) {
		return CUDA_ERROR_INVALID_CONTEXT;
	}
	pthread_mutex_lock(&g_driver_lock);
	pthread_mutex_lock(&g_lock);
	while (queue->submitted - queue->completed == QUEUE_COMMANDS && g_fault == 0) {
		pthread_cond_wait(&g_changed, &g_lock);
	}
	if (g_fault == 0) {
		queue->commands[queue->submitted++ % QUEUE_COMMANDS] = command;
		stream->last = queue->submitted;
		pthread_cond_broadcast(&g_changed);
	}
	pthread_mutex_unlock(&g_lock);
	pthread_mutex_unlock(&g_driver_lock);
	return g_fault;
}

static int
await(const struct queue *queue, const uint64_t *count)
{
	pthread_mutex_lock(&g_lock);
	while (queue->completed < *count && g_fault == 0) {
		pthread_cond_wait(&g_changed, &g_lock);
	}
	pthread_mutex_unlock(&g_lock);
	return g_fault;
}

int
cuInit(unsigned flags)
{
	const char *connections = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
	int mapping = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	pthread_t thread;

	g_addresses = mmap(NULL, MEMORY_BYTES, PROT_NONE, mapping, -1, 0);
	g_contents = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE, mapping, -1, 0);
	g_queue_count = connections != NULL && strcmp(connections, "1") == 0 ? 1 : MAX_QUEUES;
	for (unsigned i = 0; i < g_queue_count; i++) {
		if (pthread_create(&thread, NULL, run_queue, &g_queues[i]) != 0) {
			return OUT_OF_MEMORY;
		}
	}
	return g_addresses == MAP_FAILED || g_contents == MAP_FAILED ? OUT_OF_MEMORY : CUDA_SUCCESS;
}

int
cuGetErrorString(int result, const char **text)
{
	*text = result == ILLEGAL_ADDRESS ? "an illegal memory access" : "a mistake in the call";
	return CUDA_SUCCESS;
}

int
cuDeviceGetCount(int *count)
{
	*count = 1;
	return CUDA_SUCCESS;
}

int
cuDeviceGet(int *device, int ordinal)
{
	*device = 0;
	return ordinal == 0 ? CUDA_SUCCESS : INVALID_VALUE;
}

int
cuDevicePrimaryCtxRetain(void **context, int device)
{
	*context = g_queues;
	g_context_references++;
	return CUDA_SUCCESS;
}

int
cuDevicePrimaryCtxRelease_v2(int device)
{
	return g_context_references-- > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

int
cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active)
{
	*flags = 0;
	*is_active = g_context_references > 0;
	return CUDA_SUCCESS;
}

int
cuCtxSetCurrent(void *context)
{
	g_contexts = context != NULL;
	return CUDA_SUCCESS;
}

int
cuCtxPushCurrent_v2(void *context)
{
	g_contexts++;
	return context == g_queues ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

int
cuCtxPopCurrent_v2(void **context)
{
	g_contexts--;
	*context = g_queues;
	return CUDA_SUCCESS;
}

int
cuCtxSynchronize(void)
{
	pthread_mutex_lock(&g_driver_lock);
	for (unsigned i = 0; i < g_queue_count; i++) {
		await(&g_queues[i], &g_queues[i].submitted);
	}
	pthread_mutex_unlock(&g_driver_lock);
	return g_fault;
}

int
cuMemAlloc_v2(void **memory, size_t bytes)
{
	*memory = g_addresses + g_used_bytes;
	g_used_bytes += (bytes / GUARD_BYTES + 2) * GUARD_BYTES;
	return g_used_bytes > MEMORY_BYTES ? OUT_OF_MEMORY
					   : replace(g_allocations, MAX_ALLOCATIONS, NULL,
						     (struct range){*memory, bytes});
}

int
cuMemFree_v2(void *memory)
{
	cuCtxSynchronize();
	return replace(g_allocations, MAX_ALLOCATIONS, memory, (struct range){0});
}

int
cuPointerGetAttributes(unsigned count, const int *names, void **values, const void *pointer)
{
	for (unsigned i = 0; i < count; i++) {
		bool is_device =
			names[i] == CUDA_POINTER_MEMORY_TYPE && contents(pointer, 1) != NULL;

		*(int *)values[i] = is_device ? CUDA_MEMORY_DEVICE : 0;
	}
	return CUDA_SUCCESS;
}

int
cuMemHostRegister_v2(void *memory, size_t bytes, unsigned flags)
{
	return replace(g_pinned, MAX_PINNED, NULL, (struct range){memory, bytes});
}

int
cuMemHostUnregister(void *memory)
{
	return replace(g_pinned, MAX_PINNED, memory, (struct range){0});
}

int
cuMemHostGetDevicePointer_v2(uint64_t *address, void *memory, unsigned flags)
{
	*address = (uintptr_t)memory;
	return holds(g_pinned, MAX_PINNED, memory, 1) ? CUDA_SUCCESS : INVALID_VALUE;
}

int
cuStreamCreate(void **stream, unsigned flags)
{
	static struct stream streams[64];

	if (++g_stream_count >= sizeof(streams) / sizeof(streams[0])) {
		return OUT_OF_MEMORY;
	}
	streams[g_stream_count].queue = &g_queues[g_stream_count % g_queue_count];
	*stream = &streams[g_stream_count];
	return CUDA_SUCCESS;
}

int
cuStreamGetCtx(void *stream, void **context)
{
	*context = g_queues;
	return stream == NULL && g_contexts == 0 ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

int
cuStreamBeginCapture_v2(void *stream, int mode)
{
	stream_of(stream)->capturing = true;
	return CUDA_SUCCESS;
}

int
cuStreamEndCapture(void *stream, void **graph)
{
	stream_of(stream)->capturing = false;
	return CUDA_SUCCESS;
}

int
cuStreamIsCapturing(void *stream, int *status)
{
	*status = stream_of(stream)->capturing;
	return CUDA_SUCCESS;
}

int
cuStreamQuery(void *stream)
{
	bool is_idle;

	pthread_mutex_lock(&g_driver_lock);
	pthread_mutex_lock(&g_lock);
	is_idle = stream_of(stream)->queue->completed >= stream_of(stream)->last;
	pthread_mutex_unlock(&g_lock);
	pthread_mutex_unlock(&g_driver_lock);
	return g_fault != 0 || is_idle ? g_fault : CUDA_ERROR_NOT_READY;
}

int
cuStreamSynchronize(void *stream)
{
	return await(stream_of(stream)->queue, &stream_of(stream)->last);
}

static int
submit_word(void *stream, int kind, uint64_t address, uint32_t value)
{
	void *word;

	memcpy(&word, &address, sizeof(word));
	return holds(g_pinned, MAX_PINNED, word, sizeof(value))
		       ? submit(stream, (struct command){.kind = kind, .to = word, .value = value})
		       : INVALID_VALUE;
}

int
cuStreamWaitValue32_v2(void *stream, uint64_t address, uint32_t value, unsigned flags)
{
	return submit_word(stream, WAIT, address, value);
}

int
cuStreamWriteValue32_v2(void *stream, uint64_t address, uint32_t value, unsigned flags)
{
	return submit_word(stream, WRITE, address, value);
}

static int
submit_copy(void *stream, void *to, const void *from, size_t bytes)
{
	return to != NULL && from != NULL
		       ? submit(stream, (struct command){.to = to, .from = from, .bytes = bytes})
		       : INVALID_VALUE;
}

/* The real driver takes other memory too, but then the copy is not asynchronous. */
static void *
pinned(void *host, size_t bytes)
{
	return holds(g_pinned, MAX_PINNED, host, bytes) ? host : NULL;
}

int
cuMemcpyHtoDAsync_v2(void *device, void *host, size_t bytes, void *stream)
{
	return submit_copy(stream, contents(device, bytes), pinned(host, bytes), bytes);
}

int
cuMemcpyDtoHAsync_v2(void *host, void *device, size_t bytes, void *stream)
{
	return submit_copy(stream, pinned(host, bytes), contents(device, bytes), bytes);
}

static char *
row_of(const struct cuda_copy_end *end, size_t row)
{
	return (char *)(end->memory_type == CUDA_MEMORY_HOST ? end->host : end->device) +
	       row * end->pitch;
}

int
cuMemcpy2DAsync_v2(const struct cuda_copy_2d *copy, void *stream)
{
	size_t width = copy->width_bytes;
	int result = width <= copy->from.pitch && width <= copy->to.pitch ? 0 : INVALID_VALUE;

	for (size_t row = 0; row < copy->height && result == CUDA_SUCCESS; row++) {
		result = (copy->to.memory_type == CUDA_MEMORY_HOST ? cuMemcpyDtoHAsync_v2
								   : cuMemcpyHtoDAsync_v2)(
			row_of(&copy->to, row), row_of(&copy->from, row), width, stream);
	}
	return result;
}

int
cuMemcpyHtoD_v2(void *device, const void *host, size_t bytes)
{
	int result = submit_copy(NULL, contents(device, bytes), host, bytes);

	return result != CUDA_SUCCESS ? result : cuStreamSynchronize(NULL);
}

int
cuMemcpyDtoH_v2(void *host, void *device, size_t bytes)
{
	int result = submit_copy(NULL, host, contents(device, bytes), bytes);

	return result != CUDA_SUCCESS ? result : cuStreamSynchronize(NULL);
}

int
cuModuleLoadData(void **module, const void *image)
{
	*module = g_queues;
	return cuCtxSynchronize();
}

int
cuModuleGetFunction(void **function, void *module, const char *name)
{
	*function = module;
	return strcmp(name, "slow_copy") == 0 ? CUDA_SUCCESS : INVALID_VALUE;
}

/* The one kernel: slow_copy(to, from, bytes, delay_ns). */
int
cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
	       unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
	       void **arguments, void **extra)
{
	size_t bytes = *(size_t *)arguments[2];

	return submit(stream, (struct command){.to = contents(*(void **)arguments[0], bytes),
					       .from = contents(*(void **)arguments[1], bytes),
					       .bytes = bytes,
					       .delay_ns = *(uint64_t *)arguments[3]});
}
