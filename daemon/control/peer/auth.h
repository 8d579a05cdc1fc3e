/* SPDX-License-Identifier: Apache-2.0 */
/* Proves that each message on a connection comes from a holder of the cluster key. */
#pragma once

#include "util/error.h"

#include <sodium.h>

#define AUTH_TAG_BYTES crypto_auth_BYTES

struct cluster_key {
	uint8_t bytes[crypto_generichash_KEYBYTES];
};

/* One direction of one connection. */
struct auth_stream {
	uint8_t key[crypto_auth_KEYBYTES];
	uint64_t messages; /* part of each tag, so that none can be dropped, repeated or moved */
};

/* The file holds any 32 or more characters. White space around them does not count. */
int auth_load_key(const char *path, struct cluster_key *key, struct error *error);

/* Both greetings, each with a fresh nonce, go into the key, so they too are authenticated. */
void auth_start(struct auth_stream *stream, const struct cluster_key *key, bool sender_dialled,
		const char *sender_hello, const char *receiver_hello);

void auth_sign(struct auth_stream *stream, const void *message, size_t bytes,
	       uint8_t tag[AUTH_TAG_BYTES]);
bool auth_verify(struct auth_stream *stream, const void *message, size_t bytes,
		 const uint8_t tag[AUTH_TAG_BYTES]);
