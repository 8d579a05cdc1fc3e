/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/dpdk_log.h"

#include "util/log.h"

#include <rte_errno.h>
#include <rte_log.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char complaints[320];

static ssize_t
write_message(void *cookie, const char *text, size_t bytes)
{
	size_t used = strlen(complaints);
	int length = (int)bytes;

	while (length > 0 && strchr("\n. ", text[length - 1]) != NULL)
		length--;
	if (length == 0)
		return (ssize_t)bytes;
	log_debug("DPDK: %.*s", length, text);
	if (rte_log_cur_msg_loglevel() <= (int)RTE_LOG_ERR)
		snprintf(complaints + used, sizeof(complaints) - used, "%s%.*s",
			 used > 0 ? "; " : "", length, text);
	return (ssize_t)bytes;
}

void
dpdk_log_capture(void)
{
	FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_message});

	if (stream != NULL)
		rte_openlog_stream(stream);
}

void
dpdk_log_forget(void)
{
	complaints[0] = '\0';
}

const char *
dpdk_log_reason(int code)
{
	return complaints[0] != '\0' ? complaints : rte_strerror(abs(code));
}
