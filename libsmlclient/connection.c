/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/connection.h"

#include <poll.h>
#include <sys/socket.h>

#define HELLO_SILENCE_NS (10 * NS_PER_S)
#define PROBE_AFTER_NS (200 * NS_PER_MS)
#define PROBE_ID UINT32_MAX

int
connection_init(struct connection *connection, const char *path)
{
	*connection = (struct connection){.lock = PTHREAD_MUTEX_INITIALIZER,
					  .silence_limit_ns = HELLO_SILENCE_NS};
	if (path[0] == '\0' || strlen(path) >= sizeof(connection->path)) {
		return fail(-EINVAL, "The socket path '%s' must be 1 to %zu bytes long.", path,
			    sizeof(connection->path) - 1);
	}
	copy_text(connection->path, sizeof(connection->path), path);
	connection->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	return connection->fd < 0 ? fail_errno("create a socket") : 0;
}

int
connection_dial(struct connection *connection)
{
	const char *path = connection->path;
	uint64_t deadline_ns = clock_now_ns() + HELLO_SILENCE_NS;
	struct sockaddr_un address;
	int length = ipc_socket_address(path, &address);

	while (connect(connection->fd, (struct sockaddr *)&address, (socklen_t)length) != 0) {
		if (errno == EACCES || errno == EPERM) {
			return fail(-ECONNREFUSED,
				    "This user may not use the smld socket %s (%m); join the group "
				    "that owns it.",
				    path);
		}
		if (errno != EAGAIN && errno != EINTR) {
			return fail(-ECONNREFUSED,
				    "No smld daemon is listening at %s (%m); start smld, or set "
				    "SML_SOCKET to its socket, or set SML_DAEMON=private to do "
				    "without the service.",
				    path);
		}
		if (clock_now_ns() > deadline_ns) {
			return fail(
				-ECONNREFUSED,
				"The smld daemon at %s is not accepting connections; restart it.",
				path);
		}
		poll(NULL, 0, 10);
	}
	return 0;
}

/* Ends the connection with this thread's last error. Lock held. */
static void
lose(struct connection *connection, int code, bool hung)
{
	if (!connection->lost) {
		failure_save(&connection->failure, code);
		connection->hung = hung;
		connection->lost = true;
		shutdown(connection->fd, SHUT_RDWR);
		event_signal(&connection->changed);
	}
}

static void
lose_to_silence(struct connection *connection, uint64_t silent_ns)
{
	lose(connection,
	     fail(-ECONNRESET,
		  "The smld daemon at %s has not responded for %" PRIu64
		  " ms; check that it is not stopped, then connect again.",
		  connection->path, silent_ns / NS_PER_MS),
	     true);
}

static void
close_fds(int fds[IPC_MAX_FDS])
{
	for (int i = 0; i < IPC_MAX_FDS; i++) {
		if (fds[i] >= 0) {
			close(fds[i]);
			fds[i] = -1;
		}
	}
}

static void
deliver(struct connection *connection, struct ipc_reply *reply, int fds[IPC_MAX_FDS])
{
	struct exchange *exchange;

	connection->replies++;
	reply->error_text[sizeof(reply->error_text) - 1] = '\0';
	if (reply->id == 0) {
		lose(connection,
		     fail(reply->error < 0 ? reply->error : -ECONNREFUSED, "%s", reply->error_text),
		     false);
	}
	if (reply->id == PROBE_ID) {
		connection->probing = false;
	}
	LIST_FOREACH (exchange, &connection->exchanges, entry) {
		if (exchange->request.id == reply->id && !exchange->answered) {
			exchange->reply = *reply;
			exchange->answered = true;
			if (reply->error == 0) {
				memcpy(exchange->fds, fds, sizeof(exchange->fds));
				return;
			}
		}
	}
	close_fds(fds);
}

/* Lock held. */
static void
read_replies(struct connection *connection)
{
	while (!connection->lost) {
		struct ipc_reply reply = {0};
		int fds[IPC_MAX_FDS];
		ssize_t length = ipc_receive(connection->fd, &reply, sizeof(reply), fds);

		if (length == -EAGAIN) {
			break;
		}
		if (length > 0) {
			deliver(connection, &reply, fds);
		} else if (length != -ECONNRESET) { /* reported once, ahead of the last replies */
			lose(connection,
			     fail(-ECONNRESET,
				  "The smld daemon at %s stopped or died; connect again once it is "
				  "running.",
				  connection->path),
			     false);
		}
	}
	event_signal(&connection->changed);
}

/* One thread at a time sleeps on the socket, and reads for all. Lock held. */
static void
wait_for_news(struct connection *connection, short events)
{
	struct pollfd socket = {.fd = connection->fd, .events = events};

	if (connection->has_reader) {
		event_wait(&connection->changed, &connection->lock, CHECK_INTERVAL_NS);
		return;
	}
	connection->has_reader = true;
	pthread_mutex_unlock(&connection->lock);
	poll(&socket, 1, CHECK_INTERVAL_NS / NS_PER_MS);
	pthread_mutex_lock(&connection->lock);
	connection->has_reader = false;
	read_replies(connection);
}

/*
 * A join may take minutes. An empty commit serves as a ping, which tells a daemon that is waiting
 * from one that hangs.
 */
static void
probe(struct connection *connection)
{
	static const struct ipc_request empty_commit = {.type = IPC_COMMIT, .id = PROBE_ID};

	if (!connection->probing) {
		connection->probing =
			ipc_send(connection->fd, &empty_commit, sizeof(empty_commit), NULL, 0) == 0;
	}
}

static bool
try_send(struct connection *connection, struct exchange *exchange)
{
	if (ipc_send(connection->fd, &exchange->request, sizeof(exchange->request), NULL, 0) != 0) {
		return false;
	}
	LIST_INSERT_HEAD(&connection->exchanges, exchange, entry);
	return true;
}

/* Waits until the exchange is sent, or answered. Lock held. */
static int
persist(struct connection *connection, struct exchange *exchange, bool sending)
{
	uint64_t limit_ns = exchange->silence_limit_ns != 0 ? exchange->silence_limit_ns
							    : connection->silence_limit_ns;
	struct silence silence = {.checked_ns = clock_now_ns()};

	while (sending ? !try_send(connection, exchange) : !exchange->answered) {
		uint64_t replies = connection->replies;

		if (connection->lost) {
			return failure_raise(&connection->failure);
		}
		wait_for_news(connection, sending ? POLLIN | POLLOUT : POLLIN);
		if (connection->replies != replies) {
			silence = (struct silence){.checked_ns = clock_now_ns()};
		} else if (silence_exceeds(&silence, clock_now_ns(), limit_ns)) {
			lose_to_silence(connection, limit_ns);
		} else if (silence.lasted_ns > PROBE_AFTER_NS &&
			   exchange->request.type != IPC_HELLO) {
			probe(connection);
		}
	}
	return 0;
}

int
connection_send(struct connection *connection, struct exchange *exchange)
{
	int rc;

	memset(exchange->fds, -1, sizeof(exchange->fds));
	exchange->answered = false;
	pthread_mutex_lock(&connection->lock);
	connection->last_id = connection->last_id % (PROBE_ID - 1) + 1;
	exchange->request.id = connection->last_id;
	rc = persist(connection, exchange, true);
	pthread_mutex_unlock(&connection->lock);
	return rc;
}

int
connection_await(struct connection *connection, struct exchange *exchange)
{
	int rc;

	pthread_mutex_lock(&connection->lock);
	rc = persist(connection, exchange, false);
	LIST_REMOVE(exchange, entry);
	pthread_mutex_unlock(&connection->lock);
	if (rc == 0 && exchange->reply.error != 0) {
		return fail(exchange->reply.error, "%s", exchange->reply.error_text);
	}
	return rc;
}

int
connection_call(struct connection *connection, struct exchange *exchange)
{
	int rc = connection_send(connection, exchange);

	return rc != 0 ? rc : connection_await(connection, exchange);
}

void
connection_check(struct connection *connection)
{
	pthread_mutex_lock(&connection->lock);
	if (!connection->has_reader) {
		read_replies(connection);
	}
	pthread_mutex_unlock(&connection->lock);
}

void
connection_give_up(struct connection *connection, uint64_t silent_ns)
{
	pthread_mutex_lock(&connection->lock);
	lose_to_silence(connection, silent_ns);
	pthread_mutex_unlock(&connection->lock);
}
