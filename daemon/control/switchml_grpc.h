/* SPDX-License-Identifier: Apache-2.0 */
/* Either end of a connection for unary gRPC calls over plaintext HTTP/2. Ignore SIGPIPE. */
#pragma once

#include "control/switchml_rpc.h"

#include <netinet/in.h>

#define GRPC_INVALID_ARGUMENT 3
#define GRPC_UNIMPLEMENTED 12

struct event_base;
struct grpc;

/* A request at the server, or a response at the client. */
struct grpc_event {
	int32_t call;
	const char *method;  /* at the server */
	const char *failure; /* why there is no message, or NULL */
	struct rpc_message message;
};

/* Called from the loop only. They may use or close the connection. */
struct grpc_handlers {
	void (*received)(void *context, struct grpc *grpc, const struct grpc_event *event);
	void (*broken)(void *context, struct grpc *grpc, const char *reason); /* must close it */
};

/* These return NULL with errno set. grpc_accept() takes fd. */
struct grpc *grpc_connect(struct event_base *base, const struct sockaddr_in *server,
			  const struct grpc_handlers *handlers, void *context);
struct grpc *grpc_accept(struct event_base *base, int fd, const struct grpc_handlers *handlers,
			 void *context);

void grpc_close(struct grpc *grpc);

/* If these cannot send, the connection breaks. Answering an abandoned call does nothing. */
void grpc_call(struct grpc *grpc, const char *method, const struct rpc_message *request);
void grpc_answer(struct grpc *grpc, int32_t call, const struct rpc_message *response);
void grpc_refuse(struct grpc *grpc, int32_t call, int status);
