/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Writes pcapng with one Ethernet interface. libpcap cannot write the format, and DPDK's writer
 * needs a running EAL. Errors are left in the stream, for ferror().
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct pcapng_frame {
	uint64_t unix_ns;
	const uint8_t *data;
	uint32_t bytes;
	uint32_t wire_bytes;
	uint32_t queue;
	bool sent;
};

void pcapng_begin(FILE *file, const char *interface, uint32_t snap_bytes);
void pcapng_add(FILE *file, const struct pcapng_frame *frame);
void pcapng_end(FILE *file, uint64_t unix_ns, uint64_t dropped_frames);
