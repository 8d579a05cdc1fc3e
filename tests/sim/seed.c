/* SPDX-License-Identifier: Apache-2.0 */
#include "seed.h"

#include "blame.h"
#include "mishap.h"
#include "proto/link/wire.h"
#include "tests/unit/random.h"
#include "util/util.h"

#define QUIET_NS (3 * NS_PER_S)		/* after the last work, until all is acknowledged */
#define LAST_WORDS_NS (100 * NS_PER_MS) /* for a stopped or thawed daemon to catch up */

static struct scenario g_scenario;

static void
explain(void)
{
	scenario_print(&g_scenario);
}

static enum misconduct
misconduct_of(enum trouble trouble)
{
	static const enum misconduct misconducts[TROUBLE_COUNT] = {
		[TROUBLE_LATE_RANK] = MISCONDUCT_LATE,
		[TROUBLE_STUCK_RANK] = MISCONDUCT_STUCK,
		[TROUBLE_EARLY_LEAVE] = MISCONDUCT_LEAVES,
		[TROUBLE_MISMATCH] = MISCONDUCT_DIFFERS,
	};

	return misconducts[trouble];
}

/* On a network that loses much, the first packets after an outage may well be lost too. */
static void
survive_outage(const struct scenario *scenario)
{
	struct cluster *cluster = scenario->cluster;
	uint64_t timeout_ns = cluster->nodes[0].settings.control.peer_timeout_ms * NS_PER_MS;
	bool is_clean =
		cluster->conditions.loss_percent <= 1 && cluster->conditions.queue_packets > 4;
	uint32_t percent = random_between(&cluster->random, 1, is_clean ? 80 : 30);

	cluster_isolate(cluster, random_chance(&cluster->random, 50) ? scenario->node : ANY_NODE);
	cluster_run_for(cluster, timeout_ns * percent / 100);
	cluster->cut_count = 0;
}

static void
mend_nic(void *subject, uint64_t unused)
{
	struct nic *nic = subject;

	nic->is_down = nic->drops_sent = nic->drops_received = false;
}

static void
fail_nic(struct nic *nic)
{
	struct cluster *cluster = nic->node->cluster;
	uint32_t how = random_below(&cluster->random, 4);

	cluster_trace(cluster, "rail %u of %s dies", nic->index, nic->node->name);
	nic->is_down = how == 0;
	nic->drops_sent = how & 1;
	nic->drops_received = how & 2;
	if (random_chance(&cluster->random, 50)) {
		events_add(&cluster->events, random_below(&cluster->random, 500 * NS_PER_MS),
			   mend_nic, nic, 0);
	}
}

/* A second one may go while the first is being taken over, or after that has come back. */
static void
lose_aggregators(const struct scenario *scenario, struct job *job)
{
	struct cluster *cluster = scenario->cluster;
	uint64_t *random = &cluster->random;

	for (uint32_t left = random_between(random, 1, 2); left > 0; left--) {
		uint32_t victim = random_between(random, scenario->hosts, cluster->node_count - 1);

		job_run_packets(job, random_below(random, RANDOM_PICK(random, 10, 100, 1000)));
		mishap_strike(&cluster->nodes[victim], random_below(random, MISHAPS),
			      scenario->other_node);
		cluster_run_for(cluster, random_below(random, RANDOM_PICK(random, 1, 300, 6000)) *
						 NS_PER_MS);
		if (random_chance(random, 30)) {
			cluster_heal(cluster);
		}
	}
}

static void
strike(const struct scenario *scenario, struct job *job)
{
	struct cluster *cluster = scenario->cluster;
	struct rank *culprit = &job->ranks[scenario->rank];

	cluster_trace(cluster, "%s", trouble_names[scenario->trouble]);
	if (scenario->failing != NULL) {
		fail_nic(scenario->failing);
	} else if (scenario->trouble == TROUBLE_LOST_AGGREGATOR) {
		lose_aggregators(scenario, job);
	} else if (scenario->trouble == TROUBLE_OUTAGE) {
		survive_outage(scenario);
	} else if (scenario->trouble == TROUBLE_DEAD_DAEMON) {
		node_strike(&cluster->nodes[scenario->node], scenario->death);
	} else if (scenario->trouble == TROUBLE_PARTITION) {
		cluster_cut(cluster, (struct cut){scenario->node, scenario->other_node,
						  .traffic = scenario->traffic});
	} else if (scenario->trouble == TROUBLE_KILLED_RANK) {
		rank_exit(culprit);
	} else if (scenario->trouble == TROUBLE_ABORT && culprit->phase < PHASE_FINISHED) {
		rank_ask(culprit, (struct ipc_request){IPC_ABORT, .reason = ABORT_REASON});
	}
}

static void
check_rest(void *subject, uint64_t unused)
{
	const struct job *job = subject;
	struct cluster *cluster = job->cluster;

	if (job->unsettled == 0) {
		return;
	}
	if (cluster->last_sent_ns > cluster->last_work_ns + QUIET_NS) {
		cluster_broken(cluster, "packets keep flowing while all wait for a rank");
	}
	events_add(&cluster->events, NS_PER_S, check_rest, subject, 0);
}

/* Returns when the trouble struck. */
static uint64_t
run_with_trouble(const struct scenario *scenario, struct job *job)
{
	struct cluster *cluster = scenario->cluster;
	uint64_t *random = &cluster->random;
	uint64_t struck_ns;

	if (scenario->trouble == TROUBLE_NARROW_PATH) {
		cluster_cut(cluster,
			    (struct cut){scenario->node, scenario->other_node, TRAFFIC_DATA,
					 .above_bytes = scenario->narrow_bytes});
	}
	job_start(job);
	if (scenario->trouble == TROUBLE_LATE_RANK || scenario->trouble == TROUBLE_STUCK_RANK) {
		job_run_to(job, 0);
		check_rest(job, 0);
	} else if (!scenario->strikes_join) {
		job_run_to(job, random_below(random, job->workload.count));
	}
	if (scenario->trouble != TROUBLE_LOST_AGGREGATOR) {
		cluster_run_for(cluster, random_below(random, RANDOM_PICK(random, 50000, 1000000,
									  20000000, 100000000)));
	}
	struck_ns = cluster_now_ns(cluster);
	strike(scenario, job);
	job_run(job);
	return struck_ns;
}

/* Returns how many ranks failed. */
static uint32_t
judge(const struct scenario *scenario, const struct job *job, uint64_t struck_ns)
{
	bool loses_only_aggregator =
		scenario->trouble == TROUBLE_NARROW_PATH && scenario->node >= scenario->hosts;
	uint32_t failed = 0;

	for (const struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
		if (rank->phase == PHASE_FAILED) {
			blame_check(scenario, rank, struck_ns);
			failed++;
		}
	}
	if (failed == 0 && scenario->trouble >= TROUBLE_STUCK_RANK && !loses_only_aggregator) {
		cluster_broken(scenario->cluster, "the job succeeded, but had to fail");
	}
	return failed;
}

static void
run_short_job(struct job *job, struct totals *totals)
{
	workload_repeat(&job->workload, job->layout,
			(struct call){1000, .collective = COLLECTIVE_ALLREDUCE}, 0, 1,
			&job->cluster->random);
	job_complete(job);
	totals->results += job->results;
}

static void
add_idle_groups(const struct scenario *scenario, struct totals *totals)
{
	char name[16];

	for (uint32_t i = 0; i < scenario->idle_groups; i++) {
		struct job *job;

		snprintf(name, sizeof(name), "idle%u", i);
		job = job_create(scenario->cluster, name, scenario->placement, scenario->size);
		workload_repeat(&job->workload, job->layout,
				(struct call){3000, .collective = COLLECTIVE_ALLREDUCE}, 0, 1,
				&job->cluster->random);
		job->workload.lingers = true;
		job_complete(job);
		totals->results += job->results;
	}
	/* A path that has just been proved is not probed again, so it must not narrow yet. */
	if (scenario->idle_groups > 0 && scenario->trouble == TROUBLE_NARROW_PATH) {
		cluster_run_for(scenario->cluster, NS_PER_S);
	}
}

static void
shrink(const struct scenario *scenario, struct job *job, struct totals *totals)
{
	struct job *shrunk;

	cluster_run_for(scenario->cluster, LAST_WORDS_NS);
	shrunk = job_shrink(job, NO_RANK);
	for (const struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
		if (rank->phase == PHASE_FAILED && !rank->process->client.closed) {
			cluster_broken(scenario->cluster, "rank %u could not shrink: %s",
				       rank->number, rank->error.text);
		}
	}
	if (shrunk != NULL) {
		run_short_job(shrunk, totals);
	}
}

static bool
can_shrink(const struct scenario *scenario, const struct job *job)
{
	for (const struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
		if (!rank_has_joined(rank)) {
			return false;
		}
	}
	return scenario->trouble == TROUBLE_KILLED_RANK ||
	       scenario->trouble == TROUBLE_EARLY_LEAVE || scenario->trouble == TROUBLE_ABORT ||
	       scenario->trouble == TROUBLE_DEAD_DAEMON;
}

void
seed_run(uint64_t seed, uint32_t max_hosts, bool verbose, struct totals *totals)
{
	struct scenario *scenario = &g_scenario;
	struct cluster *cluster;
	struct job *job;
	uint32_t failed;

	scenario_choose(scenario, seed, max_hosts);
	cluster = scenario->cluster;
	cluster->verbose = verbose;
	cluster->explain = explain;
	if (random_chance(&cluster->random, 20) && (cluster_features(cluster) & FEATURE_SEALED)) {
		cluster_seal(cluster);
	}
	job = job_create(cluster, "job", scenario->placement, scenario->size);
	workload_choose(&job->workload, job->layout, misconduct_of(scenario->trouble),
			scenario->rank, scenario->trouble == TROUBLE_LOST_AGGREGATOR ? 70 : 30,
			&cluster->random);
	/* A receive from any rank rightly goes on waiting when one rank fails. */
	job->workload.any_source = scenario->trouble <= TROUBLE_OUTAGE;
	if (random_chance(&cluster->random, 10) && !cluster->sums_in_racks) {
		job->ranks[scenario->rank].join.features = 0; /* as the first release's library */
	}
	if (scenario->trouble == TROUBLE_STUCK_RANK) {
		job_set_timeout(job, STUCK_TIMEOUT_MS);
	} else if (scenario->strikes_join && scenario->trouble > TROUBLE_OUTAGE) {
		job_set_timeout(job, JOIN_TIMEOUT_MS);
	}
	if (verbose) {
		log_set_level(LEVEL_INFO);
		scenario_print(scenario);
		workload_print(&job->workload, stdout);
	}
	cluster_start(cluster);
	add_idle_groups(scenario, totals);
	failed = judge(scenario, job, run_with_trouble(scenario, job));
	if (failed > 0 && can_shrink(scenario, job) && random_chance(&cluster->random, 50)) {
		shrink(scenario, job, totals);
	}
	job_end(job);
	if (failed > 0) {
		cluster_heal(cluster);
		cluster_run_for(cluster, LAST_WORDS_NS);
		run_short_job(job_create(cluster, "job", scenario->placement, scenario->size),
			      totals);
	}
	totals->runs[scenario->trouble]++;
	totals->most_hosts = MAX(totals->most_hosts, scenario->hosts);
	totals->results += job->results;
	totals->errors += failed;
	totals->packets += cluster->packets;
	cluster_close(cluster);
}
