/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/stats.h"

#include "ipc/clock.h"
#include "ipc/messages.h"
#include "ipc/socket.h"
#include "tools/smlctl/command.h"
#include "tools/smlctl/output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define LISTENING " 00010000 " /* the flags of such a socket in /proc/net/unix */
#define READ_BYTES 65536
#define MAX_LINE_BYTES ((size_t)256 << 20)

struct stats {
	int fd;
	char path[PATH_MAX];
	char *input; /* received and not yet parsed */
	size_t input_bytes;
};

static struct stats *
create(const char *socket_path)
{
	struct stats *stats = calloc(1, sizeof(*stats));

	if (stats == NULL) {
		abort();
	}
	stats->fd = -1;
	snprintf(stats->path, sizeof(stats->path), "%s" IPC_STATS_SUFFIX, socket_path);
	return stats;
}

void
stats_close(struct stats *stats)
{
	if (stats != NULL) {
		if (stats->fd >= 0) {
			close(stats->fd);
		}
		free(stats->input);
		free(stats);
	}
}

/* This and the next four return 0 or a negative errno. */
static int
connect_socket(struct stats *stats)
{
	/* Bounds connect() too, when a stopped daemon's backlog is full. */
	struct timeval limit = {.tv_sec = STATS_TIMEOUT_MS / 1000};
	struct sockaddr_un address;
	int result = ipc_socket_address(stats->path, &address);

	if (result < 0) {
		return result;
	}
	stats->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (stats->fd < 0 ||
	    setsockopt(stats->fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) < 0 ||
	    connect(stats->fd, (struct sockaddr *)&address, (socklen_t)result) < 0) {
		return -errno;
	}
	return 0;
}

static int
send_line(struct stats *stats, json_t *request)
{
	char *line = json_dumps(request, JSON_COMPACT);
	size_t bytes;
	int result = 0;

	json_decref(request);
	if (line == NULL) {
		return -EILSEQ; /* json_pack() refused a string */
	}
	bytes = strlen(line);
	line[bytes++] = '\n';
	for (size_t sent = 0; sent < bytes && result == 0;) {
		ssize_t count = send(stats->fd, line + sent, bytes - sent, MSG_NOSIGNAL);

		if (count >= 0) {
			sent += (size_t)count;
		} else if (errno != EINTR) {
			result = -errno;
		}
	}
	free(line);
	return result;
}

static int
read_more(struct stats *stats, uint64_t deadline_ns)
{
	struct pollfd readable = {.fd = stats->fd, .events = POLLIN};
	uint64_t now_ns = clock_now_ns();
	struct timespec limit = clock_timespec(deadline_ns > now_ns ? deadline_ns - now_ns : 0);
	int ready = ppoll(&readable, 1, &limit, NULL);
	char *input;
	ssize_t count;

	if (ready <= 0) {
		return ready == 0 ? -EAGAIN : errno == EINTR ? 0 : -errno;
	}
	if (stats->input_bytes > MAX_LINE_BYTES) {
		return -EMSGSIZE;
	}
	input = realloc(stats->input, stats->input_bytes + READ_BYTES);
	if (input == NULL) {
		return -ENOMEM;
	}
	stats->input = input;
	count = read(stats->fd, input + stats->input_bytes, READ_BYTES);
	if (count <= 0) {
		return count == 0 ? -ECONNRESET : -errno;
	}
	stats->input_bytes += (size_t)count;
	return 0;
}

static int
receive_line(struct stats *stats, int timeout_ms, json_t **reply)
{
	uint64_t deadline_ns = clock_now_ns() + (uint64_t)timeout_ms * NS_PER_MS;
	size_t length = 0;

	while (length == stats->input_bytes || stats->input[length] != '\n') {
		if (length < stats->input_bytes) {
			length++;
			continue;
		}
		int result = read_more(stats, deadline_ns);

		if (result < 0) {
			return result;
		}
	}
	*reply = json_loadb(stats->input, length, 0, NULL);
	stats->input_bytes -= length + 1;
	memmove(stats->input, stats->input + length + 1, stats->input_bytes);
	if (!json_is_object(*reply)) {
		json_decref(*reply);
		*reply = NULL;
		return -EBADMSG;
	}
	return 0;
}

static int
exchange(struct stats *stats, json_t *request, int timeout_ms, json_t **reply)
{
	int result = send_line(stats, request);

	*reply = NULL;
	return result < 0 ? result : receive_line(stats, timeout_ms, reply);
}

static int
report(const struct stats *stats, int result)
{
	switch (-result) {
	case 0:
		return EXIT_OK;
	case ENOENT:
	case ECONNREFUSED:
		return fail(EXIT_UNREACHABLE,
			    "no daemon listens on %s; start it with 'systemctl start smld', set "
			    "SML_SOCKET to its socket, or run 'smlctl doctor'.",
			    stats->path);
	case EACCES:
		return fail(EXIT_UNREACHABLE,
			    "you may not use %s; join the socket's group ('sudo usermod -aG sml "
			    "$USER') and log in again.",
			    stats->path);
	case EAGAIN:
		return fail(EXIT_UNREACHABLE,
			    "the daemon on %s did not answer in time; see 'journalctl -u smld'.",
			    stats->path);
	case EILSEQ:
		return fail(EXIT_USAGE, "an argument is not valid UTF-8.");
	case EBADMSG:
		return fail(EXIT_FAILED,
			    "the reply on %s is not a JSON object; is it smld's socket?",
			    stats->path);
	default:
		return fail(EXIT_UNREACHABLE, "cannot talk to the daemon on %s: %s.", stats->path,
			    strerror(-result));
	}
}

/* Counts the private daemons that this user may ask, and lists their sockets. */
static int
list_private(char *names, size_t bytes)
{
	FILE *sockets = fopen("/proc/net/unix", "re");
	char line[512], prefix[64];
	int count = 0;

	snprintf(prefix, sizeof(prefix),
		 geteuid() == 0 ? IPC_PRIVATE_PREFIX : IPC_PRIVATE_PREFIX "%u/", geteuid());
	while (sockets != NULL && fgets(line, sizeof(line), sockets) != NULL) {
		char *name = strstr(line, prefix),
		     *end = name != NULL ? strstr(name, IPC_STATS_SUFFIX "\n") : NULL;

		if (end != NULL && strstr(line, LISTENING) != NULL &&
		    (size_t)(end - name) == strspn(name, IPC_PRIVATE_PREFIX "0123456789abcdef")) {
			snprintf(names + strlen(names), bytes - strlen(names), "%s%.*s",
				 count++ > 0 ? ", " : "", (int)(end - name), name);
		}
	}
	if (sockets != NULL) {
		fclose(sockets);
	}
	return count;
}

int
stats_open(const char *socket_path, struct stats **stats)
{
	const char *choice = getenv("SML_DAEMON");
	char names[1024] = "";
	int status, count = 0;

	if (strcmp(socket_path, IPC_DEFAULT_SOCKET) == 0 &&
	    (choice == NULL || strcmp(choice, "service") != 0) &&
	    (access(socket_path, F_OK) != 0 ||
	     (choice != NULL && strcmp(choice, "private") == 0))) {
		count = list_private(names, sizeof(names));
	}
	if (count > 1) {
		*stats = NULL;
		return fail(EXIT_USAGE,
			    "%d private daemons run here; choose one with --socket: %s.", count,
			    names);
	}
	*stats = create(count == 1 ? names : socket_path);
	status = report(*stats, connect_socket(*stats));
	if (status != EXIT_OK) {
		stats_close(*stats);
		*stats = NULL;
	}
	return status;
}

static json_t *
status_request(void)
{
	return json_pack("{s:s}", "command", "status");
}

int
stats_ask(struct stats *stats, json_t *request, int timeout_ms, json_t **reply)
{
	int status = report(stats, exchange(stats, request, timeout_ms, reply));
	const char *error = json_string_value(json_object_get(*reply, "error"));

	if (error != NULL) {
		status = fail(EXIT_FAILED, "%s", error);
		json_decref(*reply);
		*reply = NULL;
	}
	return status;
}

int
stats_ask_status(struct stats *stats, json_t **reply)
{
	return stats_ask(stats, status_request(), STATS_TIMEOUT_MS, reply);
}

json_t *
stats_probe(const char *socket_path)
{
	struct stats *stats = create(socket_path);
	json_t *reply = NULL;
	int result = connect_socket(stats);

	if (result == 0) {
		result = exchange(stats, status_request(), STATS_TIMEOUT_MS, &reply);
	}
	stats_close(stats);
	errno = -result;
	return reply;
}
