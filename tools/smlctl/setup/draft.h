/* SPDX-License-Identifier: Apache-2.0 */
/* A configuration file while set-up plans its changes, each of which is kept for teardown. */
#pragma once

#include "tools/smlctl/host/network.h"
#include "tools/smlctl/setup/record.h"
#include "tools/smlctl/setup/request.h"

struct draft {
	const struct record *record;
	const struct request *request;
	const struct network *network; /* NULL for a removal */
	const char *text;
	json_t *values; /* of the file, less what was meant for another device */
	json_t *keys;
};

/* A NULL literal removes the key. `values` keeps what the file said before. */
void draft_set(struct draft *draft, const char *key, const char *literal);
bool draft_has(const struct draft *draft, const char *key);

/* In the section of the record's port. */
const char *draft_port_key(const struct draft *draft, const char *name);

/* Whether the text still has the value that set-up gave the key. */
bool key_is_ours(const json_t *keys, const char *text, const char *key);

const char *literal_of(const json_t *change, const char *side); /* or NULL */
const char *quoted(const char *text);				/* NULL stays NULL */
