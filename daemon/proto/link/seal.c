/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/seal.h"

#include "proto/link/wire.h"
#include "util/alloc.h"
#include "util/log.h"

#include <gcrypt.h>
#include <sodium.h>
#include <stdlib.h>

#define KEY_BYTES 16
#define CIPHER_BLOCK_BYTES 16
#define EPOCH_SHIFT 32 /* a key seals 2^32 packets, well within RFC 7253's limit of 2^48 blocks */
/* A packet that some 4,000 later ones have overtaken counts as replayed. */
#define REPLAY_WORDS 64

struct __attribute__((packed)) trailer {
	uint64_t count; /* the nonce */
	uint8_t tag[16];
};

_Static_assert(sizeof(struct trailer) == SEAL_TRAILER_BYTES, "the layout leaves room for it");

struct direction {
	gcry_cipher_hd_t cipher; /* NULL until it is first used */
	uint64_t epoch;		 /* of the cipher's key */
	uint64_t count;		 /* the highest sent, or accepted */
};

struct seal_link {
	struct direction out, in;
	uint64_t accepted[REPLAY_WORDS]; /* a ring with a bit for each count, as in RFC 6479 */
};

struct seal {
	const struct group_layout *layout;
	uint32_t lane;
	struct seal_link links[]; /* by node */
};

bool
seal_is_available(void)
{
	gcry_cipher_hd_t cipher;

	if (gcry_check_version(NULL) == NULL ||
	    gcry_cipher_open(&cipher, GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_OCB, 0) != 0) {
		return false;
	}
	gcry_cipher_close(cipher);
	return !gcry_fips_mode_active();
}

struct seal *
seal_create(const struct group_layout *layout, uint32_t lane)
{
	struct seal *seal;

	if (!layout->sealed) {
		return NULL;
	}
	seal = must_alloc(1, sizeof(*seal) + layout->node_room * sizeof(seal->links[0]));
	seal->layout = layout;
	seal->lane = lane;
	for (uint32_t node = 0; node < layout->node_room; node++) {
		seal->links[node].out.count = layout->first_seal_count;
	}
	return seal;
}

void
seal_destroy(struct seal *seal)
{
	for (uint32_t node = 0; seal != NULL && node < seal->layout->nodes; node++) {
		gcry_cipher_close(seal->links[node].out.cipher);
		gcry_cipher_close(seal->links[node].in.cipher);
	}
	free(seal);
}

/* Only a mistake here, or a lack of memory, fails these calls. No plain text may leave then. */
static void
must(gcry_error_t status)
{
	if (status != 0) {
		log_error("libgcrypt failed: %s.", gcry_strerror(status));
		abort();
	}
}

/* Readies the cipher for the packet with this header and count. */
static void
begin(const struct seal *seal, struct direction *direction, uint32_t from, uint32_t to,
      const uint8_t *header, uint64_t count)
{
	if (direction->cipher == NULL || direction->epoch != count >> EPOCH_SHIFT) {
		const uint32_t name[] = {from, to, seal->lane, (uint32_t)(count >> EPOCH_SHIFT)};
		uint8_t key[KEY_BYTES];

		if (direction->cipher == NULL) {
			must(gcry_cipher_open(&direction->cipher, GCRY_CIPHER_AES128,
					      GCRY_CIPHER_MODE_OCB, 0));
		}
		crypto_generichash(key, sizeof(key), (const uint8_t *)name, sizeof(name),
				   seal->layout->seal_key, sizeof(seal->layout->seal_key));
		must(gcry_cipher_setkey(direction->cipher, key, sizeof(key)));
		sodium_memzero(key, sizeof(key));
		direction->epoch = count >> EPOCH_SHIFT;
	}
	must(gcry_cipher_setiv(direction->cipher, &count, sizeof(count)));
	must(gcry_cipher_authenticate(direction->cipher, header, sizeof(struct wire_header)));
}

void
seal_packet(struct seal *seal, uint32_t node, const struct packet *plain, struct packet *sealed)
{
	struct direction *out = &seal->links[node].out;
	struct trailer *trailer = (struct trailer *)(sealed->data + plain->bytes);
	size_t start = sizeof(struct wire_header);
	size_t own_bytes = plain->bytes - plain->external_bytes - start;
	const uint8_t *rest = plain->data + start;

	memcpy(sealed->data, plain->data, start);
	sealed->bytes = plain->bytes + SEAL_TRAILER_BYTES;
	trailer->count = ++out->count;
	begin(seal, out, seal->layout->self, node, sealed->data, out->count);
	/* Only the last piece may end within one of the cipher's blocks. */
	if (plain->external != NULL && own_bytes % CIPHER_BLOCK_BYTES == 0) {
		must(gcry_cipher_encrypt(out->cipher, sealed->data + start, own_bytes, rest,
					 own_bytes));
		start += own_bytes;
		rest = plain->external;
	} else if (plain->external != NULL) {
		packet_gather(sealed->data, plain);
		rest = sealed->data + start;
	}
	must(gcry_cipher_final(out->cipher));
	must(gcry_cipher_encrypt(out->cipher, sealed->data + start, plain->bytes - start, rest,
				 plain->bytes - start));
	must(gcry_cipher_gettag(out->cipher, trailer->tag, sizeof(trailer->tag)));
}

/* False if the count has been seen, or is too old to tell. */
static bool
accept_count(struct seal_link *link, uint64_t count)
{
	uint64_t word = count / 64, newest = link->in.count / 64, bit = UINT64_C(1) << count % 64;
	uint64_t *bits = &link->accepted[word % REPLAY_WORDS];

	for (uint64_t i = 1; newest + i <= word && i <= REPLAY_WORDS; i++) {
		link->accepted[(newest + i) % REPLAY_WORDS] = 0;
	}
	if (word + REPLAY_WORDS <= newest || *bits & bit) {
		return false;
	}
	*bits |= bit;
	link->in.count = count > link->in.count ? count : link->in.count;
	return true;
}

enum seal_verdict
seal_open(struct seal *seal, struct packet *packet)
{
	size_t start = sizeof(struct wire_header);
	const struct trailer *trailer;
	struct seal_link *link;
	uint32_t sender;

	packet_end_loan(packet); /* or the network could read the plain text, and change it */
	sender = ((const struct wire_header *)packet->data)->sender;
	if (sender >= seal->layout->nodes || packet->bytes < start + SEAL_TRAILER_BYTES) {
		return SEAL_FORGED;
	}
	link = &seal->links[sender];
	packet->bytes -= SEAL_TRAILER_BYTES;
	trailer = (const struct trailer *)(packet->data + packet->bytes);
	begin(seal, &link->in, sender, seal->layout->self, packet->data, trailer->count);
	must(gcry_cipher_final(link->in.cipher));
	must(gcry_cipher_decrypt(link->in.cipher, packet->data + start, packet->bytes - start, NULL,
				 0));
	if (gcry_cipher_checktag(link->in.cipher, trailer->tag, sizeof(trailer->tag)) != 0) {
		return SEAL_FORGED;
	}
	return accept_count(link, trailer->count) ? SEAL_VALID : SEAL_REPLAYED;
}
