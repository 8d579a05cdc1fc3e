/* SPDX-License-Identifier: Apache-2.0 */
/* Compiles the library's ROCm driver with HIP's own types, and compares each declaration. */
#include <hip/hip_runtime_api.h>

#include "libsmlclient/device/hip.c" /* NOLINT(bugprone-suspicious-include) */

#define COMPARE(result, name, ...)                                                                 \
	_Static_assert(__builtin_types_compatible_p(__typeof__(g_hip.name), __typeof__(&name)),    \
		       #name " differs from HIP's");
HIP_FUNCTIONS(COMPARE)

_Static_assert(HIP_OK == hipSuccess && HIP_NOT_READY == hipErrorNotReady &&
		       HIP_FIRST_CAPTURE_ERROR == hipErrorStreamCaptureUnsupported &&
		       HIP_LAST_CAPTURE_ERROR == hipErrorStreamCaptureWrongThread,
	       "the results differ from HIP's");
