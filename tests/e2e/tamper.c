/* SPDX-License-Identifier: Apache-2.0 */
/* Preloaded into sml-perf, spoils the fourth sml_post() as $TAMPER says, to prove its checks. */
#include <dlfcn.h>
#include <sml.h>
#include <stdlib.h>
#include <string.h>

#define SPOILED_CALL 3
#define BLOCK_BYTES 1024

static void
spoil(const char *how, char *out, const char *earlier_block)
{
	if (strcmp(how, "bit") == 0)
		out[BLOCK_BYTES] ^= 1;
	else if (strcmp(how, "misplaced") == 0)
		memcpy(out, out + BLOCK_BYTES, BLOCK_BYTES);
	else if (strcmp(how, "stale") == 0)
		memcpy(out, earlier_block, BLOCK_BYTES);
}

/* The call has finished when this returns, so an empty one supplies the request. */
int
sml_post(sml_group *group, const struct sml_call *call, sml_request **request)
{
	static char earlier_block[BLOCK_BYTES];
	static int calls;
	__typeof__(sml_post) *real_post = dlsym(RTLD_NEXT, "sml_post");
	const char *how = getenv("TAMPER");
	int result = real_post(group, call, NULL);

	if (result != 0 || request == NULL)
		return result;
	if (calls++ == SPOILED_CALL && how != NULL)
		spoil(how, call->out, earlier_block);
	memcpy(earlier_block, call->out, BLOCK_BYTES);
	return real_post(group, &(struct sml_call){.collective = SML_BARRIER}, request);
}
