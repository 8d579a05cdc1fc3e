/* SPDX-License-Identifier: Apache-2.0 */
/* Finds the paths that lose packets, and the host whose link they have in common. */
#include "tools/smlctl/observe/loss.h"

#include "tools/smlctl/observe/findings.h"
#include "tools/smlctl/observe/view.h"
#include "tools/smlctl/observe/words.h"

#include <stdlib.h>

#define LOSSY_SHARE 0.005
#define MIN_RESENDS 3 /* on a path, or on all those of a host */
#define ENOUGH_PACKETS 1000
#define CULPRIT_SHARE 0.75 /* of the resends; among three equally bad hosts each has 2/3 */
#define MAX_LISTED_LINKS 64

struct path {
	size_t from, to;
	double resends, packets;
};

struct involvement {
	double resends_in, resends_out, packets;
	size_t first_partner;
	bool has_two_partners;
};

static int
worst_first(const void *one, const void *other)
{
	const struct path *a = one, *b = other;

	return compare_reals(b->resends / b->packets, a->resends / a->packets);
}

static const json_t *
links_of(const json_t *nodes, size_t node)
{
	return json_object_get(json_object_get(json_array_get(nodes, node), "report"), "links");
}

static const char *
name_of(const json_t *nodes, size_t node)
{
	return text_of(json_array_get(nodes, node), "host");
}

static bool
measure(struct path *path, const json_t *earlier, const json_t *link)
{
	path->resends = growth(earlier, link, "retransmits");
	path->packets = growth(earlier, link, "tx_packets");
	return share(path->resends, path->packets) >= LOSSY_SHARE;
}

/* With few recent packets the group's whole life is the better sample, unless the loss is new. */
static bool
is_lossy(struct path *path, const json_t *earlier, const json_t *link)
{
	return (growth(earlier, link, "tx_packets") < ENOUGH_PACKETS &&
		measure(path, NULL, link)) ||
	       measure(path, earlier, link);
}

static size_t
find_lossy_paths(const json_t *before, const json_t *after, struct path **found)
{
	size_t nodes = json_array_size(after), links = 0, count = 0, index;
	json_t *link;

	for (size_t from = 0; from < nodes; from++) {
		links += json_array_size(links_of(after, from));
	}
	*found = allocate(links, sizeof(**found));
	for (size_t from = 0; from < nodes; from++) {
		json_array_foreach (links_of(after, from), index, link) {
			const json_t *earlier = find_alike(links_of(before, from), link, "node");
			struct path path = {from, (size_t)number_of(link, "node"), 0, 0};

			if (path.to < nodes && is_lossy(&path, earlier, link)) {
				(*found)[count++] = path;
			}
		}
	}
	qsort(*found, count, sizeof(**found), worst_first);
	return count;
}

static void
involve(struct involvement *node, size_t partner, const struct path *path)
{
	if (node->packets == 0) {
		node->first_partner = partner;
	}
	node->has_two_partners |= partner != node->first_partner;
	node->packets += path->packets;
	*(partner == path->to ? &node->resends_out : &node->resends_in) += path->resends;
}

/* One bad path does not tell which end is at fault, but bad paths that meet at one host do. */
static bool
blame_host(json_t *result, const json_t *nodes, const struct path *paths, size_t count)
{
	struct involvement *involved = allocate(json_array_size(nodes), sizeof(*involved));
	double all_resends = 0;
	bool found = false;

	for (size_t i = 0; i < count; i++) {
		involve(&involved[paths[i].from], paths[i].to, &paths[i]);
		involve(&involved[paths[i].to], paths[i].from, &paths[i]);
		all_resends += paths[i].resends;
	}
	for (size_t node = 0; node < json_array_size(nodes) && !found; node++) {
		const struct involvement *own = &involved[node];
		double resends = own->resends_in + own->resends_out;

		found = own->has_two_partners && resends >= MIN_RESENDS &&
			resends >= CULPRIT_SHARE * all_resends;
		if (found) {
			json_object_set_new(result, "lossy_host",
					    json_string(name_of(nodes, node)));
			add_finding(
				result,
				textf("The link of %s loses packets: %s of those sent %s it are "
				      "resent. Check its cable and switch port, and the errors in "
				      "'smlctl status' there.",
				      name_of(nodes, node), of_share(resends / own->packets).text,
				      own->resends_in >= CULPRIT_SHARE * resends ? "to"
				      : own->resends_out >= CULPRIT_SHARE * resends
					      ? "from"
					      : "to and from"));
		}
	}
	free(involved);
	return found;
}

static size_t
drop_uncertain_paths(struct path *paths, size_t count)
{
	size_t kept = 0;

	for (size_t i = 0; i < count; i++) {
		if (paths[i].resends >= MIN_RESENDS) {
			paths[kept++] = paths[i];
		}
	}
	return kept;
}

bool
diagnose_loss(json_t *result, const json_t *before, const json_t *after)
{
	json_t *listed = json_array();
	struct path *paths;
	size_t count = find_lossy_paths(before, after, &paths);
	bool blamed;

	json_object_set_new(result, "lossy_host", json_null());
	blamed = blame_host(result, after, paths, count);
	if (!blamed) {
		count = drop_uncertain_paths(paths, count);
		blamed = blame_host(result, after, paths, count);
	}
	for (size_t i = 0; i < count && i < MAX_LISTED_LINKS; i++) {
		json_array_append_new(listed,
				      json_pack("{ss ss sf}", "from", name_of(after, paths[i].from),
						"to", name_of(after, paths[i].to), "resend_share",
						paths[i].resends / paths[i].packets));
	}
	json_object_set_new(result, "lossy_links", listed);
	if (count > 0 && !blamed) {
		add_finding(
			result,
			textf("The path from %s to %s loses packets: %s are resent.%s Check both "
			      "links, and the switches between them for congestion.",
			      name_of(after, paths[0].from), name_of(after, paths[0].to),
			      of_share(paths[0].resends / paths[0].packets).text,
			      count > 1 ? textf(" It is the worst of %zu that do.", count) : ""));
	}
	free(paths);
	return count > 0;
}
