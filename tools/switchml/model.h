/* SPDX-License-Identifier: Apache-2.0 */
/* The data plane of SwitchML's P4 program, in software: Ethernet frames in and out, and no I/O. */
#pragma once

#include "switchml/session.h"
#include "switchml/wire.h"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stddef.h>

struct switch_frame {
	struct ether_header ethernet;
	struct iphdr ip;
	struct udphdr udp;
	struct switchml_header header;
	uint32_t values_be[SWITCHML_LARGE_ELEMENTS]; /* or only the first 64 */
} __attribute__((packed));

struct switch_model;

typedef void switch_emit(void *context, uint32_t rank, const struct switch_frame *frame,
			 size_t bytes);

/* NULL if out of memory. */
struct switch_model *switch_model_create(const struct switchml_address *address, switch_emit *emit,
					 void *context);
void switch_model_destroy(struct switch_model *model);

const struct switchml_address *switch_model_address(const struct switch_model *model);

/* Rank 0 first erases all workers and registers. The rank and workers are within the limits. */
void switch_model_add_worker(struct switch_model *model, uint32_t rank, uint32_t workers,
			     const struct switchml_address *address);

/* Ignores all but requests from registered workers. Like the real switch, it checks no checksum. */
void switch_model_receive(struct switch_model *model, const struct switch_frame *frame,
			  size_t bytes);
