/* SPDX-License-Identifier: Apache-2.0 */
/* Float reductions in the order, and with the roundings, that docs/numerics.md gives. */
#pragma once

#include "catalog.h"

/* The order in which ranks are combined. Unless sums are taken in racks, each host is one. */
struct order {
	int size;
	int hosts;
	int *ranks; /* by host */
	int *host_sizes;
	int *host_starts;  /* in ranks */
	int *rack_of_host; /* its lowest host */
	int *hosts_by_rack;
};

/* Whether the job has asked to sum in racks, which adds a third rounding. */
bool order_has_racks(void);

/* Every rank calls it together. */
void order_discover(struct order *order, sml_group *group);
void order_free(struct order *order);

/* inputs holds each rank's value. Partials and the result are rounded to the wire's type. */
double reference_reduce(const struct order *order, enum sml_op op, const struct type *wire,
			const double *inputs);
