/* SPDX-License-Identifier: Apache-2.0 */
/* For CUnit tests that script one fault. Deadlines are exact, since time is virtual. */
#pragma once

#include "blame.h"
#include "proto/link/wire.h"
#include "tests/unit/harness.h"
#include "util/util.h"

#include <errno.h>

#define PEER_TIMEOUT_NS (config_defaults.control.peer_timeout_ms * NS_PER_MS)
#define ALLREDUCE ((struct call){20000, .collective = COLLECTIVE_ALLREDUCE})

/* A job of `ops` all-reduces, with one rank on each of the listed nodes. It has not started. */
#define SUMS(cluster, name, ops, ...)                                                              \
	script_sums(cluster, name, ops, (const uint16_t[]){__VA_ARGS__},                           \
		    ARRAY_SIZE(((const uint16_t[]){__VA_ARGS__})))

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct job *script_sums(struct cluster *cluster, const char *name, uint32_t ops,
			const uint16_t *placement, uint32_t size);

/* A job with a rank on each of the first nodes, and no workload yet. */
struct job *script_job(struct cluster *cluster, const char *name, uint32_t hosts);

/* Running daemons with default settings; the last `aggregators` of them are spare hosts. */
struct cluster *script_cluster(uint32_t nodes, uint32_t aggregators, uint64_t seed);

/* The culprit never posts op 1. Runs the job until the others wait there and no packet flows. */
void script_stall(struct job *job, uint32_t culprit);
void script_release(struct job *job);

/*
 * Runs the job. Each rank that started and is not gone or frozen, but at least one, must fail
 * within_ns from now, with this code (0: a lost daemon's) and all these words.
 */
void script_expect_errors(struct job *job, uint64_t within_ns, int code, const char *const *words);

/* As cluster_close(), but leaves a large one to the process's exit, which takes far less time. */
void script_close(struct cluster *cluster);

/* Heals the cluster, checks that these hosts serve a new job, and closes it. */
void script_finish(struct job *job);
