/* SPDX-License-Identifier: Apache-2.0 */
#include "reference.h"

#include "fatal.h"
#include "number.h"

#include <math.h>
#include <stdlib.h>

/* In bf16 it becomes 256. */
#define PROBE 257

static void
sum_on_bf16_wire(sml_group *group, float *values, size_t count)
{
	struct sml_call call = {
		.struct_size = sizeof(call),
		.collective = SML_ALLREDUCE,
		.dtype = SML_F32,
		.op = SML_SUM,
		.wire = SML_WIRE_BF16,
		.in = values,
		.out = values,
		.count = count,
	};

	must(sml_post(group, &call, NULL));
}

/*
 * Leaves 1 for each rank on first's host, and 0 for the others. The library does not tell where
 * ranks are, but a host adds its own before it rounds: 257 - 256 is 1 there, and 0 between hosts.
 */
static void
probe_host(sml_group *group, int first, float *shares_host)
{
	int rank = sml_group_rank(group), size = sml_group_size(group);

	for (int other = 0; other < size; other++)
		shares_host[other] = rank == first ? PROBE : rank == other ? 1 - PROBE : 0;
	sum_on_bf16_wire(group, shares_host, (size_t)size);
	shares_host[first] = 1;
}

/*
 * Of three hosts' 256, 1 and -256, the 1 is lost only if the first two are in a rack and the third
 * is outside it. `own` is this rank's host if it is the lowest rank there, else -1.
 */
static void
probe_rack(sml_group *group, int hosts, int own, int first, int *rack_of_host)
{
	size_t count = (size_t)hosts * (size_t)hosts;
	float *sums = must_allocate(count, sizeof(*sums));

	for (size_t i = 0; i < count; i++)
		sums[i] = (float)((own == first) * (PROBE - 1) + (own == (int)i / hosts) +
				  (own == (int)i % hosts) * (1 - PROBE));
	sum_on_bf16_wire(group, sums, count);
	for (size_t i = 0; i < count; i++) {
		if (sums[i] == 0 && (int)i / hosts > first)
			rack_of_host[(int)i / hosts] = first;
	}
	free(sums);
}

bool
order_has_racks(void)
{
	const char *asked = getenv("SML_RACKS");

	return asked != NULL && asked[0] == '1';
}

static void
discover_racks(struct order *order, sml_group *group)
{
	int own = -1;

	for (int host = 0; host < order->hosts; host++) {
		order->rack_of_host[host] = host;
		own = order->ranks[order->host_starts[host]] == sml_group_rank(group) ? host : own;
	}
	for (int host = 0; order_has_racks() && host < order->hosts; host++) {
		if (order->rack_of_host[host] == host)
			probe_rack(group, order->hosts, own, host, order->rack_of_host);
	}
	for (int first = 0, count = 0; first < order->hosts; first++) {
		for (int host = first; host < order->hosts; host++) {
			if (order->rack_of_host[host] == first)
				order->hosts_by_rack[count++] = host;
		}
	}
}

void
order_discover(struct order *order, sml_group *group)
{
	int size = sml_group_size(group), count = 0;
	float *shares_host = must_allocate((size_t)size, sizeof(*shares_host));
	bool *placed = must_allocate((size_t)size, sizeof(*placed));

	*order = (struct order){
		.size = size,
		.ranks = must_allocate((size_t)size, sizeof(*order->ranks)),
		.host_sizes = must_allocate((size_t)size, sizeof(*order->host_sizes)),
		.host_starts = must_allocate((size_t)size, sizeof(*order->host_starts)),
		.rack_of_host = must_allocate((size_t)size, sizeof(*order->rack_of_host)),
		.hosts_by_rack = must_allocate((size_t)size, sizeof(*order->hosts_by_rack)),
	};
	for (int first = 0; first < size; first++) {
		if (placed[first])
			continue;
		probe_host(group, first, shares_host);
		order->host_starts[order->hosts] = count;
		for (int rank = first; rank < size; rank++) {
			if (placed[rank] || shares_host[rank] != 1)
				continue;
			placed[rank] = true;
			order->ranks[count++] = rank;
			order->host_sizes[order->hosts]++;
		}
		order->hosts++;
	}
	discover_racks(order, group);
	free(shares_host);
	free(placed);
}

void
order_free(struct order *order)
{
	free(order->ranks);
	free(order->host_sizes);
	free(order->host_starts);
	free(order->rack_of_host);
	free(order->hosts_by_rack);
}

/* One operation in double, rounded to float, gives what the operation in float does. */
static double
accumulated(const struct type *wire, double value)
{
	return wire->id == SML_F64 ? value : (float)value;
}

static double
combine(enum sml_op op, double left, double right)
{
	if (op == SML_PROD)
		return left * right;
	if ((op != SML_MIN && op != SML_MAX) || isnan(left) || isnan(right))
		return left + right;

	bool left_is_less = left == right ? signbit(left) != 0 : left < right;

	return left_is_less == (op == SML_MIN) ? left : right;
}

/* What the sum of so many ranks counts for, once it has been on the wire. */
static double
as_partial(enum sml_op op, const struct type *wire, double sum, int ranks)
{
	int weight = wire->id == SML_F16 && op == SML_AVG ? ranks : 1;

	return accumulated(wire, number_round(wire, accumulated(wire, sum / weight)) * weight);
}

double
reference_reduce(const struct order *order, enum sml_op op, const struct type *wire,
		 const double *inputs)
{
	double total = 0, rack = 0;
	int rack_ranks = 0;

	for (int place = 0; place < order->hosts; place++) {
		int host = order->hosts_by_rack[place], first = order->rack_of_host[host];
		const int *rank = &order->ranks[order->host_starts[host]];
		double partial = inputs[*rank++];

		for (int i = 1; i < order->host_sizes[host]; i++)
			partial = accumulated(wire, combine(op, partial, inputs[*rank++]));
		partial = as_partial(op, wire, partial, order->host_sizes[host]);
		rack = host == first ? partial : accumulated(wire, combine(op, rack, partial));
		rack_ranks = (host == first ? 0 : rack_ranks) + order->host_sizes[host];
		if (place + 1 < order->hosts &&
		    order->rack_of_host[order->hosts_by_rack[place + 1]] == first)
			continue;
		rack = as_partial(op, wire, rack, rack_ranks);
		total = first == 0 ? rack : accumulated(wire, combine(op, total, rack));
	}
	return number_round(wire, op == SML_AVG ? accumulated(wire, total / order->size) : total);
}
