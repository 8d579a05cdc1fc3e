/* SPDX-License-Identifier: Apache-2.0 */
/* The part of the CUDA driver's ABI that sml uses, so that it builds without the toolkit. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CUDA_LIBRARY "libcuda.so.1"

enum { CUDA_SUCCESS = 0, CUDA_ERROR_INVALID_CONTEXT = 201, CUDA_ERROR_NOT_READY = 600 };
enum { CUDA_ERROR_FIRST_CAPTURE = 900, CUDA_ERROR_LAST_CAPTURE = 908 };
enum { CUDA_POINTER_MEMORY_TYPE = 2, CUDA_POINTER_DEVICE_ORDINAL = 9 };
enum { CUDA_MEMORY_HOST = 1, CUDA_MEMORY_DEVICE = 2 };
enum { CUDA_REGISTER_PORTABLE = 1, CUDA_REGISTER_DEVICE_MAP = 2 };

struct cuda_copy_end {
	size_t x_bytes;
	size_t y;
	unsigned memory_type;
	void *host;
	void *device;
	void *array;
	size_t pitch;
};

/* CUDA_MEMCPY2D */
struct cuda_copy_2d {
	struct cuda_copy_end from;
	struct cuda_copy_end to;
	size_t width_bytes;
	size_t height;
};

/* Each returns a CUresult. The _v2 stream operations came with CUDA 11.7 (driver 515). */
#define CUDA_FUNCTIONS(X)                                                                          \
	X(cuCtxPopCurrent_v2, void **context)                                                      \
	X(cuCtxPushCurrent_v2, void *context)                                                      \
	X(cuCtxSynchronize, void)                                                                  \
	X(cuDeviceGet, int *device, int ordinal)                                                   \
	X(cuDevicePrimaryCtxGetState, int device, unsigned *flags, int *is_active)                 \
	X(cuDevicePrimaryCtxRelease_v2, int device)                                                \
	X(cuDevicePrimaryCtxRetain, void **context, int device)                                    \
	X(cuGetErrorString, int result, const char **text)                                         \
	X(cuMemHostGetDevicePointer_v2, uint64_t *address, void *memory, unsigned flags)           \
	X(cuMemHostRegister_v2, void *memory, size_t bytes, unsigned flags)                        \
	X(cuMemHostUnregister, void *memory)                                                       \
	X(cuMemcpy2DAsync_v2, const struct cuda_copy_2d *copy, void *stream)                       \
	X(cuMemcpyDtoHAsync_v2, void *host, void *device, size_t bytes, void *stream)              \
	X(cuMemcpyHtoDAsync_v2, void *device, void *host, size_t bytes, void *stream)              \
	X(cuPointerGetAttributes, unsigned count, const int *names, void **values,                 \
	  const void *pointer)                                                                     \
	X(cuStreamGetCtx, void *stream, void **context)                                            \
	X(cuStreamIsCapturing, void *stream, int *status)                                          \
	X(cuStreamQuery, void *stream)                                                             \
	X(cuStreamWaitValue32_v2, void *stream, uint64_t address, uint32_t value, unsigned flags)  \
	X(cuStreamWriteValue32_v2, void *stream, uint64_t address, uint32_t value, unsigned flags)
