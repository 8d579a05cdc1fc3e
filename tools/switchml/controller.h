/* SPDX-License-Identifier: Apache-2.0 */
/* The gRPC service of SwitchML's controller, in front of a software switch. */
#pragma once

#include "switchml/rpc.h"
#include "tools/switchml/model.h"

enum controller_mood {
	CONTROLLER_SERVES,
	CONTROLLER_REFUSES, /* as the real one does a MAC address that it does not know */
	CONTROLLER_MUTE,
};

struct controller;

/* Stores the port in *address if it was 0. NULL with errno set on failure. */
struct controller *controller_create(struct event_base *base, struct sockaddr_in *address,
				     struct switch_model *model, enum controller_mood mood);
void controller_destroy(struct controller *controller);

/* The observer sees every request before it is served. */
typedef void controller_observer(void *context, const char *method,
				 const struct rpc_message *request);
void controller_observe(struct controller *controller, controller_observer *observer,
			void *context);
