/* SPDX-License-Identifier: Apache-2.0 */
/*
 * sml: collective communication through the local smld daemon.
 *
 * Calls return 0 or a negative errno, and sml_last_error() then gives the cause. Any thread may
 * make any call, but a handle must not be closed while another thread uses it. Handles do not
 * survive fork(). The library installs no signal handler. Apart from sml_watchdog_abort(), it never
 * exits, and prints only one line, when it starts a private daemon.
 *
 *   -EINVAL        a bad argument; the group is unharmed
 *   -ENOMEM        the heap or a per-user limit is full; the group is unharmed
 *   -EAGAIN        sml_wait() or sml_test(): not finished yet; the request stays valid
 *   -EBUSY         sml_free() of a buffer that is in use
 *   -EMFILE        the process is out of descriptors
 *   -EIO           a device's driver refused the call; nothing was posted
 *   -ENOTSUP       a driver, daemon or library is too old for the call; nothing was posted
 *   -ECONNREFUSED  no daemon at the socket, or a daemon refused the join
 *   -EEXIST        the rank or the group's name is taken
 *   -ETIMEDOUT     a rank stayed late for longer than the group's timeout
 *   -ECONNRESET    a rank left or died, or a daemon stopped
 *   -EHOSTUNREACH  a host or the path to it is down
 *   -EPROTO        ranks disagree about a call or about the group
 *   -ECANCELED     a rank called sml_group_abort()
 *
 * Once an operation has failed its group stays failed, and the operation's output is unspecified.
 */
#ifndef SML_H
#define SML_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SML_VERSION "0.2.0"

typedef struct sml_client sml_client;
typedef struct sml_group sml_group;
typedef struct sml_request sml_request;

enum sml_dtype { SML_F32, SML_F64, SML_F16, SML_BF16, SML_I8, SML_U8, SML_I32, SML_I64 };

/* SML_AND, SML_OR and SML_XOR take integers only. */
enum sml_op { SML_SUM, SML_AVG, SML_MIN, SML_MAX, SML_PROD, SML_AND, SML_OR, SML_XOR };

/* How sums and averages travel. Other reductions and other types are always exact. */
enum sml_wire {
	SML_WIRE_DEFAULT, /* a call follows its group; a group follows $SML_WIRE, else is exact */
	SML_WIRE_EXACT,
	SML_WIRE_BF16, /* f32 in half the bytes; still accumulated in f32 */
	SML_WIRE_INT8, /* f32 and bf16 in 8.5 bits a value; the same */
};

/* Whether a group has its sums taken outside the training hosts. */
enum sml_offload {
	SML_OFFLOAD_DEFAULT,
	SML_OFFLOAD_OFF,
	SML_OFFLOAD_TRY,     /* when available; otherwise the hosts do the work */
	SML_OFFLOAD_REQUIRE, /* when unavailable the join fails */
};

/* The loaded library's version, which may be newer than SML_VERSION. */
const char *sml_version(void);

/* This thread's last failure as a full sentence, valid until its next failure. Never NULL. */
const char *sml_last_error(void);

/* ---- Clients and memory ---- */

/* socket_path NULL: $SML_SOCKET, else the installed service, else a private daemon. */
int sml_connect(const char *socket_path, sml_client **client);

/* Leaves the client's groups and frees its requests and sml_alloc() memory. Accepts NULL. */
void sml_disconnect(sml_client *client);

/* Memory that the daemon reads and writes in place, aligned to 64 bytes. Other memory is copied. */
int sml_alloc(sml_client *client, size_t bytes, void **buffer);

/* Accepts NULL. -EBUSY while an unfinished operation uses the buffer. */
int sml_free(sml_client *client, void *buffer);

/* ---- Groups ---- */

#define SML_TOKEN_BYTES 128

/* Says where a group meets and admits whoever holds it. Printable and NUL-terminated. */
struct sml_token {
	char text[SML_TOKEN_BYTES];
};

/* One rank creates a token, and any channel carries it to the others. */
int sml_token_create(sml_client *client, struct sml_token *token);

/* A zero field takes its value from the environment, else its default. Fields are only appended. */
struct sml_group_opts {
	size_t struct_size;	       /* from SML_GROUP_OPTS_INIT; 0 ends the struct at switchml */
	const char *name;	       /* UTF-8, at most 255 bytes; default: the launcher's job */
	int rank;		       /* used when size is set */
	int size;		       /* 0: rank and size come from the launcher */
	const char *rendezvous;	       /* "host" or "host:port" of any daemon */
	const struct sml_token *token; /* replaces rendezvous, which is then only a fallback */
	int timeout_ms;		       /* for the join and for a stalled call; 30 min; -1: none */
	enum sml_wire wire;
	enum sml_offload aggregators; /* default: $SML_AGGREGATORS, else try */
	enum sml_offload switchml;    /* default: $SML_SWITCHML, else off; changes f32 results */
};

/* clang-format off */
#define SML_GROUP_OPTS_INIT { sizeof(struct sml_group_opts), NULL, 0, 0, NULL, NULL, 0, \
	SML_WIRE_DEFAULT, SML_OFFLOAD_DEFAULT, SML_OFFLOAD_DEFAULT }
/* clang-format on */

/* Returns once every rank has joined and every data path is proved. opts may be NULL. */
int sml_group_join(sml_client *client, const struct sml_group_opts *opts, sml_group **group);

/*
 * Starts a join and returns. Until the request succeeds the group accepts only sml_group_abort()
 * and sml_group_leave(); it must be left even if the join fails.
 */
int sml_group_join_async(sml_client *client, const struct sml_group_opts *opts, sml_group **group,
			 sml_request **request);

/*
 * Waits for this rank's unfinished operations, then frees the group. Other ranks can finish every
 * operation that this one finished. Requests stay valid until they are waited for.
 */
int sml_group_leave(sml_group *group);

int sml_group_rank(const sml_group *group);
int sml_group_size(const sml_group *group);

/* How many daemons the group's ranks are attached to. */
int sml_group_hosts(const sml_group *group);

/* 0 while the group works on this rank, else the error that ended it. */
int sml_group_status(sml_group *group);

/*
 * Fails the group on every rank; reason, which may be NULL, becomes part of their errors. When it
 * returns, the buffers of this rank's operations are never written again, except by copies that
 * are already queued on a device stream; it waits up to a second for those.
 */
int sml_group_abort(sml_group *group, const char *reason);

/*
 * A collective: ranks of equal color form an independent group, ordered by key and then by rank.
 * A negative color gives *subgroup = NULL.
 */
int sml_group_split(sml_group *group, int color, int key, sml_group **subgroup);

/*
 * Called by every survivor of a failure. Forms a group of the ranks that have not left, died or
 * been excluded, in their old order. Exclude ranks that are alive but will not call, identically on
 * every survivor. The old group must still be left.
 */
int sml_group_shrink(sml_group *group, const int *exclude, int exclude_count, sml_group **shrunk);

/* ---- Collectives ----
 *
 * Every rank makes the same calls in the same order. With request NULL a call blocks; otherwise its
 * buffers belong to sml until the request finishes. A buffer marked [size] holds one run of count
 * elements per rank. A call is in place when in == out, or when the smaller buffer is this rank's
 * run of the larger; any other overlap is refused. Buffers that a rank does not use may be NULL.
 */

int sml_allreduce(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
		  enum sml_op op, sml_request **request);

/* out: on root only. */
int sml_reduce(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
	       enum sml_op op, int root, sml_request **request);

/* in [size]. */
int sml_reduce_scatter(sml_group *group, const void *in, void *out, size_t count,
		       enum sml_dtype dtype, enum sml_op op, sml_request **request);

/* in: on root only. */
int sml_broadcast(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
		  int root, sml_request **request);

/* out [size]. */
int sml_allgather(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
		  sml_request **request);

/* out [size], on root only. */
int sml_gather(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
	       int root, sml_request **request);

/* in [size], on root only. */
int sml_scatter(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
		int root, sml_request **request);

/* in [size], out [size]. */
int sml_alltoall(sml_group *group, const void *in, void *out, size_t count, enum sml_dtype dtype,
		 sml_request **request);

/*
 * Counts and offsets are in elements, one per rank, and are copied by the call. NULL offsets put
 * the runs end to end. Never in place.
 */
int sml_alltoallv(sml_group *group, const void *in, const size_t *in_counts,
		  const size_t *in_offsets, void *out, const size_t *out_counts,
		  const size_t *out_offsets, enum sml_dtype dtype, sml_request **request);

int sml_barrier(sml_group *group, sml_request **request);

/* ---- Send and receive ----
 *
 * These stand outside the order of collectives, and match in order per source, destination and tag.
 * A send finishes only after its receive has been posted.
 */

int sml_send(sml_group *group, const void *in, size_t count, enum sml_dtype dtype, int peer,
	     int tag, sml_request **request);

/*
 * The message may be shorter than count: *received gets its elements when the receive finishes.
 * With received NULL a shorter message is an error, as a longer one always is.
 */
int sml_recv(sml_group *group, void *out, size_t count, enum sml_dtype dtype, int peer, int tag,
	     size_t *received, sml_request **request);

/* As the peer of a receive. It is not -1, so that rank - 1 on rank 0 stays an error. */
#define SML_ANY_SOURCE INT32_MIN

/*
 * Receives from any rank. Unless source is NULL, *source gets the sender when the receive finishes.
 * A message goes to the earliest receive that fits its source and tag. Fails once every other rank
 * has left. -ENOTSUP, with the group unharmed, if a daemon or library in it is of release 0.1.0.
 */
int sml_recv_any(sml_group *group, void *out, size_t count, enum sml_dtype dtype, int tag,
		 int *source, size_t *received, sml_request **request);

/* ---- The general form, for device streams and per-call options ---- */

enum sml_collective {
	SML_ALLREDUCE,
	SML_REDUCE,
	SML_REDUCE_SCATTER,
	SML_BROADCAST,
	SML_ALLGATHER,
	SML_GATHER,
	SML_SCATTER,
	SML_ALLTOALL,
	SML_ALLTOALLV,
	SML_BARRIER,
	SML_SEND,
	SML_RECV,
};

enum sml_device {
	SML_DEVICE_AUTO, /* found from the pointers */
	SML_DEVICE_CPU,
	SML_DEVICE_CUDA,
	SML_DEVICE_ROCM,
};

/* Fields mean what the calls above say, and unused ones are ignored. Fields are only appended. */
struct sml_call {
	size_t struct_size; /* sizeof(struct sml_call); 0 ends the struct at stream */
	enum sml_collective collective;
	enum sml_dtype dtype;
	enum sml_op op;
	enum sml_wire wire;
	int root; /* or the peer of a send or receive */
	int tag;
	const void *in;
	void *out;
	size_t count;
	const size_t *in_counts;
	const size_t *in_offsets;
	const size_t *out_counts;
	const size_t *out_offsets;
	size_t *received;
	enum sml_device device;
	void *stream; /* a cudaStream_t or hipStream_t; NULL is the default stream */
	int *source;
};

/*
 * On device memory the operation starts after earlier work on the stream, and later work there sees
 * its result. With a request, the calling thread waits for neither.
 */
int sml_post(sml_group *group, const struct sml_call *call, sml_request **request);

/*
 * sml_post() and sml_wait() in one, for languages in which each call into C is costly. *request is
 * NULL afterwards, unless the time has run out.
 */
int sml_post_and_wait(sml_group *group, const struct sml_call *call, int timeout_ms,
		      sml_request **request);

/*
 * Keeps work that is queued after a failed device operation from running on its output. The stream
 * then waits until this rank aborts, shrinks or leaves the group, or sets expired to NULL. If it
 * still waits grace_ms after the failure, a library thread calls expired, which should end the
 * process and must not leave the group. Without a watchdog a failure releases the stream.
 */
int sml_group_set_watchdog(sml_group *group, int grace_ms, void (*expired)(const char *error));

/* For a program to pass as expired: prints the error on stderr, and ends the process by SIGABRT. */
void sml_watchdog_abort(const char *error);

/* ---- Requests ---- */

/*
 * timeout_ms -1: no limit. Returns -EAGAIN if the time runs out first. Any other value is the
 * operation's result, and the request has been freed.
 */
int sml_wait(sml_request *request, int timeout_ms);

/* sml_wait(request, 0). */
int sml_test(sml_request *request);

/*
 * How long this operation may stall before it fails the group, in place of the group's timeout.
 * 0: the group's again; -1: no limit. A daemon of release 0.1 keeps to the group's.
 */
int sml_set_timeout(sml_request *request, int timeout_ms);

/*
 * A descriptor that becomes readable when one of the group's requests finishes. Read 8 bytes to
 * clear it, then test the requests. It belongs to the group. Returns it, or a negative errno.
 */
int sml_group_fd(sml_group *group);

#ifdef __cplusplus
}
#endif

#endif
