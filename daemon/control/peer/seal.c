/* SPDX-License-Identifier: Apache-2.0 */
#include "control/peer/seal.h"

/* A message's nonce is its number. The key is new for each direction of each connection. */
struct __attribute__((packed)) nonce {
	uint64_t number;
	uint32_t zero;
};

void
seal_message(struct auth_stream *stream, const char *text, size_t bytes, uint8_t *out)
{
	const struct nonce nonce = {stream->messages++, 0};

	crypto_aead_chacha20poly1305_ietf_encrypt(out, NULL, (const uint8_t *)text, bytes, NULL, 0,
						  NULL, (const uint8_t *)&nonce, stream->key);
}

bool
seal_open_message(struct auth_stream *stream, const uint8_t *sealed, size_t bytes, char *text)
{
	const struct nonce nonce = {stream->messages++, 0};

	return crypto_aead_chacha20poly1305_ietf_decrypt((uint8_t *)text, NULL, NULL, sealed,
							 bytes + SEAL_TAG_BYTES, NULL, 0,
							 (const uint8_t *)&nonce, stream->key) == 0;
}

void
seal_layout(struct group_layout *layout, const struct cluster_key *key, const uint64_t salt[2])
{
	/* auth_start() hashes with the same key, and begins with a 0 or a 1. */
	const uint64_t name[] = {2, layout->id, salt[0], salt[1]};

	layout->sealed = true;
	crypto_generichash(layout->seal_key, sizeof(layout->seal_key), (const uint8_t *)name,
			   sizeof(name), key->bytes, sizeof(key->bytes));
	/* Random, in case a plan should ever come twice. The upper half keeps it from wrapping. */
	randombytes_buf(&layout->first_seal_count, sizeof(layout->first_seal_count));
	layout->first_seal_count /= 2;
}
