/* SPDX-License-Identifier: Apache-2.0 */
/* Datagrams with descriptors on a Unix socket, and the futex that wakes a client. */
#pragma once

#include "ipc/rings.h"

#include <sys/socket.h>
#include <sys/un.h>

#define IPC_MAX_FDS 2

/* A path that starts with @ is an abstract name. Returns the length, or -ENAMETOOLONG. */
int ipc_socket_address(const char *path, struct sockaddr_un *address);

/* Of the other end. The uid is -1 if the kernel does not say. */
struct ucred ipc_credentials(int socket_fd);

/* Never raises SIGPIPE. Returns 0 or a negative errno. */
int ipc_send(int socket_fd, const void *message, size_t bytes, const int *fds, size_t fd_count);

/*
 * Returns the message's whole length, which may exceed bytes; 0 at the end; or a negative errno.
 * Unused entries of fds become -1. With fds NULL, passed descriptors are discarded.
 */
ssize_t ipc_receive(int socket_fd, void *message, size_t bytes, int fds[IPC_MAX_FDS]);

void ipc_wake(struct ipc_rings *rings);

/* Sleeps for at most timeout_ns, unless rings->wakeups has already moved on from seen. */
void ipc_sleep(struct ipc_rings *rings, uint32_t seen, uint64_t timeout_ns);
