/* SPDX-License-Identifier: Apache-2.0 */
/* What the SwitchML unit tests share: a worker thread on plain arrays, and the stock captures. */
#pragma once

#include "switchml/worker.h"
#include "tools/switchml/model.h"

#include <stdio.h>

#define RIG_WORKER_PORT 4000

struct rig_thread {
	struct switchml_thread_stats stats;
	struct switchml_worker *worker;
	uint32_t rank;
	uint32_t thread;
	uint32_t *data;	   /* summed in place */
	uint64_t readable; /* elements of data */
	bool out_of_packets;
	void (*sent)(struct rig_thread *thread, const struct switch_frame *frame, size_t bytes);
	void *context;
	struct packet packet;
	struct switch_frame frame;
};

struct capture {
	const char *name;
	struct switchml_shape shape;
};

#define CAPTURE_COUNT 3

extern const struct capture captures[CAPTURE_COUNT];
extern const struct switchml_address rig_switch;

struct switchml_address rig_address(uint32_t rank);

/* Set rank, thread and sent first. */
void rig_thread_open(struct rig_thread *thread, const struct switchml_shape *shape);
int rig_thread_receive(struct rig_thread *thread, const struct switch_frame *frame, size_t bytes,
		       uint64_t now_ns);

/* A switch with all of the shape's workers registered. */
struct switch_model *rig_switch_open(const struct switchml_shape *shape, switch_emit *emit,
				     void *context);

/* NULL if there is no such file. */
FILE *capture_open(const struct capture *capture, const char *file);

/* The bits of an element of the stock client's input. */
uint32_t capture_input(uint32_t job, enum switchml_type type, uint32_t rank, uint32_t index);
