/* SPDX-License-Identifier: Apache-2.0 */
#include "nccl/session.h"

#include "libsmlclient/failure.h"

#include <pthread.h>
#include <stdlib.h>

#define SMALLEST_ORDER 12 /* a buffer of order n has 2^n bytes */
#define ORDERS 64

struct spare {
	struct spare *next;
};

struct session {
	sml_client *client;
	unsigned users;		      /* guarded by g_lock */
	pthread_mutex_t lock;	      /* guards `spares` */
	struct spare *spares[ORDERS]; /* the latest first, since it is still in the cache */
};

static pthread_mutex_t g_lock = PTHREAD_MUTEX_INITIALIZER;
static struct session *g_current;

static int
connect_current(void)
{
	struct session *session;
	int rc;

	if (g_current != NULL) {
		return 0;
	}
	session = malloc(sizeof(*session));
	if (session == NULL) {
		return fail_no_memory();
	}
	*session = (struct session){.lock = PTHREAD_MUTEX_INITIALIZER};
	rc = sml_connect(NULL, &session->client);
	if (rc != 0) {
		free(session);
		return rc;
	}
	g_current = session;
	return 0;
}

int
session_open(struct ipc_links *links)
{
	int rc;

	pthread_mutex_lock(&g_lock);
	rc = connect_current();
	if (rc == 0) {
		*links = g_current->client->links;
	}
	pthread_mutex_unlock(&g_lock);
	return rc;
}

int
session_acquire(struct session **session)
{
	int rc;

	pthread_mutex_lock(&g_lock);
	rc = connect_current();
	if (rc == 0) {
		g_current->users++;
		*session = g_current;
	}
	pthread_mutex_unlock(&g_lock);
	return rc;
}

void
session_release(struct session *session)
{
	bool is_last;

	pthread_mutex_lock(&g_lock);
	is_last = --session->users == 0;
	if (is_last && g_current == session) {
		g_current = NULL;
	}
	pthread_mutex_unlock(&g_lock);
	if (is_last) {
		sml_disconnect(session->client);
		free(session);
	}
}

void
session_retire(struct session *session)
{
	pthread_mutex_lock(&g_lock);
	if (g_current == session) {
		g_current = NULL;
	}
	pthread_mutex_unlock(&g_lock);
}

sml_client *
session_client(const struct session *session)
{
	return session->client;
}

static unsigned
order_of(size_t bytes)
{
	unsigned order = SMALLEST_ORDER;

	while (order < ORDERS - 1 && (UINT64_C(1) << order) < bytes) {
		order++;
	}
	return order;
}

int
session_take_buffer(struct session *session, size_t bytes, char **buffer)
{
	unsigned order = order_of(bytes);
	struct spare *spare;

	pthread_mutex_lock(&session->lock);
	spare = session->spares[order];
	if (spare != NULL) {
		session->spares[order] = spare->next;
	}
	pthread_mutex_unlock(&session->lock);
	*buffer = (char *)spare;
	return spare != NULL ? 0
			     : sml_alloc(session->client, UINT64_C(1) << order, (void **)buffer);
}

void
session_give_buffer(struct session *session, size_t bytes, char *buffer)
{
	struct spare *spare = (void *)buffer, **first = &session->spares[order_of(bytes)];

	pthread_mutex_lock(&session->lock);
	spare->next = *first;
	*first = spare;
	pthread_mutex_unlock(&session->lock);
}
