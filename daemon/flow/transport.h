/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A way to move datagrams between daemons. There is one transport for each NIC, with one queue for
 * each lcore. Queue q receives lane n where n % queues == q, however the NIC spread the frames.
 * This header needs no DPDK, so the simulator can be a transport too.
 */
#pragma once

#include "config/settings.h"
#include "util/endpoint.h"
#include "util/error.h"
#include "util/packet.h"

#define MAC_BYTES 6
#define TRANSPORT_BURST 32

struct path; /* a transport's own record of how to reach one endpoint */

/* Each transport embeds these two in structs of its own. */
struct transport {
	const struct transport_ops *ops;
};

struct transport_queue {
	const struct transport_ops *ops;
	uint64_t received_ns; /* when it last read packets, so that none arrived later */
};

struct transport_info {
	struct endpoint endpoint; /* without an address if it listens on every one */
	char device[64];
	char driver[32];
	char firmware[64];	  /* "" if unknown */
	const char *dpdk;	  /* its name and release; NULL in the simulator */
	const char *steering;	  /* as named in the configuration */
	char steering_notes[512]; /* why each better kind of steering failed */
	uint32_t queues;	  /* of the device */
	uint8_t mac[MAC_BYTES];
	uint32_t mtu;
	uint32_t speed_mbps; /* configured, else reported; 0 if unknown */
	bool link_up;
	bool sleeps_on_interrupts;
	bool zero_copy;		/* a packet with an external payload saves a copy */
	bool address_conflict;	/* another host has lately claimed our address */
	uint32_t receive_bytes; /* payload that can wait for a lane without loss; 0: any */
	uint32_t buffer_bytes;
	uint32_t buffers;	     /* in all pools */
	uint32_t buffers_free;	     /* now, caches included */
	uint32_t buffers_reservable; /* how many each lcore may hold without starving its queue */
};

struct queue_stats {
	uint64_t rx_packets, rx_bytes; /* datagrams given to the lcore; bytes of whole frames */
	uint64_t tx_packets, tx_bytes;
	uint64_t rx_handed_over;  /* arrived here, and passed to another lcore */
	uint64_t rx_foreign;	  /* not for our address or ports */
	uint64_t rx_malformed;	  /* bad lengths or checksums, fragments */
	uint64_t rx_dropped;	  /* a full hand-over ring */
	uint64_t rx_test_dropped; /* testing.loss_percent */
	uint64_t tx_dropped;	  /* a full queue, a link that is down or an unresolved next hop */
};

struct transport_stats {
	struct queue_stats total;
	struct queue_stats queue[SETTINGS_MAX_LCORES];
	uint64_t nic_missed, nic_no_buffer, nic_rx_errors, nic_tx_errors;
	uint64_t link_changes, resets;
};

/* Where one packet goes. */
struct destination {
	const struct path *path;
	uint32_t lane;
	uint32_t flow; /* any number; packets that share it take one route through the network */
};

/* A frame as the device gave or took it, so a checksum that the NIC fills in is not there yet. */
struct captured_frame {
	uint64_t unix_ns;
	const uint8_t *data; /* valid during the callback */
	uint32_t bytes;
	uint32_t wire_bytes;
	uint32_t queue;
	bool sent;
};

typedef void captured_frame_fn(void *context, const struct captured_frame *frame);

struct transport_ops {
	/* ---- The control thread ---- */

	/* After the lcores have stopped. */
	void (*close)(struct transport *transport);

	/* Every 100 ms: follows the link, reconnects, and recovers from a device reset. */
	void (*maintain)(struct transport *transport);

	void (*get_info)(struct transport *transport, struct transport_info *info);
	void (*get_stats)(struct transport *transport, struct transport_stats *stats);
	struct transport_queue *(*get_queue)(struct transport *transport, uint32_t lcore);

	/*
	 * NULL unless the transport can listen on every address. The MTU to tell peers that reach
	 * it at this one. MTUs allow for IPv4's header, so it is less for IPv6.
	 */
	uint32_t (*path_mtu)(struct transport *transport, const struct ip_address *local);

	/*
	 * Resolves the next hop in the background. Fails when there is no route or no room.
	 * switch_mac is NULL for a daemon. A switch has one port for all lanes, and hears from each
	 * lane's own port in nic_config's switch_ports.
	 */
	int (*open_path)(struct transport *transport, const struct endpoint *endpoint,
			 const uint8_t *switch_mac, struct path **path, struct error *error);

	/* Once no lcore sends to it any more. */
	void (*close_path)(struct transport *transport, struct path *path);

	/* 0 if the link is up and exactly one host answers for the next hop; otherwise explains. */
	int (*check_path)(struct transport *transport, const struct path *path,
			  struct error *error);

	/* Copies the first snap_bytes (0: all) of each frame. -EBUSY while another capture runs. */
	int (*start_capture)(struct transport *transport, uint32_t snap_bytes, struct error *error);

	/*
	 * Passes up to max_frames to take(), oldest first, and returns how many. *dropped becomes
	 * the number of frames that this capture has had no room for.
	 */
	uint32_t (*drain_capture)(struct transport *transport, uint32_t max_frames,
				  captured_frame_fn *take, void *context, uint64_t *dropped);
	void (*stop_capture)(struct transport *transport);

	/* ---- The queue's own lcore ---- */

	/* NULL if none is free. Its data lies 42 bytes past a multiple of 32. */
	struct packet *(*alloc)(struct transport_queue *queue);
	void (*free)(struct transport_queue *queue, struct packet *packet);

	/*
	 * Stores up to TRANSPORT_BURST checked datagrams, which the caller then owns, and returns
	 * how many. *saw_frames says whether anything arrived, such as ARP or another lcore's
	 * datagram. It may move the data of lent packets that the caller still holds.
	 */
	uint32_t (*receive)(struct transport_queue *queue, struct packet **packets, uint64_t now_ns,
			    bool *saw_frames);

	/*
	 * Queues a packet from alloc(), at most once; like any network it may drop it. With keep,
	 * the caller may go on reading the payload and must free the packet. Only kept and small
	 * packets are joined into large frames, so that a probe passes or fails by its own size. An
	 * external payload is read until the next flush().
	 */
	void (*send)(struct transport_queue *queue, struct packet *packet,
		     const struct destination *to, bool keep);
	void (*flush)(struct transport_queue *queue);

	/*
	 * To sleep: add wake_fd() to a poll set once. Before each sleep call arm(), which returns
	 * true if every arrival will make the descriptor readable; receive once more; sleep;
	 * disarm().
	 */
	int (*wake_fd)(struct transport_queue *queue);
	bool (*arm)(struct transport_queue *queue);
	void (*disarm)(struct transport_queue *queue);
};
