/* SPDX-License-Identifier: Apache-2.0 */
#include "plan/tree.h"

#include "util/alloc.h"
#include "util/util.h"

static void
find_branches(struct tree *tree, uint32_t hosts, const uint16_t *first_in_rack)
{
	uint32_t racks = 0;

	for (uint32_t host = 0; host < hosts; host++) {
		tree->branch_of[host] = first_in_rack[host] == host
						? (uint16_t)racks++
						: tree->branch_of[first_in_rack[host]];
	}
	/* An uplink that serves one host is that host's link. */
	tree->of_racks = racks > 1 && racks < hosts;
	if (tree->of_racks) {
		tree->branches = racks;
		return;
	}
	while (hosts >= TREE_MIN_HOSTS && tree->branches * tree->branches < hosts) {
		tree->branches++;
	}
	for (uint32_t host = 0; host < hosts; host++) {
		tree->branch_of[host] = (uint16_t)(host * tree->branches / hosts);
	}
}

void
tree_build(struct tree *tree, uint32_t hosts, const uint16_t *first_in_rack,
	   const uint16_t *ranks_of_host)
{
	*tree = (struct tree){1, .branch_of = must_alloc(6 * (size_t)hosts + 1, sizeof(uint16_t))};
	tree->place_of = tree->branch_of + hosts;
	tree->hosts = tree->place_of + hosts;
	tree->host_ranks = tree->hosts + hosts;
	tree->branch_ranks = tree->host_ranks + hosts;
	tree->start = tree->branch_ranks + hosts;
	if (first_in_rack != NULL) {
		find_branches(tree, hosts, first_in_rack);
	}
	for (uint32_t host = 0; host < hosts; host++) {
		tree->place_of[host] = tree->start[tree->branch_of[host] + 1]++;
		tree->branch_ranks[tree->branch_of[host]] += ranks_of_host[host];
	}
	for (uint32_t branch = 0; branch < tree->branches; branch++) {
		tree->widest = MAX(tree->widest, tree->start[branch + 1]);
		tree->start[branch + 1] += tree->start[branch];
	}
	for (uint32_t host = 0; host < hosts; host++) {
		uint32_t index = tree->start[tree->branch_of[host]] + tree->place_of[host];

		tree->hosts[index] = (uint16_t)host;
		tree->host_ranks[index] = ranks_of_host[host];
	}
}

void
tree_destroy(struct tree *tree)
{
	free(tree->branch_of);
}

static uint32_t
common_divisor(uint32_t a, uint32_t b)
{
	return b == 0 ? a : common_divisor(b, a % b);
}

/* A block has the same place in every branch. */
bool
tree_joins(const struct tree *tree, uint32_t host, uint32_t other)
{
	uint32_t period = common_divisor(tree_width(tree, tree->branch_of[host]),
					 tree_width(tree, tree->branch_of[other]));

	return tree->branch_of[host] == tree->branch_of[other] ||
	       tree->place_of[host] % period == tree->place_of[other] % period;
}
