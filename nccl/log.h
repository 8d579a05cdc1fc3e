/* SPDX-License-Identifier: Apache-2.0 */
/* Messages go through NCCL, which prints them and keeps the last warning for its own error. */
#pragma once

#include "nccl/abi.h"

extern _Atomic(nccl_logger) g_logger;

#define LOG(level, ...)                                                                            \
	g_logger(level, NCCL_LOG_INIT | NCCL_LOG_NET, __FILE__, __LINE__, "NET/sml: " __VA_ARGS__)

/* Turns 0 or a negative errno into NCCL's result, and warns with this thread's last error. */
enum nccl_result report(int rc);
