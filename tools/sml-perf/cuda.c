/* SPDX-License-Identifier: Apache-2.0 */
#include "cuda.h"

#include "fatal.h"

#include <dlfcn.h>
#include <stdlib.h>

#define STREAM_NON_BLOCKING 1

/* Device addresses are 64-bit integers, which the ABI passes as it does pointers. */
static struct {
	int (*cuGetErrorString)(int error, const char **text);
	int (*cuInit)(unsigned flags);
	int (*cuDeviceGetCount)(int *count);
	int (*cuDeviceGet)(int *device, int ordinal);
	int (*cuDevicePrimaryCtxRetain)(void **context, int device);
	int (*cuCtxSetCurrent)(void *context);
	int (*cuStreamCreate)(void **stream, unsigned flags);
	int (*cuStreamSynchronize)(void *stream);
	int (*cuMemAlloc_v2)(void **memory, size_t bytes);
	int (*cuMemFree_v2)(void *memory);
	int (*cuMemcpyHtoD_v2)(void *to, const void *from, size_t bytes);
	int (*cuMemcpyDtoH_v2)(void *to, const void *from, size_t bytes);
} driver;

#define LOAD(library, name) (driver.name = find(library, #name))
#define CALL(name, ...) check(#name, driver.name(__VA_ARGS__))

static void *
find(void *library, const char *name)
{
	void *function = dlsym(library, name);

	if (function == NULL)
		fatal(EXIT_FAILURE, "the CUDA driver lacks %s; install a newer one", name);
	return function;
}

static void
check(const char *name, int error)
{
	const char *text = NULL;

	if (error == 0)
		return;
	driver.cuGetErrorString(error, &text);
	fatal(EXIT_FAILURE, "%s failed: %s", name, text != NULL ? text : "unknown error");
}

static void
load_driver(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);

	if (library == NULL)
		fatal(EXIT_FAILURE, "--device cuda needs NVIDIA's driver: %s", dlerror());
	LOAD(library, cuGetErrorString);
	LOAD(library, cuInit);
	LOAD(library, cuDeviceGetCount);
	LOAD(library, cuDeviceGet);
	LOAD(library, cuDevicePrimaryCtxRetain);
	LOAD(library, cuCtxSetCurrent);
	LOAD(library, cuStreamCreate);
	LOAD(library, cuStreamSynchronize);
	LOAD(library, cuMemAlloc_v2);
	LOAD(library, cuMemFree_v2);
	LOAD(library, cuMemcpyHtoD_v2);
	LOAD(library, cuMemcpyDtoH_v2);
}

static unsigned long
local_rank(void)
{
	static const char *const variables[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
						"MPI_LOCALRANKID", "SLURM_LOCALID", NULL};

	for (const char *const *name = variables; *name != NULL; name++) {
		const char *value = getenv(*name);

		if (value != NULL)
			return strtoul(value, NULL, 10);
	}
	return 0;
}

void
cuda_start(void)
{
	void *context;
	int devices;
	int device;

	load_driver();
	CALL(cuInit, 0);
	CALL(cuDeviceGetCount, &devices);
	if (devices < 1)
		fatal(EXIT_FAILURE, "--device cuda found no GPU; check CUDA_VISIBLE_DEVICES");
	CALL(cuDeviceGet, &device, (int)(local_rank() % (unsigned long)devices));
	CALL(cuDevicePrimaryCtxRetain, &context, device);
	CALL(cuCtxSetCurrent, context);
}

void *
cuda_create_stream(void)
{
	void *stream;

	CALL(cuStreamCreate, &stream, STREAM_NON_BLOCKING);
	return stream;
}

void *
cuda_allocate(size_t bytes)
{
	void *memory;

	CALL(cuMemAlloc_v2, &memory, bytes);
	return memory;
}

void
cuda_free(void *memory)
{
	CALL(cuMemFree_v2, memory);
}

void
cuda_upload(void *device, const void *host, size_t bytes)
{
	CALL(cuMemcpyHtoD_v2, device, host, bytes);
	cuda_synchronize(NULL); /* the copy may still be under way from the driver's own buffer */
}

void
cuda_download(void *host, const void *device, size_t bytes)
{
	CALL(cuMemcpyDtoH_v2, host, device, bytes);
}

void
cuda_synchronize(void *stream)
{
	CALL(cuStreamSynchronize, stream);
}
