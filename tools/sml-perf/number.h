/* SPDX-License-Identifier: Apache-2.0 */
/* Single elements of any type, converted without the code that is being checked. */
#pragma once

#include "catalog.h"

/* The value is zero, or normal in the type. It is rounded to the nearest. */
void number_store_float(const struct type *type, double value, void *element);
double number_load_float(const struct type *type, const void *element);

/* Keeps the bits that the type has, and extends its sign. */
int64_t number_wrap_integer(const struct type *type, uint64_t bits);
void number_store_integer(const struct type *type, int64_t value, void *element);
