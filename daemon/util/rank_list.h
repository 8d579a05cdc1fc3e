/* SPDX-License-Identifier: Apache-2.0 */
/* Names the first few of many ranks: "rank 1 on host b, rank 4 on host c and 20 more". */
#pragma once

#include <stdint.h>
#include <stdio.h>

#define RANK_LIST_NAMED 6

/* Starts zeroed. */
struct rank_list {
	uint32_t count;
	int named_bytes;
	char text[640];
};

/* host may be NULL. */
static inline void
rank_list_add(struct rank_list *list, uint32_t rank, const char *host)
{
	char *end = list->text + list->named_bytes;
	size_t room = sizeof(list->text) - (size_t)list->named_bytes;

	if (++list->count > RANK_LIST_NAMED) {
		snprintf(end, room, " and %u more", list->count - RANK_LIST_NAMED);
		return;
	}
	list->named_bytes +=
		snprintf(end, room, "%srank %u%s%.64s", list->count > 1 ? ", " : "", rank,
			 host != NULL ? " on host " : "", host != NULL ? host : "");
}
