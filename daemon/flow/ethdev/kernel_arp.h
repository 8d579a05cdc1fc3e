/* SPDX-License-Identifier: Apache-2.0 */
/*
 * ARP for a port that has its own address on a NIC that the kernel uses too. A flow rule would take
 * all ARP and cut the host off. So the kernel keeps it, and a thread reads copies and answers them.
 */
#pragma once

#include "flow/inet/inet.h"

struct kernel_arp;

int kernel_arp_start(struct inet_port *inet, const char *interface, struct kernel_arp **started,
		     struct error *error);
void kernel_arp_stop(struct kernel_arp *copier);
