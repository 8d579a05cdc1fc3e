/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A stand-in for libamdhip64, written against HIP's own header, on top of the stand-in for CUDA.
 * It plays ROCm 5, or with $STAND_IN_ROCM_6 the release that renumbered the types of memory.
 */
#include "libsmlclient/device/cuda_api.h"

#include <hip/hip_runtime_api.h>
#include <stdbool.h>
#include <stdlib.h>

#define DECLARE(name, ...) int name(__VA_ARGS__);
CUDA_FUNCTIONS(DECLARE)
DECLARE(cuCtxSetCurrent, void *context)

static _Thread_local hipError_t g_last_error;

/* The two vendors number the results that occur here alike. */
static hipError_t
give(int result)
{
	if (result != hipSuccess) {
		g_last_error = (hipError_t)result;
	}
	return (hipError_t)result;
}

static bool
is_rocm_6(void)
{
	return getenv("STAND_IN_ROCM_6") != NULL;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names are AMD's */
hipError_t
hipGetLastError(void)
{
	hipError_t result = g_last_error;

	g_last_error = hipSuccess;
	return result;
}

const char *
hipGetErrorString(hipError_t result)
{
	const char *text;

	cuGetErrorString((int)result, &text);
	return text;
}

hipError_t
hipRuntimeGetVersion(int *version)
{
	*version = is_rocm_6() ? 60342134 : 50221153;
	return hipSuccess;
}

hipError_t
hipGetDevice(int *device)
{
	*device = 0;
	return hipSuccess;
}

hipError_t
hipSetDevice(int device)
{
	return give(device == 0 ? cuCtxSetCurrent(&device) : hipErrorInvalidDevice);
}

int
hipGetStreamDeviceId(hipStream_t stream)
{
	return 0;
}

hipError_t
hipDeviceSynchronize(void)
{
	return give(cuCtxSynchronize());
}

hipError_t
hipPointerGetAttributes(hipPointerAttribute_t *found, const void *pointer)
{
	int name = CUDA_POINTER_MEMORY_TYPE, type;

	cuPointerGetAttributes(1, &name, (void *[]){&type}, pointer);
	if (type != CUDA_MEMORY_DEVICE && !is_rocm_6()) {
		return give(hipErrorInvalidValue);
	}
	*found = (hipPointerAttribute_t){
		.memoryType = type == CUDA_MEMORY_DEVICE ? hipMemoryTypeDevice + is_rocm_6() : 0};
	return hipSuccess;
}

hipError_t
hipHostRegister(void *memory, size_t bytes, unsigned flags)
{
	return give(flags == (hipHostRegisterPortable | hipHostRegisterMapped)
			    ? cuMemHostRegister_v2(memory, bytes, 0)
			    : hipErrorInvalidValue);
}

hipError_t
hipHostUnregister(void *memory)
{
	return give(cuMemHostUnregister(memory));
}

hipError_t
hipHostGetDevicePointer(void **address, void *memory, unsigned flags)
{
	*address = memory;
	return give(cuMemHostGetDevicePointer_v2(&(uint64_t){0}, memory, flags));
}

hipError_t
hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind, hipStream_t stream)
{
	if (kind == hipMemcpyHostToDevice) {
		return give(cuMemcpyHtoDAsync_v2(to, (void *)from, bytes, stream));
	}
	return give(kind == hipMemcpyDeviceToHost
			    ? cuMemcpyDtoHAsync_v2(to, (void *)from, bytes, stream)
			    : hipErrorInvalidValue);
}

hipError_t
hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t bytes,
		 size_t rows, hipMemcpyKind kind, hipStream_t stream)
{
	hipError_t result = give(
		bytes <= to_pitch && bytes <= from_pitch ? hipSuccess : hipErrorInvalidPitchValue);

	for (size_t row = 0; row < rows && result == hipSuccess; row++) {
		result = hipMemcpyAsync((char *)to + row * to_pitch,
					(const char *)from + row * from_pitch, bytes, kind, stream);
	}
	return result;
}

hipError_t
hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status)
{
	int is_capturing;

	cuStreamIsCapturing(stream, &is_capturing);
	*status = is_capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
	return hipSuccess;
}

hipError_t
hipStreamQuery(hipStream_t stream)
{
	return give(cuStreamQuery(stream));
}

hipError_t
hipStreamWaitValue32(hipStream_t stream, void *word, uint32_t value, unsigned flags, uint32_t mask)
{
	return give(flags == hipStreamWaitValueGte && mask == UINT32_MAX
			    ? cuStreamWaitValue32_v2(stream, (uintptr_t)word, value, 0)
			    : hipErrorInvalidValue);
}

hipError_t
hipStreamWriteValue32(hipStream_t stream, void *word, uint32_t value, unsigned flags)
{
	return give(cuStreamWriteValue32_v2(stream, (uintptr_t)word, value, flags));
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
