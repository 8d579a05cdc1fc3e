/* SPDX-License-Identifier: Apache-2.0 */
/* The traffic with each other daemon, summed over groups. */
#include "control/stats.h"

#include "core/text.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PAST_PEERS 4096 /* beyond this, all are forgotten and their counters start again */

struct peer_record {
	uint32_t ip;
	char name[NODE_NAME_BYTES];
	char control_address[IPC_ADDRESS_BYTES];
	uint32_t groups;
	struct link_totals link;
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
		if (records->sorted[middle].ip < ip) {
			low = middle + 1;
		} else {
			high = middle;
		}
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

void
stats_remember_peers(const struct group *ended)
{
	struct peer_records *past = &ended->control->past_peers;

	if (past->count > MAX_PAST_PEERS) {
		past->count = 0;
	}
	add_group(past, ended);
	for (size_t i = 0; i < past->count; i++) {
		past->sorted[i].groups = 0;
		past->sorted[i].link.rtt_ns = 0;
	}
}

json_t *
stats_describe_peers(const struct control *control, const struct viewer *viewer)
{
	struct peer_records records = {0};
	json_t *peers = json_array();
	const struct group *group;
	char ip[IP_TEXT_BYTES];

	if (viewer->privileged && control->past_peers.count > 0) {
		records.count = control->past_peers.count;
		records.sorted = control_alloc(records.count, sizeof(*records.sorted));
		memcpy(records.sorted, control->past_peers.sorted,
		       records.count * sizeof(*records.sorted));
	}
	LIST_FOREACH (group, &control->groups, entry) {
		if (stats_may_see(viewer, group)) {
			add_group(&records, group);
		}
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
