/* SPDX-License-Identifier: Apache-2.0 */
#include "control/listener.h"

#include "control/run.h"
#include "core/text.h"
#include "ipc/socket.h"

#include <errno.h>
#include <event2/listener.h>
#include <grp.h>
#include <libgen.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BACKLOG 4096

struct listener {
	struct control *control;
	listener_accept_fn *accept;
	struct evconnlistener *events;
	struct event *resume;
	struct sockaddr_un file; /* an empty path for TCP */
};

static void
on_accept(struct evconnlistener *events, evutil_socket_t fd, struct sockaddr *address, int length,
	  void *argument)
{
	const struct listener *listener = argument;

	listener->accept(listener->control, fd, address);
}

static void
on_resume(evutil_socket_t fd, short what, void *argument)
{
	const struct listener *listener = argument;

	evconnlistener_enable(listener->events);
}

/* Out of descriptors, the socket stays readable; pausing keeps the loop from spinning on it. */
static void
on_accept_error(struct evconnlistener *events, void *argument)
{
	const struct listener *listener = argument;
	struct timeval pause = {.tv_usec = TICK_MS * 1000L};

	log_warning("Cannot accept a connection: %s.", strerror(errno));
	evconnlistener_disable(events);
	event_add(listener->resume, &pause);
}

/* Takes fd, which is bound. Returns NULL with errno set. */
static struct listener *
start_listening(struct control *control, int fd, listener_accept_fn *accept)
{
	struct listener *listener = control_alloc(1, sizeof(*listener));

	listener->events =
		evconnlistener_new(control->base, on_accept, listener,
				   LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, BACKLOG, fd);
	if (listener->events == NULL) {
		free(listener);
		return NULL;
	}
	listener->control = control;
	listener->accept = accept;
	listener->resume = evtimer_new(control->base, on_resume, listener);
	evconnlistener_set_error_cb(listener->events, on_accept_error);
	return listener;
}

struct listener *
listener_open_tcp(struct control *control, uint32_t ip, uint32_t port, const char *setting,
		  listener_accept_fn *accept, struct error *error)
{
	struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(ip)}, {0}};
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct listener *listener = NULL;
	char text[IP_TEXT_BYTES];

	if (fd >= 0 && evutil_make_listen_socket_reuseable(fd) == 0 &&
	    bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0) {
		listener = start_listening(control, fd, accept);
	}
	if (listener == NULL) {
		error_set(
			error, -errno,
			"Cannot listen on TCP %s:%u: %s. Stop whatever holds that port, or change "
			"%s.port or %s.listen.",
			text_of_ip(ip, text), port, strerror(errno), setting, setting);
	}
	if (listener == NULL && fd >= 0) {
		close(fd);
	}
	return listener;
}

int
control_check_socket(const struct settings *settings, struct error *error)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_un address;
	bool served;

	if (fd < 0) {
		return error_set(error, -errno, "Cannot create a Unix socket: %s.",
				 strerror(errno));
	}
	served =
		ipc_socket_address(settings->socket, &address) == 0 &&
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

/* Returns 0, or -1 with errno set. No one can connect before listen(), so the order is safe. */
static int
bind_file(int fd, const struct sockaddr_un *address, mode_t mode, gid_t group)
{
	char directory[sizeof(address->sun_path)];
	struct stat status;

	memcpy(directory, address->sun_path, sizeof(directory));
	mkdir(dirname(directory), 0755);
	if (lstat(address->sun_path, &status) == 0 && S_ISSOCK(status.st_mode)) {
		unlink(address->sun_path);
	}
	if (bind(fd, (const struct sockaddr *)address, sizeof(*address)) != 0 ||
	    chmod(address->sun_path, mode) != 0) {
		return -1;
	}
	return group == (gid_t)-1 ? 0 : chown(address->sun_path, (uid_t)-1, group);
}

struct listener *
listener_open_unix(struct control *control, const char *suffix, int type,
		   listener_accept_fn *accept, struct error *error)
{
	const char *group_name = control->settings->socket_group;
	bool everyone = strcmp(group_name, "*") == 0;
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const struct group *group = NULL;
	struct listener *listener = NULL;
	int fd;

	if (!everyone && group_name[0] != '\0' && (group = getgrnam(group_name)) == NULL) {
		error_set(error, -ENOENT,
			  "There is no group \"%s\". Create it, or change socket_group.",
			  group_name);
		return NULL;
	}
	snprintf(address.sun_path, sizeof(address.sun_path), "%s%s", control->settings->socket,
		 suffix);
	fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd >= 0 && bind_file(fd, &address, everyone ? 0666 : 0660,
				 group != NULL ? group->gr_gid : (gid_t)-1) == 0) {
		listener = start_listening(control, fd, accept);
	}
	if (listener != NULL) {
		listener->file = address;
		return listener;
	}
	error_set(error, -errno,
		  "Cannot create the socket %s: %s. Set socket to a new path in a directory that "
		  "this "
		  "user can write, and socket_group to one of this user's groups.",
		  address.sun_path, strerror(errno));
	if (fd >= 0) {
		close(fd);
	}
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
	free(listener);
}
