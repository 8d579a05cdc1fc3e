/* SPDX-License-Identifier: Apache-2.0 */
/* getaddrinfo() on a thread honours nsswitch.conf, which libevent's own resolver does not. */
#include "control/peer/resolve.h"

#include "ipc/network.h"
#include "util/alloc.h"

#include <errno.h>
#include <event2/event.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct resolution {
	_Atomic int references; /* the loop's, and that of a thread, which may outlive a cancel */
	int done_fd;		/* -1 if no thread was needed */
	struct event *finished;
	resolve_done *done;
	void *context;
	char host[NI_MAXHOST];
	uint16_t port;
	struct ip_address found;
	struct error error;
};

static void
put(struct resolution *resolution)
{
	if (--resolution->references == 0) {
		close(resolution->done_fd);
		free(resolution);
	}
}

static void *
look_up_name(void *argument)
{
	struct resolution *resolution = argument;
	struct addrinfo *found;
	int status = getaddrinfo(resolution->host, NULL,
				 &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);

	if (status != 0) {
		error_set(&resolution->error, -EHOSTUNREACH,
			  "Cannot find an address for \"%s\": %s.", resolution->host,
			  gai_strerror(status));
	} else {
		resolution->found = address_of_socket(network_choose(found)->ai_addr);
		freeaddrinfo(found);
	}
	eventfd_write(resolution->done_fd, 1);
	put(resolution);
	return NULL;
}

static void
on_finished(evutil_socket_t fd, short events, void *argument)
{
	struct resolution *resolution = argument;
	union socket_address address = address_to_socket(&resolution->found, resolution->port);
	bool failed = resolution->error.code != 0;

	event_free(resolution->finished);
	resolution->done(resolution->context, failed ? NULL : &address,
			 failed ? &resolution->error : NULL);
	put(resolution);
}

struct resolution *
resolve_start(struct event_base *base, const char *name, uint16_t default_port, resolve_done *done,
	      void *context)
{
	struct resolution *resolution = must_alloc(1, sizeof(*resolution));
	bool needs_thread = false;
	pthread_t thread;

	*resolution =
		(struct resolution){1, .done = done, .context = context, .port = default_port};
	if (!host_port_split(name, resolution->host, NI_MAXHOST, &resolution->port)) {
		error_set(&resolution->error, -EINVAL,
			  "\"%s\" is not of the form host or host:port.", name);
	} else {
		needs_thread = !address_parse(resolution->host, &resolution->found);
	}
	resolution->done_fd = needs_thread ? eventfd(0, EFD_CLOEXEC) : -1;
	resolution->finished =
		must_have(event_new(base, resolution->done_fd, EV_READ, on_finished, resolution));
	if (!needs_thread) {
		event_active(resolution->finished, EV_READ, 0);
		return resolution;
	}
	resolution->references++;
	if (resolution->done_fd < 0 ||
	    pthread_create(&thread, NULL, look_up_name, resolution) != 0) {
		resolution->references--;
		resolve_cancel(resolution);
		return NULL;
	}
	pthread_detach(thread);
	event_add(resolution->finished, NULL);
	return resolution;
}

void
resolve_cancel(struct resolution *resolution)
{
	event_free(resolution->finished);
	put(resolution);
}
