/* SPDX-License-Identifier: Apache-2.0 */
/* Names the first few of many ranks in a sentence. */
#pragma once

#include <stdint.h>

/* Starts zeroed. */
struct rank_list {
	uint32_t count;
	char names[600];
	char text[640];
};

/* host may be NULL. */
void rank_list_add(struct rank_list *list, uint32_t rank, const char *host);

/* Such as "rank 1 on host b, rank 4 on host c and 20 more". */
const char *rank_list_text(struct rank_list *list);
