/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Strings and JSON values that live until smlctl exits. Set-up and its checks run once and are
 * small, so nothing that the functions under host/ return is for the caller to free.
 */
#pragma once

#include "tools/smlctl/output.h"

#include <jansson.h>
#include <stdbool.h>

const char *textf(const char *format, ...) PRINTF_LIKE(1);
bool same(const char *one, const char *other);	/* false if either is NULL */
size_t byte_order_mark_bytes(const char *text); /* at its start; 0 if there is none */

/* Takes the reference and returns value, which may be NULL. */
json_t *keep(json_t *value);

/* An array of the non-empty pieces between any of the separators. text may be NULL. */
json_t *split(const char *text, const char *separators);

/* A missing or mistyped member gives "", 0 or false. */
const char *text_of(const json_t *object, const char *key);
long number_of(const json_t *object, const char *key);
bool flag_of(const json_t *object, const char *key);

const char *text_at(const json_t *array, size_t index); /* NULL past the end */
bool has_text(const json_t *array, const char *text);
bool has_value(const json_t *array, const json_t *value);
