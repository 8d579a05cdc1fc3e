/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/token.h"

#include "libsmlclient/failure.h"

#include <stdio.h>
#include <sys/random.h>

#define PREFIX "sml1/"
#define SECRET_DIGITS (IPC_SECRET_BYTES - 1)

/* A secret that starts with this goes on with its daemon's host tag and 80 random bits. */
#define TAGGED "7a66ed"
#define TAG_DIGITS 6

int
token_make(const char *address, uint32_t host_tag, struct sml_token *token)
{
	char digits[IPC_SECRET_BYTES];
	uint64_t secret[2];

	if (getrandom(secret, sizeof(secret), 0) != sizeof(secret)) {
		return fail_errno("get random bytes for a token");
	}
	memset(token, 0, sizeof(*token));
	if (host_tag != 0) {
		snprintf(digits, sizeof(digits), TAGGED "%06x%04x%016" PRIx64, host_tag & 0xffffff,
			 (uint16_t)secret[0], secret[1]);
	} else {
		snprintf(digits, sizeof(digits), "%016" PRIx64 "%016" PRIx64, secret[0], secret[1]);
	}
	snprintf(token->text, sizeof(token->text), PREFIX "%s/%s", address, digits);
	return 0;
}

/* The digits have been checked. strtoul() needs glibc 2.38 when it is built there. */
static uint32_t
tag_of(const char *secret)
{
	const char *digits = secret + strlen(TAGGED);
	uint32_t tag = 0;

	for (int i = 0; i < TAG_DIGITS; i++) {
		tag = tag << 4 |
		      (uint32_t)(digits[i] <= '9' ? digits[i] - '0' : digits[i] - 'a' + 10);
	}
	return strncmp(secret, TAGGED, strlen(TAGGED)) == 0 ? tag : 0;
}

int
token_parse(const char *text, const char *source, struct ipc_join *join)
{
	if (strnlen(text, SML_TOKEN_BYTES) < SML_TOKEN_BYTES &&
	    strncmp(text, PREFIX, strlen(PREFIX)) == 0) {
		const char *address = text + strlen(PREFIX);
		size_t length = strspn(address, IPC_ADDRESS_CHARACTERS);
		const char *secret = address + length + 1;

		if (length < sizeof(join->rendezvous) && address[length] == '/' &&
		    strspn(secret, "0123456789abcdef") == SECRET_DIGITS &&
		    secret[SECRET_DIGITS] == '\0') {
			copy_text(join->rendezvous, length + 1, address);
			memcpy(join->secret, secret, sizeof(join->secret));
			join->host_tag = tag_of(secret);
			return 0;
		}
	}
	/* The text stays out of the message, since it may be most of a secret. */
	return fail(-EINVAL, "%s is not a token; pass the whole text from sml_token_create().",
		    source);
}
