/* SPDX-License-Identifier: Apache-2.0 */
#include "control/peer/auth.h"

#include "util/text.h"

#include <ctype.h>
#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define MIN_KEY_CHARACTERS 32
#define MAX_KEY_FILE_BYTES 4096

int
auth_load_key(const char *path, struct cluster_key *key, struct error *error)
{
	uint8_t text[MAX_KEY_FILE_BYTES + 1];
	FILE *file = fopen(path, "rbe");
	struct stat status;
	size_t start = 0, end;
	bool is_private;

	if (file == NULL) {
		return error_set(error, -errno, "Cannot read control.key_file %s: %s.", path,
				 strerror(errno));
	}
	is_private = fstat(fileno(file), &status) == 0 && (status.st_mode & S_IRWXO) == 0;
	end = fread(text, 1, sizeof(text), file);
	fclose(file);
	if (!is_private) {
		return error_set(error, -EACCES,
				 "Every user can open control.key_file %s. Run chmod o= on it.",
				 path);
	}
	if (end > MAX_KEY_FILE_BYTES) {
		end = 0;
	}
	if (end >= strlen(UTF8_BOM) && memcmp(text, UTF8_BOM, strlen(UTF8_BOM)) == 0) {
		start = strlen(UTF8_BOM);
	}
	while (start < end && isspace(text[start])) {
		start++;
	}
	while (end > start && isspace(text[end - 1])) {
		end--;
	}
	crypto_generichash(key->bytes, sizeof(key->bytes), text + start, end - start, NULL, 0);
	sodium_memzero(text, sizeof(text));
	if (end - start < MIN_KEY_CHARACTERS) {
		return error_set(
			error, -EINVAL,
			"control.key_file %s must hold %d to %d characters. Fill it from: head -c "
			"32 /dev/urandom | base64",
			path, MIN_KEY_CHARACTERS, MAX_KEY_FILE_BYTES);
	}
	return 0;
}

void
auth_start(struct auth_stream *stream, const struct cluster_key *key, bool sender_dialled,
	   const char *sender_hello, const char *receiver_hello)
{
	crypto_generichash_state state;
	uint8_t direction = sender_dialled;

	crypto_generichash_init(&state, key->bytes, sizeof(key->bytes), sizeof(stream->key));
	crypto_generichash_update(&state, &direction, sizeof(direction));
	crypto_generichash_update(&state, (const uint8_t *)sender_hello, strlen(sender_hello) + 1);
	crypto_generichash_update(&state, (const uint8_t *)receiver_hello,
				  strlen(receiver_hello) + 1);
	crypto_generichash_final(&state, stream->key, sizeof(stream->key));
	stream->messages = 0;
}

void
auth_sign(struct auth_stream *stream, const void *message, size_t bytes,
	  uint8_t tag[AUTH_TAG_BYTES])
{
	uint64_t number = htole64(stream->messages++);
	crypto_auth_hmacsha512256_state state;

	crypto_auth_hmacsha512256_init(&state, stream->key, sizeof(stream->key));
	crypto_auth_hmacsha512256_update(&state, (const uint8_t *)&number, sizeof(number));
	crypto_auth_hmacsha512256_update(&state, message, bytes);
	crypto_auth_hmacsha512256_final(&state, tag);
}

bool
auth_verify(struct auth_stream *stream, const void *message, size_t bytes,
	    const uint8_t tag[AUTH_TAG_BYTES])
{
	uint8_t expected[AUTH_TAG_BYTES];

	auth_sign(stream, message, bytes, expected);
	return crypto_verify_32(expected, tag) == 0;
}
