/* SPDX-License-Identifier: Apache-2.0 */
/* Reads the daemon's replies. */
#pragma once

#include "tools/smlctl/command.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/stats.h"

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

/* Asks once and prints the reply, as JSON or through show(). Takes the request. */
int ask_and_show(const struct invocation *invocation, json_t *request,
		 void (*show)(const json_t *reply));

/* Of a reply to "status": the port's pool with the fewest free buffers, or NULL. */
const json_t *fullest_pool(const json_t *status);
