/* SPDX-License-Identifier: Apache-2.0 */
/* The commands that change a running daemon: drain, resume and log-level. */
#include "tools/smlctl/observe/view.h"
#include "tools/smlctl/observe/waiting.h"
#include "tools/smlctl/observe/words.h"

#include "ipc/clock.h"

#define POLL_SECONDS 0.2
#define MAX_TIMEOUT_SECONDS 1e8

static bool
is_idle(const json_t *reply)
{
	const json_t *work = json_object_get(reply, "work");

	return real_of(work, "groups") + real_of(work, "joins") + real_of(work, "rendezvous") == 0;
}

static struct words
of_work(const json_t *reply)
{
	const json_t *work = json_object_get(reply, "work");
	struct words words;

	snprintf(words.text, sizeof(words.text), "%s and %s",
		 of_things(real_of(work, "groups"), "group").text,
		 of_things(real_of(work, "joins") + real_of(work, "rendezvous"), "pending join")
			 .text);
	return words;
}

static void
show_draining(const json_t *reply)
{
	if (!flag_of(reply, "draining")) {
		print_line("The daemon takes new jobs.");
	} else if (is_idle(reply)) {
		print_line("The daemon is idle, and refuses new jobs until 'smlctl resume'.");
	} else {
		print_line("The daemon refuses new jobs, and still has %s.", of_work(reply).text);
	}
	fflush(stdout);
}

/* Polls with "status". Repeating "drain" would undo another operator's resume. */
static int
wait_until_idle(struct stats *stats, double timeout_s, json_t *reply)
{
	uint64_t deadline_ns = clock_now_ns() + (uint64_t)(timeout_s * NS_PER_S);

	while (!is_idle(reply)) {
		json_t *now;
		int status;

		if (clock_now_ns() >= deadline_ns) {
			return fail(
				EXIT_FAILED,
				"after %g s the daemon still has %s; it goes on refusing new jobs.",
				timeout_s, of_work(reply).text);
		}
		pause_for(POLL_SECONDS);
		status = stats_ask_status(stats, &now);
		if (status != EXIT_OK) {
			return status;
		}
		json_object_update_existing(reply, now);
		json_decref(now);
		if (!flag_of(reply, "draining")) {
			return fail(EXIT_FAILED, "someone told the daemon to take new jobs again.");
		}
	}
	return EXIT_OK;
}

static int
drain(const struct invocation *invocation, struct stats *stats, double timeout_s)
{
	bool if_idle = option_given(invocation, "if-idle");
	json_t *reply;
	int status = stats_ask(stats, json_pack("{ss sb}", "command", "drain", "if_idle", if_idle),
			       STATS_TIMEOUT_MS, &reply);

	if (status != EXIT_OK) {
		return status;
	}
	if (if_idle && !is_idle(reply)) {
		status = fail(EXIT_REFUSED, "the daemon has %s, so nothing was changed.",
			      of_work(reply).text);
	} else if (option_given(invocation, "wait") && !is_idle(reply)) {
		if (!invocation->json) {
			show_draining(reply);
		}
		status = wait_until_idle(stats, timeout_s, reply);
	}
	if (status == EXIT_OK) {
		(invocation->json ? print_json : show_draining)(reply);
	}
	json_decref(reply);
	return status;
}

static int
run_drain(const struct invocation *invocation)
{
	double timeout_s = MAX_TIMEOUT_SECONDS;
	int status = option_real(invocation, "timeout", 0, MAX_TIMEOUT_SECONDS, &timeout_s);
	struct stats *stats = NULL;

	if (option_given(invocation, "timeout") && !option_given(invocation, "wait")) {
		return fail(EXIT_USAGE, "--timeout needs --wait.");
	}
	if (status == EXIT_OK) {
		status = stats_open(invocation->socket, &stats);
	}
	if (status == EXIT_OK) {
		status = drain(invocation, stats, timeout_s);
	}
	stats_close(stats);
	return status;
}

static const struct command drain_command = {
	.name = "drain",
	.summary = "Refuse new jobs, as before an upgrade",
	.description =
		"Running jobs go on, and may still form subgroups. New ones are refused, by an\n"
		"aggregator too, until 'smlctl resume' or a restart. Needs root.",
	.options =
		{
			{"wait", NULL, "return once the running jobs have ended", 'w'},
			{"timeout", "SECONDS",
			 "with --wait: give up after this long, with status 1", 0},
			{"if-idle", NULL, "if there is a job, change nothing and exit with 4", 0},
		},
	.run = run_drain,
};

REGISTER_COMMAND(drain_command)

static int
run_resume(const struct invocation *invocation)
{
	return ask_and_show(invocation, json_pack("{ss}", "command", "resume"), show_draining);
}

static const struct command resume_command = {
	.name = "resume",
	.summary = "Take new jobs again after a drain",
	.description = "Needs root.",
	.run = run_resume,
};

REGISTER_COMMAND(resume_command)

static void
show_log_level(const json_t *reply)
{
	print_line("%s", text_of(reply, "log_level"));
}

static int
run_log_level(const struct invocation *invocation)
{
	json_t *request = json_pack("{ss}", "command", "log_level");

	if (invocation->argument_count > 0) {
		json_object_set_new(request, "level", json_text(invocation->arguments[0]));
	}
	return ask_and_show(invocation, request, show_log_level);
}

static const struct command log_level_command = {
	.name = "log-level",
	.arguments = "[LEVEL]",
	.max_arguments = 1,
	.summary = "Show or set how much the daemon logs",
	.description =
		"LEVEL is error, warning, info or debug, and holds until the daemon restarts\n"
		"or reloads. Needs root.",
	.run = run_log_level,
};

REGISTER_COMMAND(log_level_command)
