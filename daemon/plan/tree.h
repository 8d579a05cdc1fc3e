/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A group's hosts in two levels. The branches are its racks. A large group without racks is cut
 * into equal branches, which only its small operations use.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* From here on, two more hops cost less than one host that talks to all the others. */
#define TREE_MIN_HOSTS 32

struct tree {
	uint32_t branches; /* in the order of their lowest host; 1 if there is no tree */
	uint32_t widest;   /* hosts in one branch */
	bool of_racks;
	uint16_t *branch_of;	/* by host */
	uint16_t *place_of;	/* by host: its index in its branch */
	uint16_t *start;	/* by branch, and one more: where it begins in `hosts` */
	uint16_t *hosts;	/* ascending within a branch */
	uint16_t *host_ranks;	/* in the order of `hosts` */
	uint16_t *branch_ranks; /* by branch */
};

/* first_in_rack has, for each host, the lowest host of its rack. With NULL there is no tree. */
void tree_build(struct tree *tree, uint32_t hosts, const uint16_t *first_in_rack,
		const uint16_t *ranks_of_host);
void tree_destroy(struct tree *tree);

/* Whether an all-reduce through the tree has two hosts exchange blocks. */
bool tree_joins(const struct tree *tree, uint32_t host, uint32_t other);

static inline uint32_t
tree_width(const struct tree *tree, uint32_t branch)
{
	return tree->start[branch + 1] - tree->start[branch];
}

/* Any number is a place, counted round the branch. */
static inline uint32_t
tree_host_at(const struct tree *tree, uint32_t branch, uint32_t place)
{
	return tree->hosts[tree->start[branch] + place % tree_width(tree, branch)];
}
