/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/client.h"

const char *
sml_version(void)
{
	return SML_VERSION;
}

int
client_check(const struct sml_client *client)
{
	if (client == NULL) {
		return fail_null("client");
	}
	if (client->inherited) {
		return fail(-EINVAL,
			    "This handle was made before fork() and belongs to the parent; "
			    "call sml_connect() in the child.");
	}
	return 0;
}

int
sml_alloc(sml_client *client, size_t bytes, void **buffer)
{
	struct heap_block *block;
	int rc;

	if (buffer == NULL) {
		return fail_null("buffer");
	}
	*buffer = NULL;
	rc = client_check(client);
	if (rc == 0) {
		rc = heap_alloc(&client->heap, bytes, true, &block);
	}
	if (rc == 0) {
		*buffer = client->heap.base + block->extent.offset;
	}
	return rc;
}

int
sml_free(sml_client *client, void *buffer)
{
	int rc = client_check(client);

	return rc != 0 || buffer == NULL ? rc : heap_free_public(&client->heap, buffer);
}
