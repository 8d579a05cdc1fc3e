/* SPDX-License-Identifier: Apache-2.0 */
#include "util/text.h"

#include <stdio.h>
#include <string.h>

const char *
text_of_ip(uint32_t ip, char text[IP_TEXT_BYTES])
{
	snprintf(text, IP_TEXT_BYTES, "%u.%u.%u.%u", ip >> 24, ip >> 16 & 0xff, ip >> 8 & 0xff,
		 ip & 0xff);
	return text;
}

const char *
text_of_mac(const uint8_t *mac, char text[MAC_TEXT_BYTES])
{
	snprintf(text, MAC_TEXT_BYTES, "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2],
		 mac[3], mac[4], mac[5]);
	return text;
}

/* The length of the character at text, or 0 if it is not valid UTF-8 by RFC 3629. */
static size_t
character_bytes(const char *text)
{
	const uint8_t *at = (const uint8_t *)text;
	size_t length = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : at[0] >= 0x80 ? 2 : 1;
	/* The second byte's range excludes overlong forms, surrogates and values above U+10FFFF. */
	uint8_t low = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
	uint8_t high = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;

	for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf) {
		if (at[0] < 0xc2 || at[0] > 0xf4 || at[i] < low || at[i] > high) {
			return 0;
		}
	}
	return length;
}

bool
text_is_utf8(const char *text)
{
	while (*text != '\0' && character_bytes(text) > 0) {
		text += character_bytes(text);
	}
	return *text == '\0';
}

void
text_escape(char *out, size_t out_bytes, const char *text)
{
	size_t used = 0;

	while (*text != '\0') {
		const uint8_t *at = (const uint8_t *)text;
		size_t length = character_bytes(text);
		bool plain = length > 0 && at[0] >= 0x20 && at[0] != 0x7f &&
			     !(at[0] == 0xc2 && at[1] < 0xa0); /* the C1 controls */

		if (used + (plain ? length : 4) >= out_bytes) {
			break;
		}
		if (plain) {
			memcpy(out + used, text, length);
			used += length;
			text += length;
		} else {
			used += (size_t)snprintf(out + used, 5, "\\x%02x", (uint8_t)*text++);
		}
	}
	out[used] = '\0';
}
