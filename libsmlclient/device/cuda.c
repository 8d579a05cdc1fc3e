/* SPDX-License-Identifier: Apache-2.0 */
/* NVIDIA GPUs, through the driver library that the program has itself loaded. */
#include "libsmlclient/device/cuda_api.h"
#include "libsmlclient/device/driver.h"
#include "libsmlclient/failure.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#define MAX_PITCH_BYTES INT32_MAX

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
#define RESOLVE(name, ...) *(void **)&g_cuda.name = resolve(library, #name);
#define CALL(name, ...) check(g_cuda.name(__VA_ARGS__), #name)

static struct {
	CUDA_FUNCTIONS(DECLARE)
} g_cuda;

static pthread_mutex_t g_load_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool g_loaded;
static const char *g_missing_function;
static _Atomic unsigned long long g_libraries_searched;

static void *
resolve(void *library, const char *name)
{
	void *function = dlsym(library, name);

	if (function == NULL) {
		g_missing_function = name;
	}
	return function;
}

static int
count_libraries(struct dl_phdr_info *info, size_t bytes, void *count)
{
	*(unsigned long long *)count = info->dlpi_adds;
	return 1;
}

/* A dlopen() that finds nothing is slow, so it is repeated only once more libraries are loaded. */
static bool
is_loaded(void)
{
	unsigned long long libraries = 0;
	void *library;

	if (g_loaded) {
		return true;
	}
	dl_iterate_phdr(count_libraries, &libraries);
	if (libraries == g_libraries_searched) {
		return g_loaded;
	}
	library = dlopen(CUDA_LIBRARY, RTLD_NOW | RTLD_NOLOAD);
	if (library != NULL) {
		pthread_mutex_lock(&g_load_lock);
		if (!g_loaded) {
			CUDA_FUNCTIONS(RESOLVE)
			g_loaded = true;
		}
		pthread_mutex_unlock(&g_load_lock);
	} else {
		dlerror();
	}
	g_libraries_searched = libraries;
	return g_loaded;
}

static int
check(int result, const char *function)
{
	const char *text = NULL;

	if (result == CUDA_SUCCESS) {
		return 0;
	}
	g_cuda.cuGetErrorString(result, &text);
	return fail(-EIO, "CUDA's %s failed with error %d: %s.", function, result,
		    text != NULL ? text : "unknown");
}

/* Gives 0 for memory that CUDA does not know. */
static int
pointer_attribute(const void *pointer, int name)
{
	int value = 0;
	void *values[] = {&value};

	if (g_cuda.cuPointerGetAttributes != NULL) {
		g_cuda.cuPointerGetAttributes(1, &name, values, pointer);
	}
	return value;
}

static bool
cuda_owns(const void *pointer)
{
	return is_loaded() &&
	       pointer_attribute(pointer, CUDA_POINTER_MEMORY_TYPE) == CUDA_MEMORY_DEVICE;
}

static int
cuda_find_context(void *stream, const void *pointer, void **context)
{
	int result, device, rc;

	if (!is_loaded()) {
		return fail(-EINVAL, "The call asks for CUDA, but this process has not loaded %s.",
			    CUDA_LIBRARY);
	}
	if (g_missing_function != NULL) {
		return fail(-ENOTSUP, "The NVIDIA driver lacks %s; sml needs driver 515 or newer.",
			    g_missing_function);
	}
	result = g_cuda.cuStreamGetCtx(stream, context);
	if (result != CUDA_ERROR_INVALID_CONTEXT || pointer == NULL) {
		return check(result, "cuStreamGetCtx");
	}
	/* The default stream, on a thread that has not used CUDA yet. */
	rc = CALL(cuDeviceGet, &device, pointer_attribute(pointer, CUDA_POINTER_DEVICE_ORDINAL));
	return rc != 0 ? rc : CALL(cuDevicePrimaryCtxRetain, context, device);
}

static int
cuda_enter(void *context)
{
	return CALL(cuCtxPushCurrent_v2, context);
}

static void
cuda_leave(void)
{
	void *context;

	g_cuda.cuCtxPopCurrent_v2(&context);
}

static int
cuda_check_stream(void *stream)
{
	int capturing = 0;
	int rc = CALL(cuStreamIsCapturing, stream, &capturing);

	if (rc == 0 && capturing != 0) {
		return fail(-EINVAL, "sml calls cannot be captured in a CUDA graph; make this one "
				     "outside the capture.");
	}
	return rc;
}

static int
cuda_check_context(void)
{
	int result = g_cuda.cuStreamQuery(NULL);

	/* Errors about another thread's graph capture say nothing of the context. */
	if (result == CUDA_ERROR_NOT_READY ||
	    (result >= CUDA_ERROR_FIRST_CAPTURE && result <= CUDA_ERROR_LAST_CAPTURE)) {
		return 0;
	}
	return check(result, "cuStreamQuery");
}

static void
cuda_synchronize(void)
{
	g_cuda.cuCtxSynchronize();
}

static void
cuda_unpin(void *memory)
{
	g_cuda.cuMemHostUnregister(memory);
}

static int
cuda_pin(void *memory, uint64_t bytes, uint64_t *address)
{
	int rc = CALL(cuMemHostRegister_v2, memory, bytes,
		      CUDA_REGISTER_PORTABLE | CUDA_REGISTER_DEVICE_MAP);

	if (rc == 0) {
		rc = CALL(cuMemHostGetDevicePointer_v2, address, memory, 0);
		if (rc != 0) {
			cuda_unpin(memory);
		}
	}
	return rc;
}

static int
cuda_copy(void *stream, const struct device_copy *copy)
{
	int rc = 0;

	if (copy->rows > 1 && MAX(copy->device_stride, copy->host_stride) <= MAX_PITCH_BYTES) {
		struct cuda_copy_end host = {.memory_type = CUDA_MEMORY_HOST,
					     .host = copy->host,
					     .pitch = copy->host_stride};
		struct cuda_copy_end device = {.memory_type = CUDA_MEMORY_DEVICE,
					       .device = copy->device,
					       .pitch = copy->device_stride};
		struct cuda_copy_2d rows = {copy->to_device ? host : device,
					    copy->to_device ? device : host, copy->bytes,
					    copy->rows};

		return CALL(cuMemcpy2DAsync_v2, &rows, stream);
	}
	for (uint32_t r = 0; r < copy->rows && rc == 0; r++) {
		char *device = copy->device + r * copy->device_stride;
		char *host = copy->host + r * copy->host_stride;

		rc = copy->to_device
			     ? CALL(cuMemcpyHtoDAsync_v2, device, host, copy->bytes, stream)
			     : CALL(cuMemcpyDtoHAsync_v2, host, device, copy->bytes, stream);
	}
	return rc;
}

static int
cuda_wait(void *stream, uint64_t address, uint32_t value)
{
	return CALL(cuStreamWaitValue32_v2, stream, address, value, 0);
}

static int
cuda_write(void *stream, uint64_t address, uint32_t value)
{
	return CALL(cuStreamWriteValue32_v2, stream, address, value, 0);
}

const struct device_driver cuda_driver = {
	.owns = cuda_owns,
	.find_context = cuda_find_context,
	.enter = cuda_enter,
	.leave = cuda_leave,
	.check_stream = cuda_check_stream,
	.check_context = cuda_check_context,
	.synchronize = cuda_synchronize,
	.pin = cuda_pin,
	.unpin = cuda_unpin,
	.copy = cuda_copy,
	.wait = cuda_wait,
	.write = cuda_write,
};
