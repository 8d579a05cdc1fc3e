/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/device/library.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <string.h>

static pthread_mutex_t g_lock = PTHREAD_MUTEX_INITIALIZER;

static int
count_libraries(struct dl_phdr_info *info, size_t bytes, void *count)
{
	*(unsigned long long *)count = info->dlpi_adds;
	return 1;
}

static void
resolve(struct library *library, void *handle)
{
	pthread_mutex_lock(&g_lock);
	for (const struct library_function *function = library->functions;
	     function->name != NULL && !library->is_loaded; function++) {
		void *address = dlsym(handle, function->name);

		memcpy(function->pointer, &address, sizeof(address));
		if (address == NULL) {
			library->missing_function = function->name;
		}
	}
	library->is_loaded = true;
	pthread_mutex_unlock(&g_lock);
}

bool
library_is_loaded(struct library *library)
{
	unsigned long long libraries = 0;
	void *handle = NULL;

	if (library->is_loaded) {
		return true;
	}
	dl_iterate_phdr(count_libraries, &libraries);
	if (libraries == library->libraries_searched) {
		return library->is_loaded;
	}
	for (const char *const *name = library->names; *name != NULL && handle == NULL; name++) {
		handle = dlopen(*name, RTLD_NOW | RTLD_NOLOAD);
	}
	if (handle != NULL) {
		resolve(library, handle);
	}
	dlerror();
	library->libraries_searched = libraries;
	return library->is_loaded;
}
