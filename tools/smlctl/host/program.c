/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/program.h"

#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/values.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIME_LIMIT_S 300 /* above systemd's limits for stopping and starting smld */

/* sudo and su often leave the sbin folders out of PATH. */
static const char *
search_path(void)
{
	const char *path = getenv("PATH");

	if (file_root()[0] != '\0') {
		return file_real_path("/bin");
	}
	return textf("%s:/usr/local/bin:/usr/local/sbin:/usr/sbin:/sbin",
		     path != NULL && path[0] != '\0' ? path : "/usr/bin:/bin");
}

__attribute__((noreturn)) static void
become(const char *const *argv, int output_fd, int error_fd)
{
	int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);

	if (null_fd >= 0 && dup2(null_fd, STDIN_FILENO) >= 0 &&
	    dup2(output_fd, STDOUT_FILENO) >= 0 && dup2(error_fd, STDERR_FILENO) >= 0) {
		setenv("PATH", search_path(), 1);
		setenv("LC_ALL", "C", 1);
		alarm(TIME_LIMIT_S);
		execvp(argv[0], (char *const *)argv);
	}
	dprintf(error_fd, "%s", errno == ENOENT ? "it is not installed" : strerror(errno));
	_exit(127);
}

/* Closes fd. */
static const char *
collect(int fd)
{
	off_t bytes = lseek(fd, 0, SEEK_END);
	char *mapped =
		bytes > 0 ? mmap(NULL, (size_t)bytes, PROT_READ, MAP_SHARED, fd, 0) : MAP_FAILED;
	const char *text = "";

	if (mapped != MAP_FAILED) {
		text = textf("%.*s", (int)bytes, mapped);
		munmap(mapped, (size_t)bytes);
	}
	close(fd);
	return text;
}

static const char *
explain(int wait_status, const char *said)
{
	json_t *lines = split(said, "\n");
	const char *joined = text_at(lines, 0);

	if (WIFSIGNALED(wait_status)) {
		return WTERMSIG(wait_status) == SIGALRM ? "it did not finish in time"
							: strsignal(WTERMSIG(wait_status));
	}
	for (size_t i = 1; i < json_array_size(lines); i++) {
		joined = textf("%s / %s", joined, text_at(lines, i));
	}
	return joined != NULL ? joined : textf("exit status %d", WEXITSTATUS(wait_status));
}

struct program_result
program_run(const char *const *argv)
{
	int output_fd = memfd_create("output", MFD_CLOEXEC);
	int error_fd = memfd_create("error", MFD_CLOEXEC);
	pid_t child = output_fd >= 0 && error_fd >= 0 ? fork() : -1;
	const char *reason = child < 0 ? strerror(errno) : NULL;
	struct program_result result = {0};
	const char *errors;
	int wait_status = 0;

	if (child == 0) {
		become(argv, output_fd, error_fd);
	}
	while (child > 0 && waitpid(child, &wait_status, 0) < 0 && errno == EINTR) {
	}
	result.output = collect(output_fd);
	errors = collect(error_fd);
	if (wait_status != 0) {
		reason = explain(wait_status, errors[0] != '\0' ? errors : result.output);
	}
	if (reason != NULL) {
		result.complaint = textf("'%s' failed: %s", program_describe(argv), reason);
	}
	return result;
}

const char *
program_output(const char *const *argv)
{
	struct program_result result = program_run(argv);

	return result.complaint == NULL ? result.output : NULL;
}

json_t *
program_json(const char *const *argv)
{
	const char *output = program_output(argv);

	return output != NULL ? keep(json_loads(output, 0, NULL)) : NULL;
}

const char *
program_describe(const char *const *argv)
{
	const char *text = argv[0];

	for (int i = 1; argv[i] != NULL; i++) {
		text = textf("%s %s", text, argv[i]);
	}
	return text;
}
