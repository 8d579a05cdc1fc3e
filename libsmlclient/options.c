/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/options.h"

#include "ipc/network.h"
#include "libsmlclient/environment.h"
#include "libsmlclient/failure.h"
#include "libsmlclient/launcher.h"
#include "libsmlclient/number.h"
#include "libsmlclient/token.h"

#include <stdio.h>

#define DEFAULT_TIMEOUT_MS (30 * 60 * 1000)
#define TOKEN_GROUP_NAME "token" /* the secret tells such groups apart */

/* A setting whose enum has 0 for the default, and then one value for each word. */
struct choice {
	const char *field;
	const char *variable;
	const char *words[4];
	const char *listed;
	unsigned fallback;
};

static const struct choice wire_choice = {
	"wire", "SML_WIRE", {"exact", "bf16", "int8"}, "exact, bf16 or int8", SML_WIRE_EXACT};
static const struct choice aggregators_choice = {"aggregators",
						 "SML_AGGREGATORS",
						 {"off", "try", "require"},
						 "off, try or require",
						 SML_OFFLOAD_TRY};
static const struct choice switchml_choice = {"switchml",
					      "SML_SWITCHML",
					      {"off", "try", "require"},
					      "off, try or require",
					      SML_OFFLOAD_OFF};
static const struct choice racks_choice = {"racks", "SML_RACKS", {"0", "1"}, "0 or 1", 1};

/* Joins under a default name that have succeeded or are under way. */
static _Atomic unsigned g_numbered_joins;

/* Returns the enum's value, or a negative errno. */
static int
read_choice(const struct choice *choice, unsigned given)
{
	const char *text = environment(choice->variable);

	if (given == 0 && text == NULL) {
		return (int)choice->fallback;
	}
	for (unsigned i = 0; choice->words[i] != NULL; i++) {
		if (given != 0 ? given == i + 1 : strcmp(text, choice->words[i]) == 0) {
			return (int)i + 1;
		}
	}
	if (given != 0) {
		return fail(-EINVAL, "The option %s is %d, which is not a value of its enum.",
			    choice->field, (int)given);
	}
	return fail(-EINVAL, "%s is '%s'; set it to %s.", choice->variable, text, choice->listed);
}

static int
read_choices(struct options *options, const struct sml_group_opts *opts)
{
	int wire = read_choice(&wire_choice, opts->wire);
	int aggregators = read_choice(&aggregators_choice, opts->aggregators);
	int switchml = read_choice(&switchml_choice, opts->switchml);
	int racks = read_choice(&racks_choice, 0);

	options->wire = (unsigned)(wire - SML_WIRE_EXACT);
	options->join.aggregators = (uint8_t)aggregators;
	options->join.switchml = (uint8_t)switchml;
	options->join.features = racks > 1 ? IPC_JOIN_RACKS : 0;
	return wire < 0 || aggregators < 0 || switchml < 0 || racks < 0 ? -EINVAL : 0;
}

/* Reads `own`, else `inherited`, which may be NULL. */
static int
read_place(const char *own, const char *inherited, uint32_t low, uint32_t high, uint32_t *value)
{
	const char *variable = environment(own) != NULL || inherited == NULL ? own : inherited;
	const char *text = environment(variable);
	uint64_t number;

	if (text == NULL) {
		return fail(
			-EINVAL,
			"This process's rank and group size are unknown, because %s is not set; "
			"start it with torchrun, mpirun, srun or sml-local, or set SML_RANK and "
			"SML_SIZE.",
			variable);
	}
	if (!parse_between(text, low, high, &number)) {
		return fail(-EINVAL, "%s is '%s'; it must be a number from %u to %u.", variable,
			    text, low, high);
	}
	*value = (uint32_t)number;
	return 0;
}

static int
read_rank(struct ipc_join *join, const struct sml_group_opts *opts, const struct launcher *launcher)
{
	if (opts->size == 0) {
		int rc = read_place("SML_SIZE", launcher != NULL ? launcher->size : NULL, 1,
				    IPC_MAX_RANKS, &join->size);

		return rc != 0 ? rc
			       : read_place("SML_RANK", launcher != NULL ? launcher->rank : NULL, 0,
					    join->size - 1, &join->rank);
	}
	if (opts->size < 0 || opts->size > IPC_MAX_RANKS) {
		return fail(-EINVAL, "The option size is %d; a group has 1 to %d ranks.",
			    opts->size, IPC_MAX_RANKS);
	}
	if (opts->rank < 0 || opts->rank >= opts->size) {
		return fail(-EINVAL, "The option rank is %d; it must be from 0 to %d.", opts->rank,
			    opts->size - 1);
	}
	join->rank = (uint32_t)opts->rank;
	join->size = (uint32_t)opts->size;
	return 0;
}

static int
read_timeout(struct ipc_join *join, int given)
{
	const char *text = environment("SML_TIMEOUT_MS");
	uint64_t number = DEFAULT_TIMEOUT_MS;

	if (given < -1) {
		return fail(-EINVAL, "The option timeout_ms is %d; use -1 for no limit.", given);
	}
	if (given != 0) {
		join->timeout_ms = given;
	} else if (text != NULL && strcmp(text, "-1") == 0) {
		join->timeout_ms = -1;
	} else if (text == NULL || parse_between(text, 1, INT32_MAX, &number)) {
		join->timeout_ms = (int32_t)number;
	} else {
		return fail(
			-EINVAL,
			"SML_TIMEOUT_MS is '%s'; set it to a number of milliseconds from 1 to %d, "
			"or to -1 for no limit.",
			text, INT32_MAX);
	}
	return 0;
}

static int
parse_rendezvous(struct options *options, const char *text, const char *source)
{
	if (!host_port_split(text, options->host, sizeof(options->host), &options->port)) {
		return fail(-EINVAL,
			    "%s is '%s'; the rendezvous must be HOST or HOST:PORT, with a host "
			    "name, an IPv4 address or an IPv6 address in brackets.",
			    source, text);
	}
	return 0;
}

static int
read_launchers_rendezvous(struct options *options)
{
	static const char *const hosts[] = {"SML_RENDEZVOUS", "MASTER_ADDR", NULL};
	static const char *const lists[] = {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", NULL};
	const char *text;

	for (const char *const *variable = hosts; *variable != NULL; variable++) {
		text = environment(*variable);
		if (text != NULL) {
			return parse_rendezvous(options, text, *variable);
		}
	}
	for (const char *const *variable = lists; *variable != NULL; variable++) {
		text = environment(*variable);
		if (text != NULL) {
			return slurm_first_host(text, options->host, sizeof(options->host)) == 0
				       ? 0
				       : fail(-EINVAL,
					      "%s is '%s', which is not a node list; set "
					      "SML_RENDEZVOUS instead.",
					      *variable, text);
		}
	}
	return 0;
}

void
options_known_host(char host[HOST_NAME_BYTES])
{
	struct options options = {0};

	copy_text(host, HOST_NAME_BYTES,
		  read_launchers_rendezvous(&options) == 0 ? options.host : "");
}

static int
read_rendezvous(struct options *options, const struct sml_group_opts *opts)
{
	bool has_host = opts->rendezvous != NULL && opts->rendezvous[0] != '\0';
	const char *text = environment("SML_TOKEN");

	if (!has_host || !host_port_split(opts->rendezvous, options->known_host, HOST_NAME_BYTES,
					  &(uint16_t){0})) {
		options_known_host(options->known_host);
	}
	if (opts->token != NULL) {
		return token_parse(opts->token->text, "The option token", &options->join);
	}
	if (has_host) {
		return parse_rendezvous(options, opts->rendezvous, "The option rendezvous");
	}
	return text != NULL ? token_parse(text, "SML_TOKEN", &options->join)
			    : read_launchers_rendezvous(options);
}

static int
read_name(struct options *options, const char *given, const struct launcher *launcher)
{
	const char *name = given != NULL && given[0] != '\0' ? given : environment("SML_GROUP");
	struct ipc_join *join = &options->join;

	if (name == NULL && join->secret[0] != '\0') {
		name = TOKEN_GROUP_NAME;
	}
	if (name == NULL) {
		options->numbered = true;
		launcher_name_job(launcher, g_numbered_joins++, join->name, sizeof(join->name));
		return 0;
	}
	if (strlen(name) >= sizeof(join->name)) {
		return fail(-EINVAL, "The group's name is %zu bytes long; the limit is %zu.",
			    strlen(name), sizeof(join->name) - 1);
	}
	copy_text(join->name, sizeof(join->name), name);
	return 0;
}

int
options_read(struct options *options, const struct sml_group_opts *opts)
{
	const struct launcher *launcher = launcher_find();
	struct sml_group_opts given = SML_GROUP_OPTS_INIT;

	memset(options, 0, sizeof(*options));
	if ((opts != NULL &&
	     copy_sized_struct(&given, sizeof(given), BYTES_THROUGH(given, switchml), opts,
			       "sml_group_opts") != 0) ||
	    read_rank(&options->join, &given, launcher) != 0 ||
	    read_timeout(&options->join, given.timeout_ms) != 0 ||
	    read_choices(options, &given) != 0 || read_rendezvous(options, &given) != 0) {
		return -EINVAL;
	}
	return read_name(options, given.name, launcher);
}

void
options_return_number(const struct options *options)
{
	if (options->numbered) {
		g_numbered_joins--;
	}
}

int
options_resolve(struct options *options)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
	char address[INET6_ADDRSTRLEN];
	struct addrinfo *found;
	int rc;

	if (options->host[0] == '\0') {
		return 0;
	}
	rc = getaddrinfo(options->host, NULL, &hints, &found);
	if (rc != 0) {
		return fail(-EHOSTUNREACH,
			    "The rendezvous host '%s' has no address (%s); set SML_RENDEZVOUS to "
			    "a host that runs smld.",
			    options->host, gai_strerror(rc));
	}
	network_text(network_choose(found)->ai_addr, address);
	freeaddrinfo(found);
	host_port_join(options->join.rendezvous, IPC_ADDRESS_BYTES, address, options->port);
	options->host[0] = '\0';
	return 0;
}
