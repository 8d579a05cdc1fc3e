/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/private.h"

#include "ipc/network.h"
#include "libsmlclient/environment.h"
#include "libsmlclient/interface.h"
#include "sml.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

static bool
exists(const char *path)
{
	return access(path, F_OK) == 0 || errno != ENOENT;
}

/* A container sees only the service's folder, as a mount, which is empty during a restart. */
static bool
service_is_installed(void)
{
	char folder[] = IPC_DEFAULT_SOCKET;
	struct statx status = {0};

	statx(AT_FDCWD, dirname(folder), 0, 0, &status);
	return exists(IPC_DEFAULT_SOCKET) || exists(IPC_DEFAULT_CONFIG) ||
	       (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

int
private_choose(const char **service_socket)
{
	const char *choice = environment("SML_DAEMON"), *given = environment("SML_SOCKET");

	*service_socket = given != NULL ? given : IPC_DEFAULT_SOCKET;
	if (choice == NULL || strcmp(choice, "auto") == 0) {
		*service_socket = given != NULL || service_is_installed() ? *service_socket : NULL;
	} else if (strcmp(choice, "private") == 0) {
		*service_socket = NULL;
	} else if (strcmp(choice, "service") != 0) {
		return fail(-EINVAL, "SML_DAEMON is '%s'; set it to auto, service or private.",
			    choice);
	}
	return 0;
}

/*
 * The end of a batch job, a systemd unit or a container kills the daemon that was started in it, so
 * each has its own. So has each choice of settings.
 */
int
private_name(char name[PRIVATE_NAME_BYTES])
{
	static const char *const variables[] = {
		"SLURM_JOB_ID",	  "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID",
		"INVOCATION_ID",  "SML_KEY_FILE",  "SML_SEAL",	"SML_DAEMON_CONFIG",
		"SML_DAEMON_LOG", "SML_RDMA",	   "SML_RACK"};
	static const char *const namespaces[] = {"/proc/self/ns/pid", "/proc/self/ns/user"};
	char address[INET6_ADDRSTRLEN];
	int rc = interface_address(address);
	uint64_t hash = hash_text(hash_text(HASH_START, SML_VERSION), address);

	for (size_t i = 0; i < sizeof(variables) / sizeof(variables[0]); i++) {
		const char *value = environment(variables[i]);

		hash = hash_text(hash_text(hash, "\n"), value != NULL ? value : "");
	}
	for (size_t i = 0; i < sizeof(namespaces) / sizeof(namespaces[0]); i++) {
		char identity[64] = "";

		hash = readlink(namespaces[i], identity, sizeof(identity) - 1) > 0
			       ? hash_text(hash, identity)
			       : hash;
	}
	snprintf(name, PRIVATE_NAME_BYTES, IPC_PRIVATE_PREFIX "%u/%016" PRIx64, geteuid(), hash);
	return rc;
}

/* In the wheel, then in a build or an installation, and otherwise on PATH. */
static void
find_smld(char path[PATH_MAX])
{
	static const char *const places[] = {"bin", "../bin", "../../bin"};
	char library[PATH_MAX] = "";
	const char *folder;
	Dl_info self;

	if (dladdr(places, &self) != 0) {
		copy_text(library, sizeof(library), self.dli_fname);
	}
	folder = dirname(library);
	for (size_t i = 0; i < sizeof(places) / sizeof(places[0]); i++) {
		snprintf(path, PATH_MAX, "%s/%s/smld", folder, places[i]);
		if (access(path, X_OK) == 0) {
			return;
		}
	}
	copy_text(path, PATH_MAX, "smld");
}

/* So that it cannot collide with the daemon's standard streams, even if ours are closed. */
static int
move_up(int fd)
{
	int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	close(fd);
	return moved;
}

/* A group of its own keeps Ctrl-C from it. A new session could not yield a core to the ranks. */
static int
spawn(int listening_fd, int errors_fd, pid_t *launcher)
{
	char path[PATH_MAX], option[sizeof("--private=") + INET6_ADDRSTRLEN] = "--private=";
	char *arguments[] = {path, option, NULL};
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all, none;
	int code;

	find_smld(path);
	interface_address(option + strlen(option));
	sigfillset(&all);
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF |
						      POSIX_SPAWN_SETSIGMASK);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, listening_fd, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, errors_fd, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, errors_fd, STDERR_FILENO);
	code = posix_spawnp(launcher, path, &actions, &attributes, arguments, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	if (code != 0) {
		*launcher = 0;
		return fail(-ECONNREFUSED,
			    "No smld service is in use, and %s cannot be run as a private daemon "
			    "(%s). Install the manylinux wheel; or run 'make build-packages' in "
			    "sml's source, and pip install it again; or install the service.",
			    path, strerror(code));
	}
	return 0;
}

static int
start_daemon(int listening_fd, struct private_start *start)
{
	int ends[2], rc;

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
		return fail_errno("create a pipe");
	}
	ends[1] = move_up(ends[1]);
	rc = spawn(listening_fd, ends[1], &start->launcher);
	close(ends[1]);
	if (rc != 0) {
		close(ends[0]);
	}
	start->errors_fd = ends[0];
	return rc;
}

int
private_dial(struct connection *connection, struct private_start *start)
{
	int fd = move_up(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)), rc = 0;
	struct sockaddr_un address;
	socklen_t length = (socklen_t)ipc_socket_address(connection->path, &address);
	bool is_first =
		bind(fd, (struct sockaddr *)&address, length) == 0 && listen(fd, SOMAXCONN) == 0;

	if (fd < 0) {
		return fail(-EMFILE, "Cannot create a socket; raise 'ulimit -n'.");
	}
	if (connect(connection->fd, (struct sockaddr *)&address, length) != 0) {
		rc = fail(-EAGAIN, "The private daemon at %s cannot be reached (%m).",
			  connection->path);
	} else if (ipc_credentials(connection->fd).uid != geteuid()) {
		rc = fail(-ECONNREFUSED,
			  "A process of user %u holds %s, the name of this user's private daemon; "
			  "have it stopped.",
			  ipc_credentials(connection->fd).uid, connection->path);
	} else if (is_first) {
		rc = start_daemon(fd, start);
	}
	close(fd);
	return rc;
}

int
private_finish(const struct private_start *start, int rc, bool hung)
{
	char said[IPC_ERROR_BYTES / 2] = "";

	if (start->launcher == 0) {
		return rc;
	}
	if (rc == 0) {
		/* The only line that the library ever prints. */
		dprintf(STDERR_FILENO, "sml: Started a private daemon for this job, in place of "
				       "the smld service.\n");
	} else if (read(start->errors_fd, said, sizeof(said) - 1) > 0 && rc == -ECONNRESET) {
		rc = fail(-ECONNREFUSED, "The private daemon did not start: %.*s",
			  (int)strlen(said) - 1, said);
	}
	close(start->errors_fd);
	/* It forks the daemon and exits, so that this process is left with no child. */
	while (waitpid(start->launcher, NULL, hung ? WNOHANG : 0) < 0 && errno == EINTR) {
	}
	return rc;
}
