/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/commons.h"

#include "util/alloc.h"

#include <search.h>
#include <stdlib.h>

#define MAX_UNUSED_PATHS 4096

void
commons_init(struct link_commons *commons, uint32_t buffers)
{
	*commons = (struct link_commons){.half = buffers / 2};
	TAILQ_INIT(&commons->unused);
}

void
commons_destroy(struct link_commons *commons)
{
	while (!SLIST_EMPTY(&commons->assemblies)) {
		free(commons_get_assembly(commons));
	}
	tdestroy(commons->paths, free);
}

struct assembly *
commons_get_assembly(struct link_commons *commons)
{
	struct assembly *assembly = SLIST_FIRST(&commons->assemblies);

	if (assembly == NULL) {
		return memset(must_have(aligned_alloc(IPC_CACHE_LINE, sizeof(*assembly))), 0,
			      sizeof(*assembly));
	}
	SLIST_REMOVE_HEAD(&commons->assemblies, spare);
	return assembly;
}

void
commons_put_assembly(struct link_commons *commons, struct assembly *assembly)
{
	if (assembly != NULL) {
		SLIST_INSERT_HEAD(&commons->assemblies, assembly, spare);
	}
}

static int
compare(const void *one, const void *other)
{
	return endpoint_compare(one, other);
}

struct path_state *
commons_get_path(struct link_commons *commons, const struct endpoint *endpoint,
		 uint32_t packet_bytes)
{
	struct path_state **found = (struct path_state **)tfind(endpoint, &commons->paths, compare);
	struct path_state *path = found != NULL ? *found : must_alloc(1, sizeof(*path));

	if (found == NULL) {
		path->endpoint = *endpoint;
		congestion_init(&path->congestion, packet_bytes);
		TAILQ_INIT(&path->waiting);
		must_have(tsearch(path, &commons->paths, compare));
	} else if (path->links == 0) {
		TAILQ_REMOVE(&commons->unused, path, unused);
		commons->unused_count--;
	}
	path->links++;
	return path;
}

void
commons_put_path(struct link_commons *commons, struct path_state *path)
{
	if (--path->links > 0) {
		return;
	}
	TAILQ_INSERT_TAIL(&commons->unused, path, unused);
	if (commons->unused_count < MAX_UNUSED_PATHS) {
		commons->unused_count++;
		return;
	}
	path = TAILQ_FIRST(&commons->unused);
	TAILQ_REMOVE(&commons->unused, path, unused);
	tdelete(path, &commons->paths, compare);
	free(path);
}
