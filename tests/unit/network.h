/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "harness.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* A new network namespace, whose only interface is the loopback one. */
static inline void
enter_own_network(void)
{
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
	int fd;

	exit_unless(unshare(CLONE_NEWNET) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0,
		    "unshare", "this test needs root or user namespaces");
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	exit_unless(ioctl(fd, SIOCSIFFLAGS, &loopback) == 0, "ioctl", "lo does not come up");
	close(fd);
}
