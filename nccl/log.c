/* SPDX-License-Identifier: Apache-2.0 */
#include "nccl/log.h"

#include <errno.h>
#include <sml.h>

_Atomic(nccl_logger) g_logger;

enum nccl_result
report(int rc)
{
	if (rc == 0) {
		return NCCL_SUCCESS;
	}
	LOG(NCCL_LOG_WARN, "%s", sml_last_error());
	if (rc == -EINVAL) {
		return NCCL_INVALID_ARGUMENT;
	}
	return rc == -ENOMEM || rc == -EMFILE ? NCCL_SYSTEM_ERROR : NCCL_REMOTE_ERROR;
}
