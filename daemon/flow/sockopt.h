/* SPDX-License-Identifier: Apache-2.0 */
/* Socket options whose value is an int. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

static inline bool
sockopt_set(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value)) == 0;
}

/* Without CAP_NET_ADMIN, the kernel grants at most net.core.wmem_max. */
static inline void
sockopt_size_send_buffer(int fd, int bytes)
{
	if (!sockopt_set(fd, SOL_SOCKET, SO_SNDBUFFORCE, bytes))
		sockopt_set(fd, SOL_SOCKET, SO_SNDBUF, bytes);
}

/* Likewise net.core.rmem_max. Returns what it granted, its own overhead included, or 0. */
static inline int
sockopt_size_receive_buffer(int fd, int bytes)
{
	int granted = 0;

	if (!sockopt_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, bytes))
		sockopt_set(fd, SOL_SOCKET, SO_RCVBUF, bytes);
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &granted, &(socklen_t){sizeof(granted)});
	return granted;
}
