/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps text from users and peers harmless in logs, errors and JSON. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define IP_TEXT_BYTES 16
#define MAC_TEXT_BYTES 18
#define UTF8_BOM "\xef\xbb\xbf"

/* Both return text. */
const char *text_of_ip(uint32_t ip, char text[IP_TEXT_BYTES]);
const char *text_of_mac(const uint8_t *mac, char text[MAC_TEXT_BYTES]);

bool text_is_utf8(const char *text);

/* Copies what fits, writing control characters and invalid UTF-8 as \xNN. Idempotent. */
void text_escape(char *out, size_t out_bytes, const char *text);
