/* SPDX-License-Identifier: Apache-2.0 */
/* AMD GPUs, through ROCm's HIP runtime. A context is a device's number plus one. */
#include "libsmlclient/device/driver.h"
#include "libsmlclient/device/hip_api.h"
#include "libsmlclient/device/library.h"
#include "libsmlclient/failure.h"

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
#define LIST(result, name, ...) {#name, &g_hip.name},
#define CALL(name, ...) check(g_hip.name(__VA_ARGS__), #name)

static struct {
	HIP_FUNCTIONS(DECLARE)
} g_hip;

static struct library g_library = {
	.names = (const char *const[]){"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
				       "libamdhip64.so", NULL},
	.functions = (const struct library_function[]){HIP_FUNCTIONS(LIST){0}},
};

static _Thread_local int g_callers_device; /* between enter and leave */

/* The program would otherwise find the result in hipGetLastError(), and take it for its own. */
static hipError_t
consume(hipError_t result)
{
	if (result != HIP_OK) {
		g_hip.hipGetLastError();
	}
	return result;
}

static int
check(hipError_t result, const char *function)
{
	return consume(result) == HIP_OK
		       ? 0
		       : fail(-EIO, "HIP's %s failed with error %d: %s.", function, (int)result,
			      g_hip.hipGetErrorString(result));
}

static void *
as_pointer(uint64_t number)
{
	void *pointer;

	memcpy(&pointer, &number, sizeof(pointer));
	return pointer;
}

/* -1 if it is not device memory. */
static int
device_of(const void *pointer)
{
	hipPointerAttribute_t found;
	int version;

	if (g_library.missing_function != NULL ||
	    consume(g_hip.hipPointerGetAttributes(&found, pointer)) != HIP_OK ||
	    consume(g_hip.hipRuntimeGetVersion(&version)) != HIP_OK) {
		return -1;
	}
	return found.memoryType ==
			       (version < HIP_RUNTIME_6 ? HIP_DEVICE_MEMORY_5 : HIP_DEVICE_MEMORY_6)
		       ? found.device
		       : -1;
}

static bool
hip_owns(const void *pointer)
{
	return library_is_loaded(&g_library) && device_of(pointer) >= 0;
}

static int
hip_find_context(void *stream, const void *pointer, void **context)
{
	int device, rc;

	if (!library_is_loaded(&g_library)) {
		return fail(-EINVAL,
			    "The call asks for ROCm, but this process has not loaded libamdhip64.");
	}
	if (g_library.missing_function != NULL) {
		return fail(-ENOTSUP, "The HIP runtime lacks %s; sml needs ROCm 5.2 or newer.",
			    g_library.missing_function);
	}
	rc = CALL(hipGetDevice, &device);
	if (rc == 0 && stream != NULL) {
		device = g_hip.hipGetStreamDeviceId(stream);
	} else if (rc == 0 && pointer != NULL) {
		device = device_of(pointer);
	}
	*context = rc == 0 ? as_pointer((uint64_t)device + 1) : NULL;
	return rc;
}

static int
hip_enter(void *context)
{
	int rc = CALL(hipGetDevice, &g_callers_device);

	return rc != 0 ? rc : CALL(hipSetDevice, (int)((uintptr_t)context - 1));
}

static void
hip_leave(void)
{
	consume(g_hip.hipSetDevice(g_callers_device));
}

static int
hip_is_capturing(void *stream, bool *is_capturing)
{
	hipStreamCaptureStatus status = 0;
	int rc = CALL(hipStreamIsCapturing, stream, &status);

	*is_capturing = status != 0;
	return rc;
}

static int
hip_check_context(void)
{
	hipError_t result = consume(g_hip.hipStreamQuery(NULL));

	/* Errors about another thread's graph capture say nothing of the device. */
	if (result == HIP_NOT_READY ||
	    (result >= HIP_FIRST_CAPTURE_ERROR && result <= HIP_LAST_CAPTURE_ERROR)) {
		return 0;
	}
	return check(result, "hipStreamQuery");
}

static void
hip_synchronize(void)
{
	consume(g_hip.hipDeviceSynchronize());
}

static void
hip_unpin(void *memory)
{
	consume(g_hip.hipHostUnregister(memory));
}

static int
hip_pin(void *memory, uint64_t bytes, uint64_t *address)
{
	int rc = CALL(hipHostRegister, memory, bytes, HIP_REGISTER_PORTABLE | HIP_REGISTER_MAPPED);
	void *mapped = NULL;

	if (rc == 0) {
		rc = CALL(hipHostGetDevicePointer, &mapped, memory, 0);
		if (rc != 0) {
			hip_unpin(memory);
		}
	}
	*address = (uintptr_t)mapped;
	return rc;
}

static int
hip_copy(void *stream, const struct device_copy *copy)
{
	if (copy->rows == 1) {
		return copy->to_device ? CALL(hipMemcpyAsync, copy->device, copy->host, copy->bytes,
					      HIP_TO_DEVICE, stream)
				       : CALL(hipMemcpyAsync, copy->host, copy->device, copy->bytes,
					      HIP_TO_HOST, stream);
	}
	return copy->to_device
		       ? CALL(hipMemcpy2DAsync, copy->device, copy->device_stride, copy->host,
			      copy->host_stride, copy->bytes, copy->rows, HIP_TO_DEVICE, stream)
		       : CALL(hipMemcpy2DAsync, copy->host, copy->host_stride, copy->device,
			      copy->device_stride, copy->bytes, copy->rows, HIP_TO_HOST, stream);
}

static int
hip_wait(void *stream, uint64_t address, uint32_t value)
{
	return CALL(hipStreamWaitValue32, stream, as_pointer(address), value, HIP_WAIT_AT_LEAST,
		    UINT32_MAX);
}

static int
hip_write(void *stream, uint64_t address, uint32_t value)
{
	return CALL(hipStreamWriteValue32, stream, as_pointer(address), value, 0);
}

const struct device_driver hip_driver = {
	.owns = hip_owns,
	.find_context = hip_find_context,
	.enter = hip_enter,
	.leave = hip_leave,
	.is_capturing = hip_is_capturing,
	.check_context = hip_check_context,
	.synchronize = hip_synchronize,
	.pin = hip_pin,
	.unpin = hip_unpin,
	.copy = hip_copy,
	.wait = hip_wait,
	.write = hip_write,
};
