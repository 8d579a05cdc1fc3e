/* SPDX-License-Identifier: Apache-2.0 */
/* The address that the environment chooses by the name of an interface. */
#pragma once

#include <netinet/in.h>

/* Leaves it empty if nothing is chosen. Fails if SML_SOCKET_IFNAME matches no interface. */
int interface_address(char address[INET6_ADDRSTRLEN]);
