/* SPDX-License-Identifier: Apache-2.0 */
/* The methods and messages of SwitchML's controller. Every field is a protobuf varint. */
#pragma once

#include <net/ethernet.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RPC_BROADCAST "/switchml_proto.Sync/Broadcast"
#define RPC_BARRIER "/switchml_proto.Sync/Barrier"
#define RPC_UDP_SESSION "/switchml_proto.Session/UdpSession"

/* Field numbers. A Broadcast's response holds the value, and a Barrier's is empty. */
enum { BROADCAST_VALUE = 1, BROADCAST_RANK, BROADCAST_WORKERS, BROADCAST_ROOT };
enum { BARRIER_WORKERS = 1 };
enum { SESSION_ID = 1, SESSION_RANK, SESSION_WORKERS, SESSION_MAC, SESSION_IP, SESSION_SIZE = 7 };
enum { SESSION_SWITCH_MAC = 2, SESSION_SWITCH_IP }; /* the response, after SESSION_ID */

#define RPC_FIELDS 8
#define RPC_MAX_ENCODED_BYTES (RPC_FIELDS * 11)

struct rpc_message {
	uint64_t fields[RPC_FIELDS]; /* by number; zero is not sent */
};

/* The body of a gRPC request or response: a prefix and one message. */
struct rpc_body {
	size_t bytes; /* may exceed what data holds, if too much has arrived */
	uint8_t data[1024];
};

size_t rpc_encode(const struct rpc_message *message, uint8_t out[RPC_MAX_ENCODED_BYTES]);

/* Skips unknown fields. False if malformed. */
bool rpc_decode(const uint8_t *data, size_t bytes, struct rpc_message *message);

void rpc_body_encode(const struct rpc_message *message, struct rpc_body *body);
bool rpc_body_decode(const struct rpc_body *body, struct rpc_message *message);
void rpc_body_append(struct rpc_body *body, const uint8_t *data, size_t bytes);

/* Moves as much as fits from the start of the body to out, and returns how many bytes. */
size_t rpc_body_take(struct rpc_body *body, uint8_t *out, size_t room);

uint64_t rpc_from_mac(const uint8_t mac[ETHER_ADDR_LEN]);
void rpc_to_mac(uint64_t field, uint8_t mac[ETHER_ADDR_LEN]);
