/* SPDX-License-Identifier: Apache-2.0 */
/* The server's end of a connection for unary gRPC calls over plaintext HTTP/2. Ignore SIGPIPE. */
#pragma once

#include "switchml/rpc.h"

#define GRPC_INVALID_ARGUMENT 3
#define GRPC_UNIMPLEMENTED 12

struct event_base;

/* Called from the loop only. */
struct grpc_service {
	/* request is NULL if it was malformed. It must not close the connection. */
	void (*called)(void *context, int32_t call, const char *method,
		       const struct rpc_message *request);
	void (*broken)(void *context); /* must close the connection */
};

/* Takes fd. Aborts without memory. */
struct grpc_server *grpc_accept(struct event_base *base, int fd, const struct grpc_service *service,
				void *context);
void grpc_server_close(struct grpc_server *server);

/* If these cannot send, the connection breaks. Answering an abandoned call does nothing. */
void grpc_answer(struct grpc_server *server, int32_t call, const struct rpc_message *response);
void grpc_refuse(struct grpc_server *server, int32_t call, int status);
