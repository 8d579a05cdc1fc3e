/* SPDX-License-Identifier: Apache-2.0 */
/* Requests on the daemon's socket: valid ones in any order, and damaged or cut ones. */
#include "jobs.h"

static size_t
damage_request(struct input *input, struct ipc_request *request)
{
	const size_t first_fields = offsetof(struct ipc_request, join.name) + 8;
	uint32_t kind;

	while ((kind = take_below(input, 32)) >= 1 && kind <= 3) {
		if (kind == 1) {
			memset(&request->join, (int)take_below(input, 256),
			       take_below(input, sizeof(request->join)));
		} else {
			take_scribble(input, request, kind == 2 ? first_fields : sizeof(*request));
		}
	}
	return kind == 4 ? take_below(input, sizeof(*request)) : sizeof(*request);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	jobs_run(&(struct input){data, bytes}, &(struct mischief){.request = damage_request});
	return 0;
}
