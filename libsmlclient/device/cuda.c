/* SPDX-License-Identifier: Apache-2.0 */
/* NVIDIA GPUs, through the driver library that the program has itself loaded. */
#include "libsmlclient/device/cuda_api.h"
#include "libsmlclient/device/driver.h"
#include "libsmlclient/device/library.h"
#include "libsmlclient/failure.h"

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
#define LIST(name, ...) {#name, &g_cuda.name},
#define CALL(name, ...) check(g_cuda.name(__VA_ARGS__), #name)

static struct {
	CUDA_FUNCTIONS(DECLARE)
} g_cuda;

static struct library g_library = {
	.names = (const char *const[]){CUDA_LIBRARY, NULL},
	.functions = (const struct library_function[]){CUDA_FUNCTIONS(LIST){0}},
};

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
	return library_is_loaded(&g_library) &&
	       pointer_attribute(pointer, CUDA_POINTER_MEMORY_TYPE) == CUDA_MEMORY_DEVICE;
}

/* The program's own reference keeps the context, so that sml need not hold one. */
static int
find_primary_context(int ordinal, void **context)
{
	int device, is_active = 0;
	unsigned flags;
	int rc = CALL(cuDeviceGet, &device, ordinal);

	rc = rc != 0 ? rc : CALL(cuDevicePrimaryCtxGetState, device, &flags, &is_active);
	if (rc == 0 && !is_active) {
		rc = fail(-EINVAL, "This thread has no CUDA context; make one current, or name a "
				   "stream in the call.");
	}
	rc = rc != 0 ? rc : CALL(cuDevicePrimaryCtxRetain, context, device);
	return rc != 0 ? rc : CALL(cuDevicePrimaryCtxRelease_v2, device);
}

static int
cuda_find_context(void *stream, const void *pointer, void **context)
{
	int result;

	if (!library_is_loaded(&g_library)) {
		return fail(-EINVAL, "The call asks for CUDA, but this process has not loaded %s.",
			    CUDA_LIBRARY);
	}
	if (g_library.missing_function != NULL) {
		return fail(-ENOTSUP, "The NVIDIA driver lacks %s; sml needs driver 515 or newer.",
			    g_library.missing_function);
	}
	result = g_cuda.cuStreamGetCtx(stream, context);
	if (result != CUDA_ERROR_INVALID_CONTEXT || pointer == NULL) {
		return check(result, "cuStreamGetCtx");
	}
	/* The default stream, on a thread that has not used CUDA yet. */
	return find_primary_context(pointer_attribute(pointer, CUDA_POINTER_DEVICE_ORDINAL),
				    context);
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
cuda_is_capturing(void *stream, bool *is_capturing)
{
	int status = 0;
	int rc = CALL(cuStreamIsCapturing, stream, &status);

	*is_capturing = status != 0;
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
	struct cuda_copy_end host = {
		.memory_type = CUDA_MEMORY_HOST, .host = copy->host, .pitch = copy->host_stride};
	struct cuda_copy_end device = {.memory_type = CUDA_MEMORY_DEVICE,
				       .device = copy->device,
				       .pitch = copy->device_stride};
	struct cuda_copy_2d rows = {copy->to_device ? host : device,
				    copy->to_device ? device : host, copy->bytes, copy->rows};

	if (copy->rows > 1) {
		return CALL(cuMemcpy2DAsync_v2, &rows, stream);
	}
	return copy->to_device
		       ? CALL(cuMemcpyHtoDAsync_v2, copy->device, copy->host, copy->bytes, stream)
		       : CALL(cuMemcpyDtoHAsync_v2, copy->host, copy->device, copy->bytes, stream);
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
	.is_capturing = cuda_is_capturing,
	.check_context = cuda_check_context,
	.synchronize = cuda_synchronize,
	.pin = cuda_pin,
	.unpin = cuda_unpin,
	.copy = cuda_copy,
	.wait = cuda_wait,
	.write = cuda_write,
};
