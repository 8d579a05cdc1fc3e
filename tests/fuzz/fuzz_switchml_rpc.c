/* SPDX-License-Identifier: Apache-2.0 */
/* The controller's protobuf messages, bare and as the body of its answer to a gRPC call. */
#include "fuzz.h"
#include "switchml/grpc.h"

#include <event2/event.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_BODY_BYTES 2047

/* Empty settings, and the headers of a response with status 200 on stream 1. */
static const char opening[] = "\0\0\0\4\0\0\0\0\0"
			      "\0\0\1\1\4\0\0\0\1\x88";
/* "grpc-status: 0", which ends the stream. */
static const char trailer[] = "\0\0\x0f\1\5\0\0\0\1\0\x0bgrpc-status\1"
			      "0";

static struct grpc *g_grpc;
static struct sockaddr_in g_address = {.sin_family = AF_INET};
static int g_listener = -1;

static void
check_round_trip(const struct rpc_message *message)
{
	uint8_t encoded[RPC_MAX_ENCODED_BYTES];
	struct rpc_message again;

	REQUIRE(rpc_decode(encoded, rpc_encode(message, encoded), &again));
	for (size_t field = 1; field < RPC_FIELDS; field++) {
		REQUIRE(message->fields[field] == again.fields[field]);
	}
}

static void
on_broken(void *context, const char *reason)
{
	grpc_close(g_grpc);
}

static void
on_answer(void *context, const struct rpc_message *response, const char *failure)
{
	if (failure != NULL) {
		grpc_close(g_grpc);
	} else {
		grpc_call(g_grpc, RPC_BARRIER, response);
	}
}

/* All inputs share a port. With one each, TIME_WAIT would soon hold every port of the host. */
static void
listen_on_loopback(void)
{
	struct sockaddr *address = (struct sockaddr *)&g_address;

	g_address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	g_listener = socket(AF_INET, SOCK_STREAM, 0);
	REQUIRE(bind(g_listener, address, sizeof(g_address)) == 0 &&
		getsockname(g_listener, address, &(socklen_t){sizeof(g_address)}) == 0 &&
		listen(g_listener, 1) == 0);
}

/* Answers a call on loopback with one DATA frame, and sends whatever is left as further frames. */
static void
call(struct input *input)
{
	static const struct grpc_handlers handlers = {on_answer, on_broken};
	struct event_base *base = event_base_new();
	uint32_t bytes = take_below(input, MAX_BODY_BYTES + 1);
	uint8_t frame[9 + MAX_BODY_BYTES] = {0, bytes >> 8, bytes & 0xff, 0, 0, 0, 0, 0, 1};
	int server;

	take_bytes(input, frame + 9, bytes);
	g_grpc = grpc_connect(base, &g_address, &handlers, NULL);
	REQUIRE(g_grpc != NULL);
	grpc_call(g_grpc, RPC_BARRIER, &(struct rpc_message){0});
	server = accept(g_listener, NULL, NULL);
	REQUIRE(write(server, opening, sizeof(opening) - 1) > 0 &&
		write(server, frame, 9 + bytes) > 0 &&
		write(server, trailer, sizeof(trailer) - 1) > 0 &&
		write(server, input->data, input->bytes) >= 0);
	shutdown(server, SHUT_WR);
	event_base_dispatch(base);
	close(server);
	event_base_free(base);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	struct rpc_message message;

	if (g_listener < 0) {
		signal(SIGPIPE, SIG_IGN);
		listen_on_loopback();
	}
	if (rpc_decode(data, bytes, &message)) {
		check_round_trip(&message);
	}
	call(&(struct input){data, bytes});
	return 0;
}
