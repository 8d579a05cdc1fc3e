/* SPDX-License-Identifier: Apache-2.0 */
/* How a lane's window of packets divides among its links. */
#pragma once

#include "plan/layout.h"

struct link_window {
	uint32_t credit;  /* packets for each busy stream, unless its sender asks for more */
	uint32_t floor;	  /* packets that a short path which loses nothing takes without pacing */
	double nic_rate;  /* its lcore's part of this host's NIC */
	double link_rate; /* of the slower NIC, in bytes a nanosecond */
	uint32_t senders; /* that have such a part */
	bool is_aside;	  /* it has no part in an all-reduce, and gets credit only when used */
	uint32_t streams; /* that share the lane's buffers while a collective runs */
};

struct link_window window_of_link(const struct group_layout *layout, uint32_t node, uint32_t lane,
				  uint32_t window);
