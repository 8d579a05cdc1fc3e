/* SPDX-License-Identifier: Apache-2.0 */
/* Prints lines, JSON and errors in such a way that text from elsewhere cannot drive a terminal. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

/* Makes fail() also print {"error": sentence} on standard output. */
void output_use_json(bool json);

/* A copy, for the caller to free, with every unprintable byte written as \xNN. */
char *printable(const char *text);

/* One line on standard output. The formatted text is made printable, and a newline is added. */
void print_line(const char *format, ...) PRINTF_LIKE(1);

/* One line of ASCII on standard output. */
void print_json(const json_t *value);

/* A JSON string from any bytes: text that is not UTF-8 is made printable first. */
json_t *json_text(const char *text);

/* These print a sentence on standard error. fail() returns exit_code. */
void warning(const char *format, ...) PRINTF_LIKE(1);
int fail(int exit_code, const char *format, ...) PRINTF_LIKE(2);
