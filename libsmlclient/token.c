/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/token.h"

#include "libsmlclient/client.h"

#include <stdio.h>
#include <sys/random.h>

#define PREFIX "sml1/"
#define SECRET_DIGITS (IPC_SECRET_BYTES - 1)

int
sml_token_create(sml_client *client, struct sml_token *token)
{
	uint64_t secret[2];
	int rc = token != NULL ? client_check(client) : fail_null("token");

	if (rc != 0) {
		return rc;
	}
	if (getrandom(secret, sizeof(secret), 0) != sizeof(secret)) {
		return fail_errno("get random bytes for a token");
	}
	memset(token, 0, sizeof(*token));
	snprintf(token->text, sizeof(token->text), PREFIX "%s/%016" PRIx64 "%016" PRIx64,
		 client->address, secret[0], secret[1]);
	return 0;
}

int
token_parse(const char *text, const char *source, struct ipc_join *join)
{
	if (strnlen(text, SML_TOKEN_BYTES) < SML_TOKEN_BYTES &&
	    strncmp(text, PREFIX, strlen(PREFIX)) == 0) {
		const char *address = text + strlen(PREFIX);
		size_t length = strspn(address, "0123456789.:");
		const char *secret = address + length + 1;

		if (length < sizeof(join->rendezvous) && address[length] == '/' &&
		    strspn(secret, "0123456789abcdef") == SECRET_DIGITS &&
		    secret[SECRET_DIGITS] == '\0') {
			copy_text(join->rendezvous, length + 1, address);
			memcpy(join->secret, secret, sizeof(join->secret));
			return 0;
		}
	}
	/* The text stays out of the message, since it may be most of a secret. */
	return fail(-EINVAL, "%s is not a token; pass the whole text from sml_token_create().",
		    source);
}
