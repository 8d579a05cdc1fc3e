/* SPDX-License-Identifier: Apache-2.0 */
/* The traffic with each other daemon, summed over groups. */
#include "control/stats.h"

#include "core/text.h"

#include <stdlib.h>
#include <string.h>

struct peer_record {
	uint32_t ip;
	char name[NODE_NAME_BYTES];
	char control_address[IPC_ADDRESS_BYTES];
	uint32_t groups;
	struct link_totals link;
};

struct peer_records {
	struct peer_record *sorted; /* by ip */
	size_t count;
};

static struct peer_record *
find_or_add(struct peer_records *records, uint32_t ip)
{
	size_t low = 0, high = records->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (records->sorted[middle].ip == ip) {
			return &records->sorted[middle];
		}
		*(records->sorted[middle].ip < ip ? &low : &high) =
			middle + (records->sorted[middle].ip < ip);
	}
	records->sorted =
		reallocarray(records->sorted, records->count + 1, sizeof(*records->sorted));
	if (records->sorted == NULL) {
		abort();
	}
	memmove(&records->sorted[low + 1], &records->sorted[low],
		(records->count++ - low) * sizeof(*records->sorted));
	records->sorted[low] = (struct peer_record){.ip = ip};
	return &records->sorted[low];
}

static void
add_group(struct peer_records *records, const struct group *group)
{
	const struct group_layout *layout = group->layout;

	for (uint32_t node = 0; group->started && node < layout->nodes; node++) {
		if (group_has_link(layout, node)) {
			struct peer_record *record = find_or_add(records, layout->node[node].ip);

			memcpy(record->name, layout->node[node].name, NODE_NAME_BYTES);
			memcpy(record->control_address, group->peers[node].address,
			       IPC_ADDRESS_BYTES);
			record->groups++;
			stats_add_link(group, node, &record->link);
		}
	}
}

json_t *
stats_describe_peers(const struct control *control)
{
	struct peer_records records = {0};
	json_t *peers = json_array();
	const struct group *group;
	char ip[IP_TEXT_BYTES];

	LIST_FOREACH (group, &control->groups, entry) {
		add_group(&records, group);
	}
	for (size_t i = 0; i < records.count; i++) {
		const struct peer_record *record = &records.sorted[i];
		json_t *peer = json_pack("{ss ss ss}", "host", record->name, "address",
					 text_of_ip(record->ip, ip), "control_address",
					 record->control_address);

		PUT_MEMBER(peer, record, groups);
		stats_put_link(peer, &record->link);
		json_array_append_new(peers, peer);
	}
	free(records.sorted);
	return peers;
}
