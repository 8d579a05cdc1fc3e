/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/launcher.h"

#include "ipc/network.h"
#include "libsmlclient/environment.h"

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Innermost first: srun may start mpirun or torchrun, whose ranks inherit its variables. */
static const struct launcher launchers[] = {
	{"RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"}},
	{"OMPI_COMM_WORLD_RANK",
	 "OMPI_COMM_WORLD_SIZE",
	 {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
	{"PMI_RANK", "PMI_SIZE", {"PMI_JOBID", "PMI_KVSNAME", "SLURM_JOB_ID"}},
	{"SLURM_PROCID",
	 "SLURM_STEP_NUM_TASKS",
	 {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
	{"SLURM_PROCID", "SLURM_NTASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
};

const struct launcher *
launcher_find(void)
{
	const struct launcher *partial = NULL;

	for (size_t i = 0; i < sizeof(launchers) / sizeof(launchers[0]); i++) {
		bool has_rank = environment(launchers[i].rank) != NULL;
		bool has_size = environment(launchers[i].size) != NULL;

		if (has_rank && has_size) {
			return &launchers[i];
		}
		if (partial == NULL && (has_rank || has_size)) {
			partial = &launchers[i];
		}
	}
	return partial;
}

/* A value that would crowd out the rest of the name is replaced by its FNV-1a hash. */
static void
append_variable(char *name, size_t bytes, const char *variable)
{
	const char *value = variable != NULL ? environment(variable) : NULL;
	size_t used = strlen(name);

	if (value == NULL) {
		return;
	}
	if (strlen(value) < bytes / (LAUNCHER_JOB_VARIABLES + 2)) {
		snprintf(name + used, bytes - used, "-%s", value);
		return;
	}
	snprintf(name + used, bytes - used, "-%016" PRIx64, hash_text(HASH_START, value));
}

void
launcher_name_job(const struct launcher *launcher, unsigned number, char *name, size_t bytes)
{
	snprintf(name, bytes, "job");
	append_variable(name, bytes, "MASTER_PORT");
	for (int i = 0; launcher != NULL && i < LAUNCHER_JOB_VARIABLES; i++) {
		append_variable(name, bytes, launcher->job[i]);
	}
	snprintf(name + strlen(name), bytes - strlen(name), "#%u", number);
}

int
slurm_first_host(const char *list, char *host, size_t bytes)
{
	size_t used = 0;

	while (*list != '\0' && *list != ',') {
		const char *part = list;
		size_t length = strcspn(list, "[],");

		list += length;
		if (*part == '[') {
			length = strspn(++part, "0123456789");
			list = part + strspn(part, "0123456789,-");
			if (*list++ != ']') {
				return -EINVAL;
			}
		}
		if (length == 0 || used + length >= bytes) {
			return -EINVAL;
		}
		memcpy(host + used, part, length);
		used += length;
	}
	host[used] = '\0';
	return used > 0 ? 0 : -EINVAL;
}
