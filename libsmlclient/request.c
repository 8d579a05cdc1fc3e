/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/request.h"

#include <stdlib.h>

static void
drop_buffer(struct side *side)
{
	if (side->block != NULL) {
		side->block->operations--;
		side->block = NULL;
	}
}

void
request_drop_buffers(struct sml_request *request)
{
	drop_buffer(&request->in);
	drop_buffer(&request->out);
}

void
request_free(struct sml_request *request)
{
	request_drop_buffers(request);
	channel_release(request->channel);
	heap_free(request->heap, request->block);
	heap_free(request->heap, request->arena);
	free(request);
}
