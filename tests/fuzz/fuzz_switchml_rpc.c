/* SPDX-License-Identifier: Apache-2.0 */
/* The controller's protobuf messages, bare and as the body of a gRPC call. */
#include "control/switchml_grpc.h"
#include "fuzz.h"

#include <event2/event.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_BODY_BYTES 2047

/* The preface, empty settings, and the headers of POST http://a/ on stream 1. */
static const char opening[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
			      "\0\0\0\4\0\0\0\0\0"
			      "\0\0\6\1\4\0\0\0\1\x83\x86\x84\1\1a";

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
on_call(void *context, struct grpc *grpc, const struct grpc_event *event)
{
	if (event->failure != NULL) {
		grpc_refuse(grpc, event->call, GRPC_INVALID_ARGUMENT);
	} else {
		grpc_answer(grpc, event->call, &event->message);
	}
}

static void
on_broken(void *context, struct grpc *grpc, const char *reason)
{
	grpc_close(grpc);
}

/* One DATA frame that ends the call, and then whatever is left as further frames. */
static void
call(struct input *input)
{
	static const struct grpc_handlers handlers = {on_call, on_broken};
	struct event_base *base = event_base_new();
	uint32_t bytes = take_below(input, MAX_BODY_BYTES + 1);
	uint8_t frame[9 + MAX_BODY_BYTES] = {0, bytes >> 8, bytes & 0xff, 0, 1, 0, 0, 0, 1};
	int ends[2];

	take_bytes(input, frame + 9, bytes);
	REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
	REQUIRE(write(ends[0], opening, sizeof(opening) - 1) > 0 &&
		write(ends[0], frame, 9 + bytes) > 0 &&
		write(ends[0], input->data, input->bytes) >= 0);
	shutdown(ends[0], SHUT_WR);
	REQUIRE(grpc_accept(base, ends[1], &handlers, NULL) != NULL);
	event_base_dispatch(base);
	event_base_free(base);
	close(ends[0]);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	struct rpc_message message;

	signal(SIGPIPE, SIG_IGN);
	if (rpc_decode(data, bytes, &message)) {
		check_round_trip(&message);
	}
	call(&(struct input){data, bytes});
	return 0;
}
