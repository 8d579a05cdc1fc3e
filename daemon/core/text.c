/* SPDX-License-Identifier: Apache-2.0 */
#include "core/text.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

const char *
text_of_ip(uint32_t ip, char text[IP_TEXT_BYTES])
{
	snprintf(text, IP_TEXT_BYTES, "%u.%u.%u.%u", ip >> 24, ip >> 16 & 0xff, ip >> 8 & 0xff,
		 ip & 0xff);
	return text;
}

/* The length of the character at text, or 0 if it is not valid UTF-8. */
static size_t
decode(const char *text, uint32_t *code_point)
{
	static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
	const uint8_t *bytes = (const uint8_t *)text;
	size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;

	*code_point = bytes[0];
	if (bytes[0] < 0x80) {
		return 1;
	}
	if (bytes[0] < 0xc0 || bytes[0] > 0xf4) {
		return 0;
	}
	*code_point &= 0x7fU >> length;
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80) {
			return 0;
		}
		*code_point = *code_point << 6 | (bytes[i] & 0x3f);
	}
	if (*code_point < smallest[length] || *code_point > 0x10ffff ||
	    (*code_point >= 0xd800 && *code_point <= 0xdfff)) {
		return 0;
	}
	return length;
}

bool
text_is_utf8(const char *text)
{
	uint32_t code_point;

	while (*text != '\0') {
		size_t length = decode(text, &code_point);

		if (length == 0) {
			return false;
		}
		text += length;
	}
	return true;
}

void
text_escape(char *out, size_t out_bytes, const char *text)
{
	size_t used = 0;

	while (*text != '\0') {
		uint32_t code_point;
		size_t length = decode(text, &code_point);
		bool plain = length > 0 && code_point >= 0x20 &&
			     (code_point < 0x7f || code_point >= 0xa0);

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
