/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/packet/options.h"

#include "flow/compat.h"
#include "flow/sockopt.h"
#include "util/util.h"

#include <rte_kvargs.h>
#include <stdlib.h>
#include <unistd.h>

#define SLOT_OVERHEAD 96 /* the kernel's header in front of each frame in a ring, with padding */
#define MAX_SLOT_BYTES (64 * KIB)
#define RING_BYTES (8 * MIB)

static uint32_t
number(const struct rte_kvargs *given, const char *key, uint64_t otherwise)
{
	const char *text = rte_kvargs_get(given, key);

	return (uint32_t)(text != NULL ? strtoul(text, NULL, 10) : otherwise);
}

bool
packet_enlarge_receive_buffer(int fd)
{
	return sockopt_size_receive_buffer(fd, PACKET_RECEIVE_BUFFER_BYTES) >=
	       PACKET_RECEIVE_BUFFER_BYTES;
}

static bool
may_have_large_buffer(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool allowed = packet_enlarge_receive_buffer(fd);

	close(fd);
	return allowed;
}

/* Slots are a power of two, so they fill whole pages with no gaps and blocksz is not needed. */
static int
size_ring(const struct rte_kvargs *given, uint32_t mtu, struct tpacket_req *ring,
	  struct error *error)
{
	uint32_t needed = mtu + FRAME_MAX_LINK_BYTES + SLOT_OVERHEAD;
	uint32_t bytes = number(given, "framesz", needed);
	uint32_t per_block;

	if (bytes < needed || bytes > MAX_SLOT_BYTES)
		return error_set(error, -EINVAL,
				 "framesz=%u in port.device does not suit port.mtu = %u; leave "
				 "framesz out",
				 bytes, mtu);
	ring->tp_frame_size = rte_align32pow2(bytes);
	ring->tp_block_size = MAX(ring->tp_frame_size, (uint32_t)getpagesize());
	per_block = ring->tp_block_size / ring->tp_frame_size;
	ring->tp_block_nr = number(given, "framecnt", RING_BYTES / ring->tp_frame_size) / per_block;
	ring->tp_frame_nr = ring->tp_block_nr * per_block;
	return 0;
}

static int
read_arguments(const struct nic_config *config, const struct rte_kvargs *given,
	       struct packet_options *options, struct error *error)
{
	static const char *const keys[] = {"iface",   "gso",	  "qpairs", "qdisc_bypass",
					   "framesz", "framecnt", "blocksz"};
	bool gso_by_default = config->port.vlan == 0 && may_have_large_buffer();
	const char *gso = nic_argument(given, "gso", gso_by_default ? "1" : "0");
	uint32_t lcores = config->port.steering == STEERING_SINGLE ? 1 : config->lcores;
	uint32_t known = 0;

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		known += rte_kvargs_count(given, keys[i]);
	if (known < rte_kvargs_count(given, NULL))
		return error_set(
			error, -EINVAL,
			"port.device has an unknown argument; %s takes iface, gso, qpairs, "
			"qdisc_bypass, framesz, framecnt and blocksz",
			options->name);
	if (nic_interface_argument(given, "iface", options->interface, error) != 0)
		return error->code;
	if (options->interface[0] == '\0')
		return error_set(error, -EINVAL,
				 "port.device names no interface; write \"%s,iface=NAME\"",
				 options->name);
	options->gso = strcmp(gso, "1") == 0;
	if (!options->gso && strcmp(gso, "0") != 0)
		return error_set(error, -EINVAL, "port.device has gso=%s; write 0 or 1", gso);
	if (options->gso && config->port.vlan != 0)
		return error_set(error, -EINVAL,
				 "gso=1 writes no VLAN tags; leave port.vlan out, and give the "
				 "VLAN's own interface as iface");
	options->sockets = MIN(number(given, "qpairs", lcores), lcores);
	if (options->sockets == 0)
		return error_set(error, -EINVAL,
				 "qpairs in port.device is not 1 or more; leave it out");
	/* By default the interface's shaping applies to us too, and tcpdump sees our frames. */
	options->bypasses_qdisc = number(given, "qdisc_bypass", 0) != 0;
	return size_ring(given, config->port.mtu, &options->ring, error);
}

int
packet_options_parse(const struct nic_config *config, struct packet_options *options,
		     struct error *error)
{
	struct rte_kvargs *given = nic_parse_device(config->port.device, options->name, error);
	int result = given != NULL ? read_arguments(config, given, options, error) : error->code;

	rte_kvargs_free(given);
	return result;
}
