/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/compat.h" /* first: it settles the names that DPDK also defines */

#include "flow/verbs/paths.h"

#include "util/alloc.h"
#include "util/util.h"

#include <rte_rcu_qsbr.h>

#define LINGER_TICKS 100
#define RETRY_TICKS 10
#define HOP_LIMIT 255

static void
destroy_handles(struct address_handles *handles)
{
	while (handles->flows > 0)
		ibv.destroy_ah(handles->handle[--handles->flows]);
	free(handles);
}

/* NULL on failure, with *failure set. */
static struct address_handles *
create_handles(struct ibv_pd *domain, struct ibv_ah_attr route, const struct rdma_endpoint *remote,
	       int *failure)
{
	struct address_handles *handles = must_alloc(1, sizeof(*handles));
	uint32_t flows = remote->fabric == RDMA_ROCE_V2 ? PATH_FLOWS : 1;

	route.dlid = (uint16_t)remote->lid;
	memcpy(&route.grh.dgid, &remote->gid, sizeof(route.grh.dgid));
	for (; handles->flows < flows; handles->flows++) {
		if (flows > 1)
			route.grh.flow_label =
				(remote->qkey + handles->flows) % IB_GRH_FLOWLABEL_MASK + 1;
		errno = EIO; /* for the providers that set none */
		handles->handle[handles->flows] = ibv.create_ah(domain, &route);
		if (handles->handle[handles->flows] == NULL) {
			*failure = errno;
			destroy_handles(handles);
			return NULL;
		}
	}
	return handles;
}

/* A send that is queued may still name the old handles. */
static void
replace_handles(struct verbs_paths *paths, struct verbs_path *path, struct address_handles *fresh)
{
	struct address_handles *old = atomic_exchange(&path->handles, fresh);

	if (old != NULL) {
		old->token = rte_rcu_qsbr_start(paths->idle_queues);
		LIST_INSERT_HEAD(&paths->retired, old, entry);
	}
}

/* Lets go of the lock meanwhile. The path stays, since only this thread frees any. */
static void
resolve(struct verbs_paths *paths, struct verbs_path *path)
{
	struct ibv_ah_attr source = paths->source;
	struct address_handles *handles;
	int failure = 0;

	path->resolve_tick = NEVER;
	pthread_mutex_unlock(&paths->lock);
	handles = create_handles(paths->domain, source, &path->remote, &failure);
	pthread_mutex_lock(&paths->lock);
	path->failure = failure;
	if (handles != NULL)
		replace_handles(paths, path, handles);
	else
		path->resolve_tick = MIN(path->resolve_tick, paths->tick + RETRY_TICKS);
}

/* Frees what nobody needs, and returns the path that has waited longest to be resolved, if any. */
static struct verbs_path *
review(struct verbs_paths *paths)
{
	struct verbs_path *path, *next, *due = NULL;
	struct address_handles *handles, *next_handles;

	LIST_FOREACH_SAFE (path, &paths->all, entry, next) {
		if (path->users == 0 &&
		    (paths->stopping || paths->tick >= path->closed_tick + LINGER_TICKS)) {
			replace_handles(paths, path, NULL);
			LIST_REMOVE(path, entry);
			free(path);
		} else if (path->users > 0 && path->resolve_tick <= paths->tick &&
			   (due == NULL || path->resolve_tick < due->resolve_tick)) {
			due = path;
		}
	}
	LIST_FOREACH_SAFE (handles, &paths->retired, entry, next_handles) {
		if (paths->stopping ||
		    rte_rcu_qsbr_check(paths->idle_queues, handles->token, false)) {
			LIST_REMOVE(handles, entry);
			destroy_handles(handles);
		}
	}
	return due;
}

static void *
run_resolver(void *argument)
{
	struct verbs_paths *paths = argument;

	pthread_mutex_lock(&paths->lock);
	for (struct verbs_path *due; due = review(paths), !paths->stopping;) {
		if (due != NULL)
			resolve(paths, due);
		else
			pthread_cond_wait(&paths->changed, &paths->lock);
	}
	pthread_mutex_unlock(&paths->lock);
	return NULL;
}

static void
unlock_and_signal(struct verbs_paths *paths)
{
	pthread_cond_signal(&paths->changed);
	pthread_mutex_unlock(&paths->lock);
}

int
paths_start(struct verbs_paths *paths, struct ibv_pd *domain, uint32_t lcores, struct error *error)
{
	int code;

	*paths = (struct verbs_paths){
		.domain = domain,
		.idle_queues = must_have(
			aligned_alloc(RTE_CACHE_LINE_SIZE, rte_rcu_qsbr_get_memsize(lcores))),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER};
	rte_rcu_qsbr_init(paths->idle_queues, lcores);
	for (uint32_t i = 0; i < lcores; i++) {
		rte_rcu_qsbr_thread_register(paths->idle_queues, i);
		rte_rcu_qsbr_thread_online(paths->idle_queues, i);
	}
	code = pthread_create(&paths->resolver, NULL, run_resolver, paths);
	if (code == 0)
		return 0;
	paths->domain = NULL;
	return error_set(error, -code, "cannot start a thread: %s", strerror(code));
}

void
paths_stop(struct verbs_paths *paths)
{
	if (paths->domain != NULL) {
		pthread_mutex_lock(&paths->lock);
		paths->stopping = true;
		unlock_and_signal(paths);
		pthread_join(paths->resolver, NULL);
	}
	free(paths->idle_queues);
}

/* Virtual functions need the global header on InfiniBand too, so every datagram has one. */
void
paths_set_source(struct verbs_paths *paths, const struct rdma_device *device,
		 const struct verbs_options *options)
{
	uint32_t class = options->traffic_class;
	struct verbs_path *path;

	/* Switches then mark instead of dropping, and the protocol heeds the marks. */
	if (device->link.endpoint.fabric == RDMA_ROCE_V2 && (class & ECN_CE) == ECN_NONE)
		class |= ECN_ECT0;
	pthread_mutex_lock(&paths->lock);
	paths->source = (struct ibv_ah_attr){.grh = {.sgid_index = (uint8_t)device->link.gid_index,
						     .hop_limit = HOP_LIMIT,
						     .traffic_class = (uint8_t) class},
					     .sl = (uint8_t)options->service_level,
					     .is_global = 1,
					     .port_num = device->port};
	LIST_FOREACH (path, &paths->all, entry)
		path->resolve_tick = 0;
	unlock_and_signal(paths);
}

void
paths_tick(struct verbs_paths *paths)
{
	pthread_mutex_lock(&paths->lock);
	paths->tick++;
	if (!LIST_EMPTY(&paths->all) || !LIST_EMPTY(&paths->retired))
		pthread_cond_signal(&paths->changed);
	pthread_mutex_unlock(&paths->lock);
}

struct verbs_path *
paths_open(struct verbs_paths *paths, const struct rdma_endpoint *remote)
{
	struct verbs_path *path;

	pthread_mutex_lock(&paths->lock);
	path = LIST_FIRST(&paths->all);
	while (path != NULL && memcmp(&path->remote, remote, sizeof(*remote)) != 0)
		path = LIST_NEXT(path, entry);
	if (path == NULL) {
		path = must_alloc(1, sizeof(*path));
		path->remote = *remote;
		LIST_INSERT_HEAD(&paths->all, path, entry);
	}
	path->users++;
	unlock_and_signal(paths);
	return path;
}

void
paths_close(struct verbs_paths *paths, struct verbs_path *path)
{
	pthread_mutex_lock(&paths->lock);
	path->users--;
	path->closed_tick = paths->tick;
	pthread_mutex_unlock(&paths->lock);
}

int
paths_check(struct verbs_paths *paths, const struct verbs_path *path)
{
	int code;

	pthread_mutex_lock(&paths->lock);
	code = path->handles != NULL ? 0 : path->failure != 0 ? path->failure : EINPROGRESS;
	pthread_mutex_unlock(&paths->lock);
	return code;
}
