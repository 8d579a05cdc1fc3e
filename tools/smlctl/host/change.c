/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/change.h"

#include "tools/smlctl/command.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
	bool dry_run;
	bool quiet;
	json_t *log;
} changes;

void
change_begin(bool dry_run, bool quiet)
{
	changes.dry_run = dry_run;
	changes.quiet = quiet;
	changes.log = keep(json_array());
	umask(022); /* the daemon's user reads what root writes */
}

bool
change_is_dry_run(void)
{
	return changes.dry_run;
}

json_t *
change_log(void)
{
	return changes.log;
}

int
change_check_privilege(const char *command)
{
	if (changes.dry_run || geteuid() == 0 || file_root()[0] != '\0') {
		return EXIT_OK;
	}
	return fail(EXIT_FAILED, "%s changes the host and needs root; run it with sudo.", command);
}

void
change_note(const char *description)
{
	json_array_append_new(changes.log, json_text(description));
	if (!changes.quiet) {
		print_line("  %s%s", changes.dry_run ? "would " : "", description);
		fflush(stdout);
	}
}

/* Returns whether to make the change. */
static bool
announce(const char *description)
{
	change_note(description);
	return !changes.dry_run;
}

static const char *
parent_of(const char *path)
{
	return textf("%.*s", (int)(strrchr(path, '/') - path), path);
}

static void
make_parents(const char *path)
{
	for (const char *slash = path; (slash = strchr(slash + 1, '/')) != NULL;) {
		mkdir(textf("%.*s", (int)(slash - path), path), 0755);
	}
}

int
change_lock(const char *name)
{
	const char *path = file_real_path(textf(VOLATILE_FOLDER "/%s.lock", name));
	int fd;

	if (changes.dry_run) {
		return -1;
	}
	make_parents(path);
	fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0) {
		warning("waiting for another smlctl to finish.");
		flock(fd, LOCK_EX);
	}
	return fd;
}

int
change_take_host(const char *command)
{
	int status = change_check_privilege(command);

	if (status == EXIT_OK) {
		change_lock("host"); /* until the process ends */
		signal(SIGHUP, SIG_IGN);
		signal(SIGPIPE, SIG_IGN);
	}
	return status;
}

const char *
change_try(const char *const *argv)
{
	return announce(textf("run %s", program_describe(argv))) ? program_run(argv).complaint
								 : NULL;
}

int
change_run(const char *const *argv)
{
	const char *complaint = change_try(argv);

	return complaint != NULL ? fail(EXIT_FAILED, "%s", complaint) : EXIT_OK;
}

static bool
write_all(int fd, const char *text)
{
	return dprintf(fd, "%s", text) == (int)strlen(text);
}

int
change_attribute(const char *path, const char *value)
{
	int status = EXIT_OK;
	int fd;

	if (!announce(textf("write %s to %s", value, path))) {
		return EXIT_OK;
	}
	fd = open(file_real_path(path), O_WRONLY | O_TRUNC | O_CLOEXEC);
	if (fd < 0 || !write_all(fd, textf("%s\n", value))) {
		status = fail(EXIT_FAILED, "cannot write %s to %s: %s.", value, path,
			      strerror(errno));
	}
	if (fd >= 0) {
		close(fd);
	}
	return status;
}

static void
sync_folder(const char *path)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd >= 0) {
		fsync(fd);
		close(fd);
	}
}

/* Returns 0 or an errno. */
static int
replace_file(const char *path, const char *text)
{
	const char *draft = textf("%s/.%s.new", parent_of(path), basename(path));
	struct stat old;
	int error = 0;
	int fd;

	make_parents(path);
	fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
	if (fd < 0) {
		return errno;
	}
	if ((stat(path, &old) == 0 &&
	     (fchown(fd, old.st_uid, old.st_gid) < 0 || fchmod(fd, old.st_mode & 07777) < 0)) ||
	    !write_all(fd, text) || fsync(fd) < 0 || rename(draft, path) < 0) {
		error = errno;
		unlink(draft);
	}
	close(fd);
	sync_folder(parent_of(path));
	return error;
}

int
change_file(const char *path, const char *text)
{
	const char *real_path = file_real_path(path);
	char target[PATH_MAX];
	int error;

	if (same(file_text(path), text) || !announce(textf("write %s", path))) {
		return EXIT_OK;
	}
	error = replace_file(realpath(real_path, target) != NULL ? target : real_path, text);
	return error != 0 ? fail(EXIT_FAILED, "cannot write %s: %s.", path, strerror(error))
			  : EXIT_OK;
}

int
change_remove(const char *path)
{
	if (file_exists(path) && announce(textf("remove %s", path)) &&
	    remove(file_real_path(path)) < 0) {
		return fail(EXIT_FAILED, "cannot remove %s: %s.", path, strerror(errno));
	}
	return EXIT_OK;
}
