/* SPDX-License-Identifier: Apache-2.0 */
/* Memory of the kind under test, with a view of it that the CPU can fill and check. */
#pragma once

#include "options.h"

struct buffer {
	enum memory_kind kind;
	sml_client *client;
	char *data; /* what calls are given */
	char *view; /* data itself, unless that is on a GPU */
};

void buffer_allocate(struct buffer *buffer, sml_client *client, enum memory_kind kind,
		     size_t bytes);

/* Accepts a zeroed buffer. */
void buffer_free(struct buffer *buffer);

/* These carry the first bytes from the view to the data, and back. */
void buffer_upload(const struct buffer *buffer, size_t bytes);
void buffer_download(const struct buffer *buffer, size_t bytes);
