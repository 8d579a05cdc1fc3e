/* SPDX-License-Identifier: Apache-2.0 */
/* A token's text is "sml1/ADDRESS/SECRET". The 1 is the version of this format. */
#pragma once

#include "ipc/messages.h"
#include "sml.h"

/* Sets the join's rendezvous, secret and host tag. source names where the text came from. */
int token_parse(const char *text, const char *source, struct ipc_join *join);

/* With a fresh secret. host_tag may be 0. */
int token_make(const char *address, uint32_t host_tag, struct sml_token *token);
