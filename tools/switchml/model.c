/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/switchml/model.h"

#include "util/util.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define REPLY_TTL 64

struct worker {
	struct switchml_address address;
	uint32_t workers; /* as it registered; 0: no such rank */
};

struct set_state {
	uint32_t seen; /* a bit for each rank */
	uint8_t missing;
	int8_t exponents[2];
};

struct switch_model {
	struct switchml_address address;
	switch_emit *emit;
	void *context;
	struct worker workers[SWITCHML_MAX_WORKERS];
	struct set_state sets[SWITCHML_SLOTS][2];
	uint32_t sums[SWITCHML_SLOTS][2][SWITCHML_LARGE_ELEMENTS]; /* valid once `seen` is set */
};

struct switch_model *
switch_model_create(const struct switchml_address *address, switch_emit *emit, void *context)
{
	struct switch_model *model = calloc(1, sizeof(*model));

	if (model != NULL) {
		model->address = *address;
		model->emit = emit;
		model->context = context;
	}
	return model;
}

void
switch_model_destroy(struct switch_model *model)
{
	free(model);
}

const struct switchml_address *
switch_model_address(const struct switch_model *model)
{
	return &model->address;
}

void
switch_model_add_worker(struct switch_model *model, uint32_t rank, uint32_t workers,
			const struct switchml_address *address)
{
	if (rank == 0) {
		memset(model->workers, 0, sizeof(model->workers));
		memset(model->sets, 0, sizeof(model->sets));
	}
	model->workers[rank] = (struct worker){*address, workers};
}

static bool
is_address(const struct switchml_address *address, const uint8_t *mac, uint32_t ip_be)
{
	return address->ip == ntohl(ip_be) && memcmp(address->mac, mac, ETHER_ADDR_LEN) == 0;
}

static uint32_t
frame_elements(const struct switch_frame *frame)
{
	uint8_t code = frame->header.kind & SWITCHML_KIND_SIZE_MASK;

	if (code == switchml_size_code(SWITCHML_LARGE_ELEMENTS))
		return SWITCHML_LARGE_ELEMENTS;
	return code == switchml_size_code(SWITCHML_SMALL_ELEMENTS) ? SWITCHML_SMALL_ELEMENTS : 0;
}

static size_t
frame_bytes(const struct switch_frame *frame)
{
	return offsetof(struct switch_frame, header) +
	       switchml_payload_bytes(frame_elements(frame));
}

static uint32_t
frame_slot(const struct switch_frame *frame)
{
	return ntohs(frame->header.pool_be) & SWITCHML_POOL_SLOT_MASK;
}

static bool
frame_set(const struct switch_frame *frame)
{
	return ntohs(frame->header.pool_be) & SWITCHML_POOL_SET;
}

static bool
is_request(const struct switch_model *model, const struct switch_frame *frame, size_t bytes)
{
	return bytes >= offsetof(struct switch_frame, values_be) &&
	       frame->ethernet.ether_type == htons(ETHERTYPE_IP) &&
	       frame->ip.ihl == sizeof(frame->ip) / sizeof(uint32_t) &&
	       (ntohs(frame->ip.frag_off) & IP_OFFMASK) == 0 && frame->ip.protocol == IPPROTO_UDP &&
	       is_address(&model->address, frame->ethernet.ether_dhost, frame->ip.daddr) &&
	       (uint16_t)(ntohs(frame->udp.dest) - SWITCHML_FIRST_PORT) < SWITCHML_PORTS &&
	       frame_elements(frame) != 0 && bytes >= frame_bytes(frame) &&
	       frame_slot(frame) < SWITCHML_SLOTS;
}

/* Negative if the sender is no worker, or one that packets of this size cannot serve. */
static int
find_rank(const struct switch_model *model, const struct switch_frame *frame)
{
	int ranks = frame_elements(frame) == SWITCHML_LARGE_ELEMENTS ? SWITCHML_MAX_WORKERS_LARGE
								     : SWITCHML_MAX_WORKERS;

	for (int rank = 0; rank < ranks; rank++)
		if (model->workers[rank].workers != 0 &&
		    is_address(&model->workers[rank].address, frame->ethernet.ether_shost,
			       frame->ip.saddr))
			return rank;
	return -1;
}

static uint16_t
ip_checksum(struct iphdr ip)
{
	uint16_t words[sizeof(ip) / sizeof(uint16_t)];
	uint32_t sum = 0;

	ip.check = 0;
	memcpy(words, &ip, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		sum += words[i];
	sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t) ~(sum + (sum >> 16));
}

/* Headers come from the request that triggered the reply, whoever receives it. */
static void
reply(struct switch_model *model, const struct switch_frame *request, uint32_t ranks)
{
	uint32_t slot = frame_slot(request);
	bool set = frame_set(request);
	uint32_t elements = frame_elements(request);
	size_t bytes = frame_bytes(request);
	struct switch_frame frame = {
		.ethernet.ether_type = htons(ETHERTYPE_IP),
		.ip = {.version = IPVERSION,
		       .ihl = request->ip.ihl,
		       .tot_len = htons(bytes - offsetof(struct switch_frame, ip)),
		       .ttl = REPLY_TTL,
		       .protocol = IPPROTO_UDP,
		       .saddr = request->ip.daddr},
		.udp = {.source = request->udp.dest,
			.dest = request->udp.source,
			.len = htons(bytes - offsetof(struct switch_frame, udp))},
		.header = request->header,
	};

	memcpy(frame.ethernet.ether_shost, model->address.mac, ETHER_ADDR_LEN);
	frame.header.kind = SWITCHML_KIND_TYPE | switchml_size_code(elements);
	frame.header.pool_be &= htons(SWITCHML_POOL_SET | SWITCHML_POOL_SLOT_MASK);
	memcpy(frame.header.exponents, model->sets[slot][set].exponents,
	       sizeof(frame.header.exponents));
	for (uint32_t i = 0; i < elements; i++)
		frame.values_be[i] = htonl(model->sums[slot][set][i]);
	for (uint32_t rank = 0; rank < SWITCHML_MAX_WORKERS; rank++) {
		const struct worker *worker = &model->workers[rank];

		if (!(ranks >> rank & 1) || worker->workers == 0)
			continue;
		memcpy(frame.ethernet.ether_dhost, worker->address.mac, ETHER_ADDR_LEN);
		frame.ip.daddr = htonl(worker->address.ip);
		frame.ip.check = ip_checksum(frame.ip);
		model->emit(model->context, rank, &frame, bytes);
	}
}

static void
accumulate(struct set_state *state, uint32_t *sums, const struct switch_frame *frame, bool first)
{
	uint32_t elements = frame_elements(frame);

	for (size_t i = 0; i < ARRAY_SIZE(state->exponents); i++)
		if (first || frame->header.exponents[i] > state->exponents[i])
			state->exponents[i] = frame->header.exponents[i];
	for (uint32_t i = 0; i < elements; i++)
		sums[i] = (first ? 0 : sums[i]) + ntohl(frame->values_be[i]);
}

void
switch_model_receive(struct switch_model *model, const struct switch_frame *frame, size_t bytes)
{
	int rank = is_request(model, frame, bytes) ? find_rank(model, frame) : -1;
	struct set_state *state;
	uint32_t bit;

	if (rank < 0)
		return;
	bit = UINT32_C(1) << rank;
	state = &model->sets[frame_slot(frame)][frame_set(frame)];
	model->sets[frame_slot(frame)][!frame_set(frame)].seen &= ~bit;
	if (state->seen & bit) {
		if (state->missing == 0)
			reply(model, frame, bit);
		return;
	}
	accumulate(state, model->sums[frame_slot(frame)][frame_set(frame)], frame,
		   state->seen == 0);
	state->seen |= bit;
	state->missing = (state->missing == 0 ? model->workers[rank].workers : state->missing) - 1;
	if (state->missing == 0)
		reply(model, frame, UINT32_MAX);
}
