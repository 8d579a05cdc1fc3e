/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The part of HIP's ABI that sml uses, so that it builds without ROCm. The tests also compile it
 * after HIP's own header, which then supplies the types and checks every declaration.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifndef HIP_INCLUDE_HIP_HIP_RUNTIME_API_H
typedef int hipError_t, hipMemcpyKind, hipStreamCaptureStatus;
typedef void *hipStream_t;

typedef struct {
	int memoryType;
	int device;
	void *devicePointer;
	void *hostPointer;
	int isManaged;
	unsigned allocationFlags;
} hipPointerAttribute_t;
#endif

#define HIP_OK 0
#define HIP_NOT_READY 600
#define HIP_FIRST_CAPTURE_ERROR 900
#define HIP_LAST_CAPTURE_ERROR 908
#define HIP_TO_DEVICE 1
#define HIP_TO_HOST 2
#define HIP_REGISTER_PORTABLE 1
#define HIP_REGISTER_MAPPED 2
#define HIP_WAIT_AT_LEAST 0

/* ROCm 6 renumbered the types of memory. */
#define HIP_RUNTIME_6 60000000
#define HIP_DEVICE_MEMORY_5 1
#define HIP_DEVICE_MEMORY_6 2

#define HIP_FUNCTIONS(X)                                                                           \
	X(hipError_t, hipDeviceSynchronize, void)                                                  \
	X(hipError_t, hipGetDevice, int *device)                                                   \
	X(const char *, hipGetErrorString, hipError_t result)                                      \
	X(hipError_t, hipGetLastError, void)                                                       \
	X(int, hipGetStreamDeviceId, hipStream_t stream)                                           \
	X(hipError_t, hipHostGetDevicePointer, void **address, void *memory, unsigned flags)       \
	X(hipError_t, hipHostRegister, void *memory, size_t bytes, unsigned flags)                 \
	X(hipError_t, hipHostUnregister, void *memory)                                             \
	X(hipError_t, hipMemcpy2DAsync, void *to, size_t to_pitch, const void *from,               \
	  size_t from_pitch, size_t bytes, size_t rows, hipMemcpyKind kind, hipStream_t stream)    \
	X(hipError_t, hipMemcpyAsync, void *to, const void *from, size_t bytes,                    \
	  hipMemcpyKind kind, hipStream_t stream)                                                  \
	X(hipError_t, hipPointerGetAttributes, hipPointerAttribute_t *found, const void *pointer)  \
	X(hipError_t, hipRuntimeGetVersion, int *version)                                          \
	X(hipError_t, hipSetDevice, int device)                                                    \
	X(hipError_t, hipStreamIsCapturing, hipStream_t stream, hipStreamCaptureStatus *status)    \
	X(hipError_t, hipStreamQuery, hipStream_t stream)                                          \
	X(hipError_t, hipStreamWaitValue32, hipStream_t stream, void *word, uint32_t value,        \
	  unsigned flags, uint32_t mask)                                                           \
	X(hipError_t, hipStreamWriteValue32, hipStream_t stream, void *word, uint32_t value,       \
	  unsigned flags)
