/* SPDX-License-Identifier: Apache-2.0 */
/* TCP as the control plane feels it: ordered bytes, Linux's backoff while cut, and resets. */
#include "cluster.h"

#include "tests/unit/random.h"
#include "util/alloc.h"
#include "util/util.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

#define FIRST_SYN_TIMEOUT_NS NS_PER_S
#define FIRST_TIMEOUT_NS (204 * NS_PER_MS)
#define LAST_TIMEOUT_NS (120 * NS_PER_S)

struct segment {
	size_t bytes;
	bool is_last; /* a FIN or a reset */
	uint8_t data[];
};

struct socket {
	struct socket *far;
	struct node *node;
	struct daemon *daemon; /* NULL until a SYN has reached one */
	struct peer *peer;     /* NULL before it is accepted, and once closed */
	struct segment *unsent, *unread;
	uint64_t timeout_ns; /* of the retransmission that is due; 0 if none is */
	uint64_t arrival_ns; /* of the newest segment, which no later one may overtake */
	bool dialled, closed;
};

struct connection {
	SLIST_ENTRY(connection) entry;
	struct socket ends[2]; /* the dialler's first */
};

static void
append(struct segment **segment, const void *data, size_t bytes, bool is_last)
{
	size_t used = *segment != NULL ? (*segment)->bytes : 0;

	is_last |= *segment != NULL && (*segment)->is_last;
	*segment = must_have(realloc(*segment, sizeof(**segment) + used + bytes));
	memcpy((*segment)->data + used, data, bytes);
	(*segment)->bytes = used + bytes;
	(*segment)->is_last = is_last;
}

static bool
cuts(const struct cut *cut, const struct node *from, const struct node *to)
{
	return cut->traffic & TRAFFIC_CONTROL &&
	       (cut->from == ANY_NODE || cut->from == from->index) &&
	       (cut->to == ANY_NODE || cut->to == to->index);
}

static bool
is_cut(const struct socket *socket)
{
	const struct node *dialler = (socket->dialled ? socket : socket->far)->node;
	const struct node *listener = (socket->dialled ? socket->far : socket)->node;
	const struct cluster *cluster = dialler->cluster;
	bool is_cut = dialler->is_off || listener->is_off;

	for (const struct cut *cut = cluster->cuts; cut < cluster->cuts + cluster->cut_count;
	     cut++) {
		is_cut |= cuts(cut, dialler, listener) ||
			  (!cut->only_dialled && cuts(cut, listener, dialler));
	}
	return is_cut && dialler != listener;
}

static void queue(struct socket *socket, const void *data, size_t bytes, bool is_last);

static void
shut(struct socket *socket)
{
	if (!socket->closed) {
		socket->closed = true;
		socket->peer = NULL;
		queue(socket, "", 0, true);
	}
}

/* On the control thread. */
static void
serve(void *subject, uint64_t unused)
{
	struct socket *socket = subject;
	struct segment *unread = socket->unread;
	size_t taken;

	if (socket->daemon->state == DAEMON_DEAD && socket->peer == NULL) {
		shut(socket);
	}
	if (socket->daemon->state == DAEMON_DEAD || socket->closed || unread == NULL) {
		return;
	}
	if (socket->peer == NULL) {
		socket->peer = peer_accept(&socket->daemon->control.peers, socket,
					   socket->far->node->address);
	}
	taken = peer_receive(socket->peer, unread->data, unread->bytes,
			     cluster_now_ns(socket->node->cluster));
	unread->bytes -= taken;
	memmove(unread->data, unread->data + taken, unread->bytes);
	if (unread->is_last) {
		peer_close(socket->peer, -ECONNRESET, "it closed the connection");
	} else if (unread->bytes == 0) {
		free(unread);
		socket->unread = NULL;
	}
}

static void
receive(struct socket *socket, const void *data, size_t bytes, bool is_last)
{
	if (socket->daemon == NULL) {
		socket->daemon = socket->node->daemon;
	}
	if (socket->daemon == NULL) {
		shut(socket);
	} else if (!socket->closed) {
		append(&socket->unread, data, bytes, is_last);
		daemon_send(socket->daemon, serve, socket, 0);
	}
}

static void
arrive(void *socket, uint64_t segment_address)
{
	struct segment *segment = (struct segment *)segment_address;

	receive(socket, segment->data, segment->bytes, segment->is_last);
	free(segment);
}

static void
transmit(void *subject, uint64_t unused)
{
	struct socket *socket = subject;
	struct cluster *cluster = socket->node->cluster;
	uint64_t now_ns = cluster_now_ns(cluster);
	bool is_syn = socket->dialled && socket->arrival_ns == 0;
	uint64_t delay_ns =
		(is_syn ? 3 : 1) * (uint64_t)cluster->conditions.latency_ns +
		random_between(&cluster->random, 0, cluster->conditions.message_jitter_ns);

	if ((is_syn && socket->closed) || socket->timeout_ns > LAST_TIMEOUT_NS) {
		return;
	}
	if (is_cut(socket)) {
		events_add(&cluster->events, socket->timeout_ns, transmit, socket, 0);
		socket->timeout_ns *= 2;
		return;
	}
	socket->arrival_ns = MAX(socket->arrival_ns, now_ns + delay_ns);
	events_add(&cluster->events, socket->arrival_ns - now_ns, arrive, socket->far,
		   (uintptr_t)socket->unsent);
	socket->unsent = NULL;
	socket->timeout_ns = 0;
}

static void
queue(struct socket *socket, const void *data, size_t bytes, bool is_last)
{
	struct cluster *cluster = socket->node->cluster;

	append(&socket->unsent, data, bytes, is_last);
	if (socket->timeout_ns == 0) {
		socket->timeout_ns =
			socket->dialled && socket->arrival_ns == 0
				? FIRST_SYN_TIMEOUT_NS
				: FIRST_TIMEOUT_NS + 2 * (uint64_t)cluster->conditions.latency_ns;
		events_add(&cluster->events, 0, transmit, socket, 0);
	}
}

/* Returns the dialler's end. */
static struct socket *
connect_nodes(struct node *from, struct node *to)
{
	struct connection *connection = must_alloc(1, sizeof(*connection));

	connection->ends[0] = (struct socket){&connection->ends[1], from, .dialled = true};
	connection->ends[1] = (struct socket){&connection->ends[0], .node = to};
	SLIST_INSERT_HEAD(&from->cluster->connections, connection, entry);
	return connection->ends;
}

static struct node *
find_node(struct cluster *cluster, const char *address)
{
	char host[INET_ADDRSTRLEN];
	struct in_addr ip;

	snprintf(host, sizeof(host), "%.*s", (int)strcspn(address, ":"), address);
	return inet_pton(AF_INET, host, &ip) == 1 &&
			       ntohl(ip.s_addr) - FIRST_IP < cluster->node_count
		       ? &cluster->nodes[ntohl(ip.s_addr) - FIRST_IP]
		       : NULL;
}

static void
dial(struct peer_io *io, struct peer *peer)
{
	struct daemon *daemon = CONTAINER_OF(io, struct daemon, peer_io);
	struct node *to = find_node(daemon->node->cluster, peer->address);
	struct socket *socket = connect_nodes(daemon->node, to != NULL ? to : daemon->node);

	socket->daemon = daemon;
	socket->peer = peer;
	peer->socket = socket;
	if (to == NULL) {
		socket->closed = true;
		peer_close(peer, -EHOSTUNREACH, "its name does not resolve");
	}
}

static void
write_bytes(struct peer *peer, const void *data, size_t bytes)
{
	struct socket *socket = peer->socket;

	if (socket->daemon->state != DAEMON_DEAD && !socket->closed) {
		queue(socket, data, bytes, false);
	}
}

static void
close_socket(struct peer *peer)
{
	shut(peer->socket);
}

const struct peer_io connection_io = {.dial = dial, .write = write_bytes, .close = close_socket};

void
connection_reset(struct peer *peer)
{
	receive(peer->socket, "", 0, true);
}

void
connection_intrude(struct daemon *daemon, const void *data, size_t bytes)
{
	struct socket *socket = connect_nodes(daemon->node, daemon->node);

	socket->daemon = daemon;
	socket->closed = true;
	receive(socket->far, data, bytes, true);
}

void
connections_free(struct cluster *cluster)
{
	struct connection *connection;

	while ((connection = SLIST_FIRST(&cluster->connections)) != NULL) {
		SLIST_REMOVE_HEAD(&cluster->connections, entry);
		for (uint32_t end = 0; end < ARRAY_SIZE(connection->ends); end++) {
			free(connection->ends[end].unsent);
			free(connection->ends[end].unread);
		}
		free(connection);
	}
}
