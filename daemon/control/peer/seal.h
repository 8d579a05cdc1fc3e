/* SPDX-License-Identifier: Apache-2.0 */
/* Secrecy under the cluster key: of control messages, and the keys for a group's packets. */
#pragma once

#include "control/peer/auth.h"
#include "plan/layout.h"

#define SEAL_TAG_BYTES crypto_aead_chacha20poly1305_ietf_ABYTES

/* `out` takes the message's length and a tag. */
void seal_message(struct auth_stream *stream, const char *text, size_t bytes, uint8_t *out);

/* The tag follows the message's bytes. False if it was forged, altered, repeated or moved. */
bool seal_open_message(struct auth_stream *stream, const uint8_t *sealed, size_t bytes, char *text);

/* Gives a layout, which has its id, the group's key. The salt is new in each plan. */
void seal_layout(struct group_layout *layout, const struct cluster_key *key,
		 const uint64_t salt[2]);
