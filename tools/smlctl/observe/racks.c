/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/racks.h"

#include "tools/smlctl/observe/findings.h"
#include "tools/smlctl/observe/view.h"
#include "tools/smlctl/observe/words.h"

#include <math.h>

#define USUAL_RACKS 16
#define USUAL_NAMES 8

static void
add_to_rack(json_t *tree, const json_t *node)
{
	json_t *rack = find_alike(tree, node, "rack");

	if (rack == NULL) {
		rack = json_pack("{ss s[] s[]}", "rack", text_of(node, "rack"), "hosts",
				 "aggregators");
		json_array_append_new(tree, rack);
	}
	json_array_append_new(json_object_get(rack, same(text_of(node, "role"), "host")
							    ? "hosts"
							    : "aggregators"),
			      json_string(text_of(node, "host")));
}

/* Without sums in racks, every pair of hosts exchanges two shares of the tensor each way. */
static double
tensors_over_fullest_uplink(const json_t *tree, double hosts)
{
	double most = 0;

	for (size_t i = 0; i < json_array_size(tree); i++) {
		double inside =
			(double)json_array_size(json_object_get(json_array_get(tree, i), "hosts"));

		most = fmax(most, 2 * inside * (hosts - inside) / hosts);
	}
	return most;
}

void
diagnose_racks(json_t *result, const json_t *group, const json_t *nodes)
{
	const char *limit = text_of(result, "limit");
	double racks = real_of(group, "racks");
	json_t *tree = json_array();

	json_object_set_new(result, "tree", tree);
	json_object_set_new(result, "sums_in_racks", json_boolean(flag_of(group, "sums_in_racks")));
	for (size_t i = 0; racks > 1 && i < json_array_size(nodes); i++) {
		if (!flag_of(json_array_get(nodes, i), "lost")) {
			add_to_rack(tree, json_array_get(nodes, i));
		}
	}
	if (racks > 1 && !flag_of(group, "sums_in_racks") && !same(limit, "link") &&
	    !same(limit, "lcores") && !same(limit, "failed")) {
		add_finding(result,
			    textf("An all-reduce sends %.1f tensors over a rack's uplink. With "
				  "SML_RACKS=1 it would send %.1f, but float sums would round "
				  "differently.",
				  tensors_over_fullest_uplink(tree, real_of(group, "hosts")),
				  2 * (racks - 1) / racks));
	}
}

static const char *
list_names(const json_t *names, bool all)
{
	size_t count = json_array_size(names),
	       shown = all || count < USUAL_NAMES ? count : USUAL_NAMES;
	const char *text = "";

	for (size_t i = 0; i < shown; i++) {
		text = textf("%s%s%s", text, i > 0 ? ", " : "", text_at(names, i));
	}
	return shown < count ? textf("%s and %zu more", text, count - shown) : text;
}

void
show_racks(const json_t *result, bool all)
{
	const json_t *tree = json_object_get(result, "tree");
	size_t count = json_array_size(tree),
	       shown = all || count < USUAL_RACKS ? count : USUAL_RACKS;

	if (count > 0) {
		print_wrapped("Tree     ", "%s; sums are taken %s",
			      of_things((double)count, "rack").text,
			      flag_of(result, "sums_in_racks") ? "in each first" : "across them");
	}
	for (size_t i = 0; i < shown; i++) {
		const json_t *rack = json_array_get(tree, i);
		const char *aggregators = list_names(json_object_get(rack, "aggregators"), all);

		print_wrapped("         ", "%s: %s%s%s",
			      text_of(rack, "rack")[0] != '\0' ? text_of(rack, "rack")
							       : "(no rack)",
			      list_names(json_object_get(rack, "hosts"), all),
			      aggregators[0] != '\0' ? "; aggregators " : "", aggregators);
	}
	if (shown < count) {
		print_line("         (--all shows the rest)");
	}
}
