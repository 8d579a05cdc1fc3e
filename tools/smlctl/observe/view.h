/* SPDX-License-Identifier: Apache-2.0 */
/* Reads the daemon's replies, and words their numbers for people. */
#pragma once

#include "tools/smlctl/command.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/stats.h"

#include <stdint.h>

/* A field that is missing, or whose object is NULL, gives 0. */
double real_of(const json_t *object, const char *key);

/* How much a counter has grown. before may be NULL. */
double growth(const json_t *before, const json_t *after, const char *key);

/* The first element whose field `key` equals that of `model`, or NULL. */
json_t *find_alike(const json_t *array, const json_t *model, const char *key);

/* Of status[key], the groups with this name, else those whose id starts so. NULL matches all. */
json_t *matching_groups(const json_t *status, const char *key, const char *name);
int fail_for_no_group(const char *name);

void put_real(json_t *object, const char *key, double value);
int compare_reals(double a, double b);

/* Elements that compare equal keep their order. */
void sort_array(json_t *array, int (*compare)(const json_t *a, const json_t *b));

/* Zeroed; aborts without memory. */
void *allocate(size_t count, size_t bytes);

/* 0 if whole is 0. */
double share(double part, double whole);

/* Returned by value, so that `.text` lasts to the end of the statement that prints it. */
struct words {
	char text[512];
};

struct words of_duration(double ns);			/* "1.25 ms" */
struct words of_bytes(double bytes);			/* "3.20 GB" */
struct words of_bit_rate(double bits_per_s);		/* "25.0 Gb/s" */
struct words of_speed(double bits_per_s);		/* the same, or "speed unknown" for 0 */
struct words of_count(double count);			/* "12.3 k" */
struct words of_share(double fraction);			/* "2.1%" */
struct words of_things(double count, const char *noun); /* "1 rank", "2 ranks" */

/* Printable, and padded or cut to so many terminal columns. */
struct words fitted(const char *text, int columns);

/* Breaks a sentence at spaces to fit 80 columns. The label fills the first line's indent. */
void print_wrapped(const char *label, const char *format, ...) PRINTF_LIKE(2);

/* Asks once and prints the reply, as JSON or through show(). Takes the request. */
int ask_and_show(const struct invocation *invocation, json_t *request,
		 void (*show)(const json_t *reply));

/* One more request on an open connection. Takes the request. */
int ask(struct stats *stats, json_t *request, int timeout_ms, json_t **reply);
int ask_status(struct stats *stats, json_t **reply);

/* After this call, SIGINT, SIGTERM and SIGHUP only set a flag and cut a pause short. */
void catch_interrupts(void);
bool interrupted(void);
void pause_for(double seconds);

uint64_t unix_now_ns(void);
