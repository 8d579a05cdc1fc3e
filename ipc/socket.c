/* SPDX-License-Identifier: Apache-2.0 */
#include "ipc/socket.h"

#include "ipc/clock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(IPC_MAX_FDS * sizeof(int))];
};

int
ipc_socket_address(const char *path, struct sockaddr_un *address)
{
	size_t length = strlen(path);

	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	if (length >= sizeof(address->sun_path)) {
		return -ENAMETOOLONG;
	}
	memcpy(address->sun_path, path, length + 1);
	if (path[0] == '@') {
		address->sun_path[0] = '\0';
	}
	return (int)(offsetof(struct sockaddr_un, sun_path) + length);
}

struct ucred
ipc_credentials(int socket_fd)
{
	struct ucred credentials = {.uid = (uid_t)-1};

	getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &credentials,
		   &(socklen_t){sizeof(credentials)});
	return credentials;
}

int
ipc_send(int socket_fd, const void *message, size_t bytes, const int *fds, size_t fd_count)
{
	struct iovec data = {(void *)message, bytes};
	struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
	union fd_space space;

	if (fd_count > 0) {
		memset(&space, 0, sizeof(space));
		header.msg_control = &space;
		header.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
		space.header.cmsg_level = SOL_SOCKET;
		space.header.cmsg_type = SCM_RIGHTS;
		space.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		memcpy(space.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
	}
	while (sendmsg(socket_fd, &header, MSG_NOSIGNAL) < 0) {
		if (errno != EINTR) {
			return -errno;
		}
	}
	return 0;
}

ssize_t
ipc_receive(int socket_fd, void *message, size_t bytes, int fds[IPC_MAX_FDS])
{
	struct iovec data = {message, bytes};
	struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
	union fd_space space;
	ssize_t length;

	if (fds != NULL) {
		memset(fds, -1, IPC_MAX_FDS * sizeof(int));
		header.msg_control = &space;
		header.msg_controllen = sizeof(space);
	}
	while ((length = recvmsg(socket_fd, &header, MSG_CMSG_CLOEXEC | MSG_TRUNC)) < 0) {
		if (errno != EINTR) {
			return -errno;
		}
	}
	if (fds != NULL && CMSG_FIRSTHDR(&header) != NULL && space.header.cmsg_type == SCM_RIGHTS) {
		memcpy(fds, space.bytes + CMSG_LEN(0), space.header.cmsg_len - CMSG_LEN(0));
	}
	return length;
}

void
ipc_wake(struct ipc_rings *rings)
{
	atomic_fetch_add(&rings->wakeups, 1);
	syscall(SYS_futex, &rings->wakeups, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void
ipc_sleep(struct ipc_rings *rings, uint32_t seen, uint64_t timeout_ns)
{
	struct timespec timeout = clock_timespec(timeout_ns);

	syscall(SYS_futex, &rings->wakeups, FUTEX_WAIT, seen, &timeout, NULL, 0);
}
