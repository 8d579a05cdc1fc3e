/* SPDX-License-Identifier: Apache-2.0 */
/* SwitchML's UDP payload, the same in both directions, and the limits of its switch. */
#pragma once

#include <assert.h>
#include <stdint.h>

#define SWITCHML_MAX_WORKERS 32
#define SWITCHML_MAX_WORKERS_LARGE 16 /* with large packets */
#define SWITCHML_SLOTS 8192
#define SWITCHML_SMALL_ELEMENTS 64
#define SWITCHML_LARGE_ELEMENTS 256
#define SWITCHML_FIRST_PORT 48864
#define SWITCHML_PORTS 16
#define SWITCHML_CONTROLLER_PORT 50099

#define SWITCHML_KIND_TYPE 0x10
#define SWITCHML_KIND_SIZE_MASK 0x07
#define SWITCHML_POOL_SET 0x8000
#define SWITCHML_POOL_SLOT_MASK 0x3fff

/* Followed by the values, as big-endian 32-bit integers. */
struct switchml_header {
	uint8_t kind; /* SWITCHML_KIND_TYPE and a size code */
	uint8_t job;
	uint32_t packet_le;
	uint16_t pool_be; /* a slot and one of its two sets */
	int8_t exponents[2];
} __attribute__((packed));

static_assert(sizeof(struct switchml_header) == 10, "the wire format is fixed");

/* The most packets a thread that fit the switch, for one thread or more. */
static inline uint32_t
switchml_widest_window(uint32_t threads)
{
	/* The last thread's probe uses the slot after its window. */
	return (uint32_t)((SWITCHML_SLOTS - 1) / (2 * (uint64_t)threads - 1));
}

/* For the header and the controller alike. */
static inline uint8_t
switchml_size_code(uint32_t packet_elements)
{
	return packet_elements == SWITCHML_LARGE_ELEMENTS ? 3 : 1;
}

static inline uint32_t
switchml_payload_bytes(uint32_t packet_elements)
{
	return sizeof(struct switchml_header) + packet_elements * sizeof(int32_t);
}
