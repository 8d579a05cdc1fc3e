/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/meeting.h"

#include "ipc/network.h"
#include "libsmlclient/interface.h"
#include "libsmlclient/token.h"

/* Below the ports that the kernel, Kubernetes and PyTorch hand out. Every release must agree. */
#define FIRST_PORT 10000
#define PORTS 10000

void
meeting_choose_port(const struct sml_client *client, struct options *options)
{
	if ((client->features & IPC_IS_PRIVATE) != 0 && options->host[0] != '\0' &&
	    options->port == 0) {
		options->port = FIRST_PORT +
				(hash_text(HASH_START, options->join.name) + geteuid()) % PORTS;
	}
}

int
meeting_check_token(const struct sml_client *client, const struct ipc_join *join)
{
	const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
	char host[HOST_NAME_BYTES];
	struct addrinfo *found;
	bool is_local;

	if (join->host_tag == 0 || join->host_tag == client->host_tag ||
	    client->host_tag != network_host_tag() ||
	    !host_port_split(join->rendezvous, host, sizeof(host), &(uint16_t){0}) ||
	    getaddrinfo(host, NULL, &hints, &found) != 0) {
		return 0;
	}
	is_local = network_is_local(found->ai_addr);
	freeaddrinfo(found);
	if (is_local) {
		return fail(-ENXIO,
			    "The token was made on another host, but its address, %s, is this "
			    "host's own too. " IPC_WRONG_ADDRESS_FIX,
			    host);
	}
	return 0;
}

bool
meeting_try_elsewhere(struct options *options)
{
	struct options other = *options;
	char tried[HOST_NAME_BYTES];
	struct failure why;

	failure_save(&why, -ENXIO);
	copy_text(other.host, sizeof(other.host), options->known_host);
	other.known_host[0] = '\0';
	if (host_port_split(options->join.rendezvous, tried, sizeof(tried), &other.port) &&
	    options_resolve(&other) == 0 &&
	    strcmp(other.join.rendezvous, options->join.rendezvous) != 0) {
		*options = other;
		return true;
	}
	failure_raise(&why);
	return false;
}

/* Leaves `own` alone unless the host is another one, or names an interface of this one. */
static void
route_to(const char *rendezvous, char own[INET6_ADDRSTRLEN])
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
	struct sockaddr_storage source = {0};
	char host[HOST_NAME_BYTES];
	struct addrinfo *found;

	if (own[0] == '\0' && host_port_split(rendezvous, host, sizeof(host), &(uint16_t){0}) &&
	    getaddrinfo(host, NULL, &hints, &found) == 0) {
		if (network_source(network_choose(found)->ai_addr, &source) &&
		    !network_is_loopback((struct sockaddr *)&source)) {
			network_text((struct sockaddr *)&source, own);
		}
		freeaddrinfo(found);
	}
}

/* A process that shares its daemon's network knows better than the daemon where its peers are. */
static int
choose_address(struct sml_client *client, char address[IPC_ADDRESS_BYTES])
{
	char host[HOST_NAME_BYTES], own[INET6_ADDRSTRLEN];
	uint16_t port = 0;

	copy_text(address, IPC_ADDRESS_BYTES, client->address);
	if ((client->features & IPC_ANY_ADDRESS) == 0 || client->host_tag != network_host_tag()) {
		return 0;
	}
	if (interface_address(own) != 0) {
		return -EINVAL;
	}
	pthread_mutex_lock(&client->lock);
	copy_text(host, sizeof(host), client->last_rendezvous);
	pthread_mutex_unlock(&client->lock);
	route_to(host, own);
	options_known_host(host);
	route_to(host, own);
	if (own[0] != '\0' && host_port_split(client->address, host, sizeof(host), &port)) {
		host_port_join(address, IPC_ADDRESS_BYTES, own, port);
	}
	return 0;
}

int
sml_token_create(sml_client *client, struct sml_token *token)
{
	int rc = token != NULL ? client_check(client) : fail_null("token");
	char address[IPC_ADDRESS_BYTES];

	rc = rc != 0 ? rc : choose_address(client, address);
	return rc != 0 ? rc : token_make(address, client->host_tag, token);
}
