/* SPDX-License-Identifier: Apache-2.0 */
#include "control/rank_list.h"

#include <stdio.h>
#include <string.h>

#define RANKS_NAMED 6

void
rank_list_add(struct rank_list *list, uint32_t rank, const char *host)
{
	size_t used = strlen(list->names);

	if (list->count++ < RANKS_NAMED) {
		snprintf(list->names + used, sizeof(list->names) - used, "%srank %u%s%s",
			 used > 0 ? ", " : "", rank, host != NULL ? " on host " : "",
			 host != NULL ? host : "");
	}
}

const char *
rank_list_text(struct rank_list *list)
{
	if (list->count <= RANKS_NAMED) {
		return list->names;
	}
	snprintf(list->text, sizeof(list->text), "%s and %u more", list->names,
		 list->count - RANKS_NAMED);
	return list->text;
}
