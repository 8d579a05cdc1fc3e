/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/interface.h"

#include "ipc/network.h"
#include "libsmlclient/environment.h"
#include "libsmlclient/failure.h"

#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>

/*
 * NCCL's syntax, of which Gloo's is a part: a list of prefixes, or after "=" of whole names, which
 * "^" excludes. Returns 0 for no match, and more for an earlier entry and then for a whole name.
 */
static int
match(const char *list, const char *name)
{
	bool excludes = list[0] == '^', whole = list[excludes] == '=';

	list += excludes + whole;
	for (int score = SHRT_MAX; *list != '\0' && score > 2; score -= 2) {
		size_t length = strcspn(list, ",");

		if (length > 0 && strncmp(list, name, length) == 0 &&
		    (!whole || name[length] == '\0')) {
			return excludes ? 0 : score + (name[length] == '\0');
		}
		list += length + (list[length] == ',');
	}
	return excludes && strcmp(name, "lo") != 0;
}

static bool
is_usable(const struct ifaddrs *entry)
{
	const struct sockaddr *address = entry->ifa_addr;

	return address != NULL && (entry->ifa_flags & IFF_UP) != 0 &&
	       (address->sa_family == AF_INET ||
		(address->sa_family == AF_INET6 &&
		 !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr)));
}

static void
find(const char *list, char address[INET6_ADDRSTRLEN])
{
	struct ifaddrs *interfaces = NULL;
	int best = 1;

	getifaddrs(&interfaces);
	for (const struct ifaddrs *entry = interfaces; entry != NULL; entry = entry->ifa_next) {
		int score = is_usable(entry) ? 2 * match(list, entry->ifa_name) +
						       (entry->ifa_addr->sa_family == AF_INET)
					     : 0;

		if (score > best) {
			best = score;
			network_text(entry->ifa_addr, address);
		}
	}
	freeifaddrs(interfaces);
}

int
interface_address(char address[INET6_ADDRSTRLEN])
{
	static const char *const variables[] = {"SML_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME",
						"NCCL_SOCKET_IFNAME"};

	address[0] = '\0';
	for (size_t i = 0; i < sizeof(variables) / sizeof(variables[0]) && address[0] == '\0';
	     i++) {
		const char *list = environment(variables[i]);

		if (list != NULL) {
			find(list, address);
		}
		if (list != NULL && address[0] == '\0' && i == 0) {
			return fail(-EINVAL,
				    "SML_SOCKET_IFNAME is '%s', but no such interface is up and "
				    "has an address; choose one from 'ip address'.",
				    list);
		}
	}
	return 0;
}
