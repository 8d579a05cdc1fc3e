/* SPDX-License-Identifier: Apache-2.0 */
/* Single elements of any type, converted without the code that is being checked. */
#pragma once

#include "catalog.h"

/* Rounds to the nearest, ties to even. A NaN gets the bits that reductions give it. */
void number_store_float(const struct type *type, double value, void *element);
double number_load_float(const struct type *type, const void *element);
double number_round(const struct type *type, double value);

/* Keeps the bits that the type has, and extends its sign. */
int64_t number_wrap_integer(const struct type *type, uint64_t bits);
void number_store_integer(const struct type *type, int64_t value, void *element);
