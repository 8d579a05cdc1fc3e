/* SPDX-License-Identifier: Apache-2.0 */
/* What torchrun, Open MPI, PMI and Slurm say about a job in the environment. */
#pragma once

#include <stddef.h>

#define LAUNCHER_JOB_VARIABLES 3

/* The names of a launcher's variables. */
struct launcher {
	const char *rank;
	const char *size;
	const char *job[LAUNCHER_JOB_VARIABLES]; /* equal on every rank; NULL ends them */
};

/* The innermost launcher that started this process, or NULL. */
const struct launcher *launcher_find(void);

/* The default name of the process's join with this number. launcher may be NULL. */
void launcher_name_job(const struct launcher *launcher, unsigned number, char *name, size_t bytes);

/* The first host of a Slurm node list such as "gpu[07-09,12],login". -EINVAL if it is malformed. */
int slurm_first_host(const char *list, char *host, size_t bytes);
