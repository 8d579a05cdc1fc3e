/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Whether an lcore should pack. Packing pays while the network limits, and costs while a CPU does,
 * which may be a peer's or one that several programs share. So an lcore with time to spare or
 * a full link tries it, and goes on for as long as it moves more data than it did without.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. Rates are in bytes a nanosecond. */
struct packing {
	uint64_t busy_ns;  /* the lcore keeps it up to date */
	double link_rate;  /* likewise the links, with the slower NIC's speed */
	double share_rate; /* and the lcore's part of that */
	bool on;

	/* The window being measured. It counts only time in which data was in flight. */
	uint64_t window_ns;
	uint64_t acked_bytes;
	uint64_t offered_bytes; /* of blocks, before packing */
	uint64_t saved_bytes;
	uint64_t last_ack_ns;
	uint64_t busy_before_ns;

	double plain_rate; /* what the network carries; 0 before the first window */
	uint32_t windows;  /* since the last switch */
	uint32_t slower;   /* windows in a row that gained nothing */
	uint32_t steady;   /* plain windows in a row at the link's speed */
	uint32_t pause;	   /* windows to stay off */
	uint32_t recheck;  /* windows to stay on while the network is not full */

	uint32_t skipped, to_skip; /* blocks, after some that did not shrink */
};

void packing_on_ack(struct packing *packing, uint32_t bytes, uint64_t sent_ns, uint64_t now_ns);

/* Whether unpacked data comes near the link's speed, without going beyond it. */
bool packing_link_is_loaded(const struct packing *packing);

/* False for a while after blocks that did not shrink. Each call counts as one block. */
bool packing_should_try(struct packing *packing);
void packing_note_try(struct packing *packing, bool shrank);
