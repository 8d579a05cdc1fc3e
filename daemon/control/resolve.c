/* SPDX-License-Identifier: Apache-2.0 */
/* getaddrinfo() on a thread honours nsswitch.conf, which libevent's own resolver does not. */
#include "control/resolve.h"

#include <errno.h>
#include <event2/event.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The thread's own. It shares nothing with the loop, so it may outlive a cancelled resolution. */
struct question {
	int fd;
	uint16_t default_port;
	char name[];
};

struct answer {
	struct sockaddr_in address;
	struct error error;
};

struct resolution {
	int fd;
	struct event *readable;
	resolve_done *done;
	void *context;
};

int
resolve_now(const char *name, uint16_t default_port, struct sockaddr_in *address,
	    struct error *error)
{
	const struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
	const char *colon = strchrnul(name, ':');
	unsigned long port = default_port;
	struct addrinfo *found;
	char host[NI_MAXHOST];
	int status;

	if (*colon == ':') {
		char *end;

		port = strtoul(colon + 1, &end, 10);
		if (*end != '\0' || port == 0 || port > UINT16_MAX)
			return error_set(error, -EINVAL,
					 "\"%s\" is not of the form host or host:port.", name);
	}
	snprintf(host, sizeof(host), "%.*s", (int)(colon - name), name);
	status = getaddrinfo(host, NULL, &hints, &found);
	if (status != 0)
		return error_set(error, -EHOSTUNREACH,
				 "Cannot find an IPv4 address for \"%s\": %s.", host,
				 gai_strerror(status));
	memcpy(address, found->ai_addr, sizeof(*address));
	address->sin_port = htons((uint16_t)port);
	freeaddrinfo(found);
	return 0;
}

static void *
answer_question(void *argument)
{
	struct question *question = argument;
	struct answer answer = {0};

	resolve_now(question->name, question->default_port, &answer.address, &answer.error);
	send(question->fd, &answer, sizeof(answer), MSG_NOSIGNAL);
	close(question->fd);
	free(question);
	return NULL;
}

/* Takes fd. */
static int
ask(int fd, const char *name, uint16_t default_port)
{
	size_t name_bytes = strlen(name) + 1;
	struct question *question = malloc(sizeof(*question) + name_bytes);
	pthread_t thread;

	if (question != NULL) {
		question->fd = fd;
		question->default_port = default_port;
		memcpy(question->name, name, name_bytes);
		if (pthread_create(&thread, NULL, answer_question, question) == 0) {
			pthread_detach(thread);
			return 0;
		}
	}
	free(question);
	close(fd);
	return -ENOMEM;
}

static void
on_answer(evutil_socket_t fd, short events, void *argument)
{
	struct resolution resolution = *(struct resolution *)argument;
	struct answer answer;

	if (recv(fd, &answer, sizeof(answer), 0) != sizeof(answer))
		error_set(&answer.error, -EIO, "A host name lookup ended without an answer.");
	resolve_cancel(argument);
	if (answer.error.code != 0)
		resolution.done(resolution.context, NULL, &answer.error);
	else
		resolution.done(resolution.context, &answer.address, NULL);
}

struct resolution *
resolve_start(struct event_base *base, const char *name, uint16_t default_port, resolve_done *done,
	      void *context)
{
	struct resolution *resolution = malloc(sizeof(*resolution));
	int fds[2];

	if (resolution == NULL || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds) != 0) {
		free(resolution);
		return NULL;
	}
	*resolution = (struct resolution){
		.fd = fds[0],
		.readable = event_new(base, fds[0], EV_READ, on_answer, resolution),
		.done = done,
		.context = context,
	};
	if (ask(fds[1], name, default_port) != 0 || resolution->readable == NULL ||
	    event_add(resolution->readable, NULL) != 0) {
		resolve_cancel(resolution);
		return NULL;
	}
	return resolution;
}

void
resolve_cancel(struct resolution *resolution)
{
	if (resolution->readable != NULL)
		event_free(resolution->readable);
	close(resolution->fd);
	free(resolution);
}
