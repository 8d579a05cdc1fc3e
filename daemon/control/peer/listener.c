/* SPDX-License-Identifier: Apache-2.0 */
#include "control/peer/listener.h"

#include "ipc/socket.h"
#include "util/alloc.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BACKLOG 4096
#define PAUSE_US 100000

struct listener {
	listener_accept_fn *accept;
	void *context;
	struct evconnlistener *events;
	struct event *resume;
	int spare_fd; /* given up for a moment, to refuse a connection */
	struct iovec refusal;
	struct sockaddr_un file; /* an empty path if it has none */
	bool own_user_only;
};

static void
on_accept(struct evconnlistener *events, evutil_socket_t fd, struct sockaddr *address, int length,
	  void *argument)
{
	const struct listener *listener = argument;
	uid_t user = listener->own_user_only ? ipc_credentials(fd).uid : 0;

	if (user == 0 || user == geteuid()) {
		listener->accept(listener->context, fd, address);
	} else {
		close(fd);
	}
}

static void
on_resume(evutil_socket_t fd, short what, void *argument)
{
	const struct listener *listener = argument;

	evconnlistener_enable(listener->events);
}

static bool
refuse_one(struct listener *listener)
{
	int listening_fd = evconnlistener_get_fd(listener->events), fd;
	char unread[4096];

	close(listener->spare_fd);
	fd = accept4(listening_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (fd >= 0) {
		send(fd, listener->refusal.iov_base, listener->refusal.iov_len, MSG_NOSIGNAL);
		recv(fd, unread, sizeof(unread), 0); /* or closing would reset the connection */
		close(fd);
	}
	listener->spare_fd = fcntl(listening_fd, F_DUPFD_CLOEXEC, 0);
	return fd >= 0;
}

/* The socket stays readable, so unless the connection can be refused, the listener pauses. */
static void
on_accept_error(struct evconnlistener *events, void *argument)
{
	struct listener *listener = argument;
	struct timeval pause = {.tv_usec = PAUSE_US};
	int cause = errno;

	log_warning("Cannot accept a connection: %s.", strerror(cause));
	if ((cause != EMFILE && cause != ENFILE) || !refuse_one(listener)) {
		evconnlistener_disable(events);
		event_add(listener->resume, &pause);
	}
}

void
listener_set_refusal(struct listener *listener, const void *message, size_t bytes)
{
	listener->refusal = (struct iovec){memcpy(must_alloc(1, bytes), message, bytes), bytes};
}

/* Returns a listening socket, or -1 with errno set. */
static int
listen_at(int type, const struct sockaddr *address, socklen_t length)
{
	int fd = socket(address->sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd >= 0 && (evutil_make_listen_socket_reuseable(fd) != 0 ||
			(address->sa_family == AF_INET6 &&
			 setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int)) != 0) ||
			bind(fd, address, length) != 0 || listen(fd, BACKLOG) != 0)) {
		close(fd);
		return -1;
	}
	return fd;
}

/* Takes fd. NULL if that is -1. */
static struct listener *
watch(struct event_base *base, int fd, listener_accept_fn *accept, void *context)
{
	struct listener *listener;

	if (fd < 0) {
		return NULL;
	}
	listener = must_alloc(1, sizeof(*listener));
	*listener = (struct listener){accept, context,
				      .resume = evtimer_new(base, on_resume, listener)};
	listener->events = must_have(evconnlistener_new(
		base, on_accept, listener, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd));
	listener->spare_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	evconnlistener_set_error_cb(listener->events, on_accept_error);
	return listener;
}

struct listener *
listener_open_tcp(struct event_base *base, const struct settings *settings, uint16_t *port,
		  listener_accept_fn *accept, void *context, struct error *error)
{
	const struct ip_address *ip = &settings->control.listen;
	union socket_address address = address_to_socket(ip, *port);
	int fd = settings->control.ipv4_only
			 ? -1
			 : listen_at(SOCK_STREAM, &address.any, sizeof(address));
	char text[ADDRESS_TEXT_BYTES];

	if (settings->control.ipv4_only ||
	    (fd < 0 && errno == EAFNOSUPPORT && !address_is_set(ip))) {
		address.in = (struct sockaddr_in){AF_INET, .sin_port = htons(*port)};
		fd = listen_at(SOCK_STREAM, &address.any, sizeof(address));
	}
	if (fd < 0) {
		error_set(error, -errno,
			  "Cannot listen on TCP %s:%u: %s. Stop whatever holds that port, or "
			  "change control.port or control.listen.",
			  address_is_set(ip) ? address_text(ip, text) : "0.0.0.0", *port,
			  strerror(errno));
		return NULL;
	}
	getsockname(fd, &address.any, &(socklen_t){sizeof(address)});
	*port = ntohs(address.in.sin_port);
	return watch(base, fd, accept, context);
}

int
listener_check_unused(const struct settings *settings, struct error *error)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_un address;
	bool served;

	served =
		!settings->is_private && ipc_socket_address(settings->socket, &address) > 0 &&
		(connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 || errno == EAGAIN);
	close(fd);
	if (served) {
		return error_set(
			error, -EADDRINUSE,
			"Another daemon serves %s. Stop it, or give this one its own socket.",
			settings->socket);
	}
	return 0;
}

/* The library has made the clients' socket, which is stdin. */
static struct listener *
open_private(struct event_base *base, const char *name, int type, listener_accept_fn *accept,
	     void *context, struct error *error)
{
	struct sockaddr_un address;
	int length = ipc_socket_address(name, &address);
	int fd = type == SOCK_SEQPACKET
			 ? STDIN_FILENO
			 : listen_at(type, (struct sockaddr *)&address, (socklen_t)length);
	struct listener *listener = watch(base, fd, accept, context);

	if (listener == NULL) {
		error_set(error, -errno, "Cannot create the socket %s: %s.", name, strerror(errno));
		return NULL;
	}
	listener->own_user_only = true;
	return listener;
}

struct listener *
listener_open_unix(struct event_base *base, const struct settings *settings, const char *suffix,
		   int type, listener_accept_fn *accept, void *context, struct error *error)
{
	const char *group_name = settings->socket_group;
	bool everyone = strcmp(group_name, "*") == 0;
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const struct group *group = NULL;
	char directory[sizeof(address.sun_path)];
	struct listener *listener;
	struct stat status;
	mode_t old_mask;

	if (!everyone && group_name[0] != '\0' && (group = getgrnam(group_name)) == NULL) {
		error_set(error, -ENOENT,
			  "There is no group \"%s\". Create it, or change socket_group.",
			  group_name);
		return NULL;
	}
	snprintf(address.sun_path, sizeof(address.sun_path), "%s%s", settings->socket, suffix);
	if (settings->is_private) {
		return open_private(base, address.sun_path, type, accept, context, error);
	}
	mkdir(dirname(memcpy(directory, address.sun_path, sizeof(directory))), 0755);
	if (lstat(address.sun_path, &status) == 0 && S_ISSOCK(status.st_mode)) {
		unlink(address.sun_path);
	}
	old_mask = umask(0177); /* nobody else may connect until it has its group */
	listener = watch(base, listen_at(type, (struct sockaddr *)&address, sizeof(address)),
			 accept, context);
	umask(old_mask);
	if (listener != NULL &&
	    (group == NULL || chown(address.sun_path, (uid_t)-1, group->gr_gid) == 0) &&
	    chmod(address.sun_path, everyone ? 0666 : 0660) == 0) {
		listener->file = address;
		return listener;
	}
	error_set(error, -errno,
		  "Cannot create the socket %s: %s. Set socket to a new path in a directory that "
		  "this user can write, and socket_group to one of this user's groups.",
		  address.sun_path, strerror(errno));
	listener_close(listener);
	return NULL;
}

void
listener_close(struct listener *listener)
{
	if (listener == NULL) {
		return;
	}
	if (listener->file.sun_path[0] != '\0') {
		unlink(listener->file.sun_path);
	}
	evconnlistener_free(listener->events);
	event_free(listener->resume);
	close(listener->spare_fd);
	free(listener->refusal.iov_base);
	free(listener);
}
