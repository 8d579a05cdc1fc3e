/* SPDX-License-Identifier: Apache-2.0 */
/* What a join asks for: the caller's options, then SML_* variables, then the launcher's. */
#pragma once

#include "ipc/messages.h"
#include "sml.h"

#define HOST_NAME_BYTES 256

struct options {
	struct ipc_join join;		  /* without its rendezvous while `host` is set */
	char host[HOST_NAME_BYTES];	  /* still to be resolved */
	uint16_t port;			  /* 0: that of this rank's daemon */
	char known_host[HOST_NAME_BYTES]; /* with a token: where else its daemon may be */
	unsigned wire;			  /* an enum wire, whose order is that of enum sml_wire */
	bool numbered;			  /* the name holds this process's count of joins */
};

/* opts may be NULL. */
int options_read(struct options *options, const struct sml_group_opts *opts);

/* The join failed, so the next one takes its number. */
void options_return_number(const struct options *options);

/* Makes one attempt to turn `host` into the join's rendezvous. */
int options_resolve(struct options *options);

/* The rendezvous host that the environment names, else "". */
void options_known_host(char host[HOST_NAME_BYTES]);
