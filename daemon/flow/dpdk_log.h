/* SPDX-License-Identifier: Apache-2.0 */
/* DPDK's messages go to the debug log, and its errors into ours when a call fails. */
#pragma once

void dpdk_log_capture(void);

/* Before a call that may fail. */
void dpdk_log_forget(void);

/* What DPDK first complained of on this thread since then, or else the meaning of an errno. */
const char *dpdk_log_reason(int code);
