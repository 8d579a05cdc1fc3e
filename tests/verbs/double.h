/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A stand-in for libibverbs, to link or to preload. A queue pair is a UDP socket: its number is the
 * port, and the last four bytes of a GID are the address. It aborts on what would harm a device.
 *
 * Preloaded, it has one RoCE device with the host's IPv4 address. $VERBS_DOUBLE is the number of
 * the fabric that it is wired to, and 0 for no device.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#define DOUBLE_DEVICES 4
#define DOUBLE_GIDS 8
#define DOUBLE_PKEYS 3
#define DOUBLE_MAX_WORK 4063 /* as on an E810 */

/* With one port. A test may change it while it is open. */
struct double_device {
	struct ibv_device device; /* without a name it is absent */
	struct ibv_port_attr port;
	struct ibv_gid_entry gids[DOUBLE_GIDS]; /* port_num 0 ends them */
	uint16_t pkeys[DOUBLE_PKEYS];
	uint32_t fabric;
	int open_errno, register_errno;
	_Atomic int resolve_errno;
	_Atomic bool resolves_slowly; /* making an address handle waits until this is cleared */
	bool is_stalled;	      /* sends stay queued */
	bool marks;		      /* it sets ECN's mark on what it sends */
	bool fails_next_send;	      /* which stops the queue pair */
	bool fails_next_reset;	      /* of a queue pair, which then stays as it was */
	bool has_event;

	/* What it has seen. */
	_Atomic int objects; /* that exist, of any kind */
	_Atomic int handles;
	uint16_t pkey_index;
	struct ibv_ah_attr last_route;
};

extern struct double_device double_devices[DOUBLE_DEVICES];

/* An active RoCE port with the four GIDs that Linux gives one IPv4 address. */
void double_add_roce(struct double_device *device, const char *name, const char *address);
void double_set_gid(struct double_device *device, uint32_t index, const char *address,
		    enum ibv_gid_type type);

/* Between the double's own files. */
void double_require(bool condition, const char *rule);
void *double_create(struct ibv_context *context, size_t bytes);
int double_destroy(struct ibv_context *context, void *object);
extern const struct ibv_context_ops double_data_path;

static inline struct double_device *
double_of(struct ibv_context *context)
{
	return (struct double_device *)context->device;
}
