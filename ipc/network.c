/* SPDX-License-Identifier: Apache-2.0 */
#include "ipc/network.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool
host_port_split(const char *text, char *host, size_t host_bytes, uint16_t *port)
{
	bool bracketed = text[0] == '[';
	bool is_ipv6 = bracketed || strchr(text, ':') != strrchr(text, ':');
	const char *start = text + bracketed;
	size_t length =
		is_ipv6 ? strspn(start, "0123456789abcdefABCDEF:.") : strcspn(start, ":[] \t\r\n/");
	const char *end = start + length;
	uint32_t number = 0;

	if (length == 0 || length >= host_bytes || (bracketed && *end++ != ']')) {
		return false;
	}
	snprintf(host, host_bytes, "%.*s", (int)length, start);
	if (end[0] == ':' && isdigit((unsigned char)end[1])) {
		/* strtoul() needs glibc 2.38 when it is built there. */
		for (end++; isdigit((unsigned char)*end) && number <= UINT16_MAX; end++) {
			number = 10 * number + (uint32_t)(*end - '0');
		}
		*port = (uint16_t)number;
		return *end == '\0' && number > 0 && number <= UINT16_MAX;
	}
	return *end == '\0';
}

void
host_port_join(char *text, size_t text_bytes, const char *host, uint16_t port)
{
	int length = snprintf(text, text_bytes, strchr(host, ':') != NULL ? "[%s]" : "%s", host);

	if (port != 0 && (size_t)length < text_bytes) {
		snprintf(text + length, text_bytes - (size_t)length, ":%u", port);
	}
}

bool
network_source(const struct sockaddr *to, struct sockaddr_storage *from)
{
	socklen_t length =
		to->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
	int fd = socket(to->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool found = fd >= 0 && connect(fd, to, length) == 0 &&
		     getsockname(fd, (struct sockaddr *)from, &length) == 0;

	if (fd >= 0) {
		close(fd);
	}
	return found;
}

const struct addrinfo *
network_choose(const struct addrinfo *found)
{
	const struct addrinfo *best = found;
	int best_score = -1;

	for (; found != NULL; found = found->ai_next) {
		struct sockaddr_storage source;
		int score =
			2 * network_source(found->ai_addr, &source) + (found->ai_family == AF_INET);

		if (score > best_score) {
			best = found;
			best_score = score;
		}
	}
	return best;
}

void
network_text(const struct sockaddr *address, char text[INET6_ADDRSTRLEN])
{
	if (address->sa_family == AF_INET) {
		inet_ntop(AF_INET, &((const struct sockaddr_in *)address)->sin_addr, text,
			  INET6_ADDRSTRLEN);
	} else {
		inet_ntop(AF_INET6, &((const struct sockaddr_in6 *)address)->sin6_addr, text,
			  INET6_ADDRSTRLEN);
	}
}

bool
network_is_loopback(const struct sockaddr *address)
{
	if (address->sa_family == AF_INET) {
		return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
		       IN_LOOPBACKNET;
	}
	return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

/* The kernel reaches an address of its own from that same address. */
bool
network_is_local(const struct sockaddr *address)
{
	char to[INET6_ADDRSTRLEN], from[INET6_ADDRSTRLEN] = "";
	struct sockaddr_storage source = {0};

	network_text(address, to);
	if (network_source(address, &source)) {
		network_text((struct sockaddr *)&source, from);
	}
	return network_is_loopback(address) || strcmp(to, from) == 0;
}

uint32_t
network_host_tag(void)
{
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	char boot[64] = "", namespace[64] = "";
	bool known = fd >= 0 && read(fd, boot, sizeof(boot) - 1) > 0 &&
		     readlink("/proc/thread-self/ns/net", namespace, sizeof(namespace) - 1) > 0;

	if (fd >= 0) {
		close(fd);
	}
	return known ? (uint32_t)(hash_text(hash_text(HASH_START, boot), namespace) % 0xffffff) + 1
		     : 0;
}

uint64_t
hash_text(uint64_t hash, const char *text)
{
	for (; *text != '\0'; text++) {
		hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
	}
	return hash;
}
