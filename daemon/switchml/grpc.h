/* SPDX-License-Identifier: Apache-2.0 */
/* A gRPC client over plaintext HTTP/2, for one unary call at a time. Ignore SIGPIPE. */
#pragma once

#include "switchml/rpc.h"

#include <netinet/in.h>

struct event_base;

/* Called from the loop only. They may use or close the connection. */
struct grpc_handlers {
	/* failure says why there is no response, or is NULL. */
	void (*answered)(void *context, const struct rpc_message *response, const char *failure);
	void (*broken)(void *context, const char *reason); /* must close the connection */
};

/* NULL, with errno set, on failure. */
struct grpc *grpc_connect(struct event_base *base, const struct sockaddr_in *server,
			  const struct grpc_handlers *handlers, void *context);
void grpc_close(struct grpc *grpc);

/* Once the last call has been answered. If it cannot be sent, the connection breaks. */
void grpc_call(struct grpc *grpc, const char *method, const struct rpc_message *request);
