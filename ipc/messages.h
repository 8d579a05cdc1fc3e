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
#define IPC_DEFAULT_CONFIG "/etc/sml/smld.conf"
#define IPC_PRIVATE_PREFIX "@sml-private/" /* then the user id, "/" and a number for the job */
#define IPC_STATS_SUFFIX ".stats"	   /* appended to the socket's path */

#define IPC_MAX_RANKS 8192
#define IPC_NAME_BYTES 256
#define IPC_ADDRESS_BYTES 64 /* "a.b.c.d:port" or "[IPv6]:port" */
#define IPC_ADDRESS_CHARACTERS "0123456789abcdef.:[]"
#define IPC_SECRET_BYTES 33 /* 32 hexadecimal digits */
#define IPC_REASON_BYTES 256
#define IPC_MAX_COMMIT_BYTES (64 * MIB)

#define IPC_WRONG_ADDRESS_FIX                                                                      \
	"Set SML_SOCKET_IFNAME to the interface on which the hosts reach each other."

enum ipc_request_type {
	/* First on a connection. The reply passes the heap's memfd, then the doorbell's eventfd. */
	IPC_HELLO = 1,
	/* Lets operations use the heap up to the range's end, and maps the range in the daemon. */
	IPC_COMMIT,
	/* Gives back the heap from range.offset upward, whose contents are lost. */
	IPC_TRIM,
	/* Answered when the group has formed or cannot. Success passes the ipc_rings memfd. */
	IPC_JOIN,
	/* Answered once every lcore has let go. A pending join fails with -ECANCELED. */
	IPC_LEAVE,
	/* Fails the group, or its pending join, everywhere. Answered once its error is set. */
	IPC_ABORT,
	/* Answered once every rank has asked too, is gone or is excluded: says how to rejoin. */
	IPC_SURVIVORS,
	/* With IPC_CAN_RELEASE: gives back the range's whole granules until their next commit. */
	IPC_RELEASE,
};

/* A daemon says in its greeting what it has beyond the first release. */
enum ipc_feature {
	IPC_CAN_RELEASE = 1,
	IPC_IS_PRIVATE = 2,
	IPC_ANY_ADDRESS = 4,  /* it listens on every address, so the greeting's is a guess */
	IPC_SEALS = 8,	      /* every group that leaves its host is sealed */
	IPC_HAS_RACKS = 0x80, /* it knows IPC_JOIN_RACKS */
};

/* The values of enum sml_offload, with the default resolved. */
enum ipc_offload { IPC_OFFLOAD_OFF = 1, IPC_OFFLOAD_TRY, IPC_OFFLOAD_REQUIRE };

#define IPC_JOIN_RACKS 0x80 /* among a join's features: the rank asks to sum in racks */

/* Strings are NUL-terminated. */
struct ipc_join {
	uint32_t rank;
	uint32_t size;
	int32_t timeout_ms;  /* -1: none */
	uint8_t aggregators; /* enum ipc_offload */
	uint8_t switchml;
	char name[IPC_NAME_BYTES];
	/* A numeric address, or empty for this daemon. The port defaults to this daemon's. */
	char rendezvous[IPC_ADDRESS_BYTES];
	char secret[IPC_SECRET_BYTES]; /* empty: only the same user id may join */
	uint8_t features;	       /* the library's IPC_FEATURES, and IPC_JOIN_RACKS */
	/* Unless it is 0, the join fails with -ENXIO if no such host is at the rendezvous. */
	uint32_t host_tag;
};

#define IPC_MAX_LINKS 16

/* One of the daemon's ports. */
struct ipc_link {
	uint32_t speed_mbps; /* 0 if unknown */
	uint32_t domain;
	uint8_t bus, slot, function;
	uint8_t is_pci; /* if not, it has no such address */
};

/* All zeros if the daemon has none, or is of the first release. */
struct ipc_links {
	uint32_t count;
	struct ipc_link all[IPC_MAX_LINKS];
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
			uint32_t silence_ms;   /* no heartbeat for this long is a hang */
			uint64_t heap_bytes;   /* the memfd's fixed size; it starts as one hole */
			uint32_t shared_cores; /* nonzero: a spinning waiter must yield */
			char address[IPC_ADDRESS_BYTES]; /* where other daemons reach this one */
			uint32_t features;
			uint32_t host_tag; /* its network_host_tag() */
			struct ipc_links links;
		} hello;
		struct {
			uint32_t lanes;
			uint32_t hosts;
			uint32_t mark_bytes; /* a multiple of 128 */
			uint32_t min_window_bytes;
			uint32_t features;
			uint32_t first_lane;	  /* differs from group to group */
			uint32_t bytes_in_flight; /* that fill the longest path; 0 if unknown */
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
