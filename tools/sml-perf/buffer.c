/* SPDX-License-Identifier: Apache-2.0 */
#include "buffer.h"

#include "cuda.h"
#include "fatal.h"

#include <stdlib.h>
#include <string.h>

#define UNWRITTEN 0x3c /* as every byte of an element, an ordinary number in each type */

void
buffer_allocate(struct buffer *buffer, sml_client *client, enum memory_kind kind, size_t bytes)
{
	void *view;

	if (kind == MEMORY_HEAP)
		must(sml_alloc(client, bytes, &view));
	else
		view = must_allocate(bytes, 1);
	memset(view, UNWRITTEN, bytes); /* also keeps page faults out of the timed part */
	*buffer = (struct buffer){kind, client, kind == MEMORY_CUDA ? cuda_allocate(bytes) : view,
				  view};
	buffer_upload(buffer, bytes);
}

void
buffer_free(struct buffer *buffer)
{
	if (buffer->view == NULL)
		return;
	if (buffer->kind == MEMORY_CUDA)
		cuda_free(buffer->data);
	if (buffer->kind == MEMORY_HEAP)
		must(sml_free(buffer->client, buffer->view));
	else
		free(buffer->view);
}

void
buffer_upload(const struct buffer *buffer, size_t bytes)
{
	if (buffer->kind == MEMORY_CUDA)
		cuda_upload(buffer->data, buffer->view, bytes);
}

void
buffer_download(const struct buffer *buffer, size_t bytes)
{
	if (buffer->kind == MEMORY_CUDA)
		cuda_download(buffer->view, buffer->data, bytes);
}
