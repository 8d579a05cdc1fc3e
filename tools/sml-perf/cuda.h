/* SPDX-License-Identifier: Apache-2.0 */
/* As much of the CUDA driver as the benchmark needs, loaded at run time. Failures are fatal. */
#pragma once

#include <stddef.h>

/* Makes this rank's GPU current. */
void cuda_start(void);

void *cuda_create_stream(void);
void *cuda_allocate(size_t bytes);
void cuda_free(void *memory);

/* These return when the copy is done. */
void cuda_upload(void *device, const void *host, size_t bytes);
void cuda_download(void *host, const void *device, size_t bytes);

void cuda_synchronize(void *stream);
