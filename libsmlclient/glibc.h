/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Included before every file of the library, so that a build on a new system loads on glibc 2.28.
 * glibc gave these functions new symbol versions when it moved them into libc.so; the old versions
 * are the same code.
 */
#pragma once

#include <features.h>

#if defined(__x86_64__)
#define GLIBC_OLDEST "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define GLIBC_OLDEST "GLIBC_2.17"
#endif

/* Sanitizers intercept only the default versions. */
#if defined(__GLIBC__) && defined(GLIBC_OLDEST) && !defined(SANITIZED)
#define USE_OLDEST(function) __asm__(".symver " #function "," #function "@" GLIBC_OLDEST)
USE_OLDEST(dladdr);
USE_OLDEST(dlerror);
USE_OLDEST(dlopen);
USE_OLDEST(dlsym);
USE_OLDEST(pthread_create);
USE_OLDEST(pthread_join);
USE_OLDEST(pthread_mutex_trylock);
USE_OLDEST(pthread_sigmask);
#endif
