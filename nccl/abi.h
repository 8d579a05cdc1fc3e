/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What NCCL and RCCL expect of a network plugin, declared here so that it builds without them.
 * Every release from 2.18 to 2.30 reads version 6, and from 2.20 prefers version 8.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define NCCL_HANDLE_BYTES 128
#define NCCL_HOST_POINTERS 1

enum nccl_result {
	NCCL_SUCCESS = 0,
	NCCL_SYSTEM_ERROR = 2,
	NCCL_INVALID_ARGUMENT = 4,
	NCCL_REMOTE_ERROR = 6,
};

enum nccl_type {
	NCCL_I8,
	NCCL_U8,
	NCCL_I32,
	NCCL_U32,
	NCCL_I64,
	NCCL_U64,
	NCCL_F16,
	NCCL_F32,
	NCCL_F64,
	NCCL_BF16,
};

enum nccl_op { NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN };

enum { NCCL_LOG_WARN = 2, NCCL_LOG_INFO = 3 };
enum { NCCL_LOG_INIT = 0x1, NCCL_LOG_NET = 0x10 };

typedef void (*nccl_logger)(int level, unsigned long subsystems, const char *file, int line,
			    const char *format, ...);

struct nccl_properties_v6 {
	const char *name;
	const char *pci_path;
	uint64_t guid;
	int pointers;
	int speed_mbps;
	int port;
	float latency_us;
	int max_comms;
	int max_receives;
};

struct nccl_properties_v8 {
	const char *name;
	const char *pci_path;
	uint64_t guid;
	int pointers;
	int registration_is_global;
	int speed_mbps;
	int port;
	float latency_us;
	int max_comms;
	int max_receives;
	int device_type;
	int device_version;
};

struct nccl_part {
	void *region;
	void *address;
	uint32_t bytes;
};

/* The runs of functions that the tables have in common. */

#define NCCL_DEVICE_FUNCTIONS(properties)                                                          \
	const char *name;                                                                          \
	enum nccl_result (*init)(nccl_logger logger);                                              \
	enum nccl_result (*devices)(int *count);                                                   \
	enum nccl_result (*get_properties)(int device, struct properties *found);                  \
	enum nccl_result (*listen)(int device, void *handle, void **listener)

#define NCCL_MEMORY_FUNCTIONS(size_type)                                                           \
	enum nccl_result (*register_memory)(void *comm, void *data, size_type bytes, int type,     \
					    void **region);                                        \
	enum nccl_result (*register_dmabuf)(void *comm, void *data, size_t bytes, int type,        \
					    uint64_t offset, int fd, void **region);               \
	enum nccl_result (*deregister_memory)(void *comm, void *region)

#define NCCL_TRANSFER_FUNCTIONS                                                                    \
	enum nccl_result (*isend)(void *comm, void *data, int bytes, int tag, void *region,        \
				  void **request);                                                 \
	enum nccl_result (*irecv)(void *comm, int count, void **data, int *bytes, int *tags,       \
				  void **regions, void **request);                                 \
	enum nccl_result (*iflush)(void *comm, int count, void **data, int *bytes, void **regions, \
				   void **request);                                                \
	enum nccl_result (*test)(void *request, int *done, int *bytes);                            \
	enum nccl_result (*close_send)(void *comm);                                                \
	enum nccl_result (*close_receive)(void *comm);                                             \
	enum nccl_result (*close_listener)(void *listener)

#define NCCL_GROUP_FUNCTIONS                                                                       \
	enum nccl_result (*connect)(void *handles[], int size, int rank, void *listener,           \
				    void **comm);                                                  \
	enum nccl_result (*reduce_support)(enum nccl_type type, enum nccl_op op, int *supported)

#define NCCL_GROUP_END_FUNCTIONS                                                                   \
	enum nccl_result (*iflush)(void *comm, void *data, int bytes, void *region,                \
				   void **request);                                                \
	enum nccl_result (*test)(void *request, int *done, int *bytes);                            \
	enum nccl_result (*close)(void *comm);                                                     \
	enum nccl_result (*close_listener)(void *listener)

struct nccl_net_v6 {
	NCCL_DEVICE_FUNCTIONS(nccl_properties_v6);
	enum nccl_result (*connect)(int device, void *handle, void **comm);
	enum nccl_result (*accept)(void *listener, void **comm);
	NCCL_MEMORY_FUNCTIONS(int);
	NCCL_TRANSFER_FUNCTIONS;
};

struct nccl_net_v8 {
	NCCL_DEVICE_FUNCTIONS(nccl_properties_v8);
	enum nccl_result (*connect)(int device, void *handle, void **comm, void **offload);
	enum nccl_result (*accept)(void *listener, void **comm, void **offload);
	NCCL_MEMORY_FUNCTIONS(size_t);
	NCCL_TRANSFER_FUNCTIONS;
	enum nccl_result (*get_device_region)(void *comm, void *region, void **device_region);
	enum nccl_result (*irecv_consumed)(void *comm, int count, void *request);
};

struct nccl_collnet_v6 {
	NCCL_DEVICE_FUNCTIONS(nccl_properties_v6);
	NCCL_GROUP_FUNCTIONS;
	NCCL_MEMORY_FUNCTIONS(int);
	enum nccl_result (*iallreduce)(void *comm, void *in, void *out, int count,
				       enum nccl_type type, enum nccl_op op, void *in_region,
				       void *out_region, void **request);
	NCCL_GROUP_END_FUNCTIONS;
};

struct nccl_collnet_v8 {
	NCCL_DEVICE_FUNCTIONS(nccl_properties_v8);
	NCCL_GROUP_FUNCTIONS;
	NCCL_MEMORY_FUNCTIONS(size_t);
	enum nccl_result (*iallreduce)(void *comm, void *in, void *out, int count,
				       enum nccl_type type, enum nccl_op op, void *in_region,
				       void *out_region, void **request);
	enum nccl_result (*iallgather)(void *comm, void *in, int part_count, struct nccl_part *out,
				       size_t rank_bytes, size_t window_offset, size_t window_bytes,
				       void *in_region, void **request);
	enum nccl_result (*ireducescatter)(void *comm, int part_count, struct nccl_part *in,
					   void *out, size_t rank_bytes, size_t window_offset,
					   size_t window_bytes, enum nccl_type type,
					   enum nccl_op op, void *out_region, void **request);
	NCCL_GROUP_END_FUNCTIONS;
};
