/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Messages on the daemon's SOCK_SEQPACKET socket. The client sends a struct ipc_request and gets
 * one struct ipc_reply with the same id. Replies may come out of order; nothing is sent unasked.
 *
 * Whatever the version, both structs keep the fields before their unions, and IPC_HELLO its own.
 */
#pragma once

#include "ipc/rings.h"

#include <string.h>

#define IPC_VERSION_MIN 1
#define IPC_VERSION 1

#define IPC_DEFAULT_SOCKET "/run/sml/smld.sock"
#define IPC_STATS_SUFFIX ".stats" /* appended to the socket's path */

#define IPC_MAX_RANKS 8192
#define IPC_NAME_BYTES 256
#define IPC_ADDRESS_BYTES 64 /* "a.b.c.d:port" */
#define IPC_SECRET_BYTES 33  /* 32 hexadecimal digits */
#define IPC_REASON_BYTES 256
#define IPC_MAX_COMMIT_BYTES (UINT64_C(64) << 20)

enum ipc_request_type {
	/* First on a connection. The reply passes the heap's memfd, then the doorbell's eventfd. */
	IPC_HELLO = 1,
	/* Lets operations use the heap up to the range's end, and maps the range in the daemon. */
	IPC_COMMIT,
	/* Gives back the heap from range.offset upward to the user's quota. */
	IPC_TRIM,
	/* Answered when the group has formed or cannot. Success passes the ipc_rings memfd. */
	IPC_JOIN,
	/* Answered once every lcore has let go. A pending join fails with -ECANCELED. */
	IPC_LEAVE,
	/* Fails the group, or its pending join, everywhere. Answered once ipc_rings.error is set.
	 */
	IPC_ABORT,
	/* Answered once every rank has asked too, is gone or is excluded: says how to rejoin. */
	IPC_SURVIVORS,
};

/* The values of enum sml_offload, with the default resolved. */
enum ipc_offload { IPC_OFFLOAD_OFF = 1, IPC_OFFLOAD_TRY, IPC_OFFLOAD_REQUIRE };

/* Strings are NUL-terminated. */
struct ipc_join {
	uint32_t rank;
	uint32_t size;
	int32_t timeout_ms;  /* -1: none */
	uint8_t aggregators; /* enum ipc_offload */
	uint8_t switchml;
	char name[IPC_NAME_BYTES];
	char rendezvous[IPC_ADDRESS_BYTES]; /* numeric; no port: this daemon's; empty: this daemon
					     */
	char secret[IPC_SECRET_BYTES];	    /* empty: only the same user id may join */
};

struct ipc_request {
	uint32_t type;
	uint32_t id;
	uint32_t member; /* the client's own number for a group, unique on its connection */
	union {
		struct {
			uint32_t version_min;
			uint32_t version_max;
		} hello;
		struct {
			uint64_t offset;
			uint64_t bytes;
		} range;
		struct ipc_join join;
		char reason[IPC_REASON_BYTES];
		uint8_t excluded[IPC_MAX_RANKS / 8]; /* rank r is bit r % 8 of byte r / 8 */
	};
};

struct ipc_reply {
	uint32_t id; /* 0 when the connection itself is refused */
	int32_t error;
	char error_text[IPC_ERROR_BYTES];
	union {
		struct {
			uint32_t version;
			uint32_t silence_ms;   /* a heartbeat unchanged for this long: the daemon
						  hangs */
			uint64_t heap_bytes;   /* the memfd's fixed size; it starts as one hole */
			uint32_t shared_cores; /* nonzero: a spinning waiter must yield */
			char address[IPC_ADDRESS_BYTES]; /* where other daemons reach this one */
		} hello;
		struct {
			uint32_t lanes;
			uint32_t hosts;
			uint32_t mark_bytes; /* a multiple of 128 */
			uint32_t min_window_bytes;
		} joined;
		struct ipc_join survivors;
	};
};

/* Unlike an initializer, clears the whole union, so that no stale byte reaches a client. */
static inline void
ipc_reply_init(struct ipc_reply *reply, uint32_t id)
{
	memset(reply, 0, sizeof(*reply));
	reply->id = id;
}
