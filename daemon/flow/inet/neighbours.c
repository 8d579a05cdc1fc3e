/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/inet/neighbours.h"

#include "ipc/clock.h"
#include "util/util.h"

#include <errno.h>

#define BURST_GAP_NS (2 * NS_PER_MS)
#define FIRST_RETRY_NS (10 * NS_PER_MS) /* doubles with each unanswered request */
#define MAX_DOUBLINGS 7
#define FRESH_NS NS_PER_S /* a new path trusts an answer of this age */
#define CONFLICT_INTERVAL_NS NS_PER_S
#define REFRESH_INTERVAL_NS (15 * NS_PER_S)
/* Answers this close together come from two hosts, not from one that was replaced. */
#define SAME_MOMENT_NS (100 * NS_PER_MS)
#define CONFLICT_MEMORY_NS (3 * NS_PER_S)

/* Threads read the clock at different moments, so then_ns may be the later one. */
static bool
is_within(uint64_t then_ns, uint64_t interval_ns, uint64_t now_ns)
{
	return then_ns != 0 && now_ns < then_ns + interval_ns;
}

static void
ask_by(struct neighbours *table, struct neighbour *entry, uint64_t due_ns)
{
	entry->due_ns = MIN(entry->due_ns, due_ns);
	table->due_ns = MIN(table->due_ns, due_ns);
}

/* Makes a missing entry, in the place of one that nobody uses if need be. NULL if all are used. */
static struct neighbour *
find_entry(struct neighbours *table, uint32_t ip, uint64_t given_mac)
{
	struct neighbour *vacant = NULL;

	for (struct neighbour *entry = table->entries; entry < table->entries + table->used;
	     entry++) {
		if (entry->ip == ip && (ip != 0 || entry->mac == given_mac))
			return entry;
		vacant = entry->references == 0 ? entry : vacant;
	}
	if (table->used < MAX_NEIGHBOURS)
		vacant = &table->entries[table->used++];
	if (vacant != NULL)
		*vacant = (struct neighbour){.ip = ip, .mac = given_mac};
	return vacant;
}

int
neighbours_get(struct neighbours *table, uint32_t ip, uint64_t given_mac, uint64_t now_ns,
	       struct neighbour **neighbour, struct error *error)
{
	bool is_near = (uint64_t)(ip ^ table->subnet.ip) >> (32 - table->subnet.prefix_bits) == 0;
	struct neighbour *entry;

	if (given_mac == 0 && ip == table->subnet.ip)
		return error_set(error, -EADDRINUSE,
				 "another daemon also has the data address %s; give each host its "
				 "own port.address",
				 IP_TEXT(ip));
	if (given_mac == 0 && !is_near && table->gateway == 0)
		return error_set(
			error, -ENETUNREACH,
			"%s is outside this host's data subnet, %s/%u; set port.gateway, or "
			"correct port.address",
			IP_TEXT(ip), IP_TEXT(table->subnet.ip), table->subnet.prefix_bits);
	pthread_mutex_lock(&table->lock);
	entry = find_entry(table, given_mac != 0 ? 0 : is_near ? ip : table->gateway, given_mac);
	if (entry != NULL) {
		/* A remembered conflict may have been put right since, so ARP is asked anew. */
		if (entry->references == 0 &&
		    is_within(entry->changed_ns, CONFLICT_MEMORY_NS, now_ns))
			*entry = (struct neighbour){.ip = entry->ip};
		if (!is_within(table->self.heard_ns, SAME_MOMENT_NS, now_ns)) {
			table->self = (struct neighbour){0};
			/* If we have overheard every peer, no request tells them our MAC. */
			table->announces = !table->kernel_answers;
		}
		/* Only an answer to the last probe counts. */
		if (table->self.conflict_until_ns < table->self.heard_ns + CONFLICT_MEMORY_NS)
			table->self.conflict_until_ns = 0;
		*neighbour = entry;
		entry->references++;
		entry->unanswered = 0;
		ask_by(table, entry,
		       is_within(entry->heard_ns, FRESH_NS, now_ns) ? entry->due_ns : 0);
		ask_by(table, &table->self, table->self.due_ns);
	}
	pthread_mutex_unlock(&table->lock);
	return entry != NULL
		       ? 0
		       : error_set(error, -ENOSPC,
				   "this daemon already talks to %d hosts, which is its limit; use "
				   "smaller groups",
				   MAX_NEIGHBOURS);
}

void
neighbours_put(struct neighbours *table, struct neighbour *neighbour)
{
	pthread_mutex_lock(&table->lock);
	neighbour->references--;
	pthread_mutex_unlock(&table->lock);
}

int
neighbours_check(struct neighbours *table, const struct neighbour *neighbour, uint64_t now_ns,
		 struct error *error)
{
	bool is_self = neighbour == &table->self;
	uint64_t mac = is_self ? table->local->mac : neighbour->mac;
	uint32_t ip = is_self ? table->local->ip : neighbour->ip;
	uint64_t other_mac;

	if (mac == 0)
		return error_set(error, -EHOSTUNREACH,
				 "nothing answers ARP for %s%s; check the cable, port.vlan and %s",
				 ip == table->gateway ? "the gateway " : "", IP_TEXT(ip),
				 ip == table->gateway ? "port.gateway" : "port.address");
	pthread_mutex_lock(&table->lock);
	other_mac = now_ns < neighbour->conflict_until_ns ? neighbour->other_mac : 0;
	pthread_mutex_unlock(&table->lock);
	if (other_mac == 0)
		return 0;
	return error_set(
		error, -EADDRINUSE,
		"two hosts, %s%s and %s, both claim the address %s; give each its own port.address",
		is_self ? "this one at " : "", MAC_TEXT(mac), MAC_TEXT(other_mac), IP_TEXT(ip));
}

void
neighbours_restart(struct neighbours *table)
{
	pthread_mutex_lock(&table->lock);
	for (uint32_t i = 0; i < table->used; i++)
		table->entries[i].due_ns = 0;
	table->announces = !table->kernel_answers;
	ask_by(table, &table->self, 0);
	pthread_mutex_unlock(&table->lock);
}

/* The newest claim wins, so a host that was replaced is followed at once. */
static void
learn(struct neighbours *table, struct neighbour *entry, uint64_t mac, uint64_t now_ns)
{
	/* An awaited answer makes way for the next requests. */
	if (entry->mac == 0 && entry->references > 0)
		table->due_ns = 0;
	if (entry->mac != mac && entry->mac != 0) {
		if (is_within(entry->heard_ns, SAME_MOMENT_NS, now_ns) ||
		    (entry->other_mac == mac &&
		     is_within(entry->changed_ns, CONFLICT_MEMORY_NS, now_ns)))
			entry->conflict_until_ns = now_ns + CONFLICT_MEMORY_NS;
		entry->other_mac = entry->mac;
		entry->changed_ns = now_ns;
		/* Is the old host still there? */
		ask_by(table, entry,
		       now_ns + (now_ns < entry->conflict_until_ns ? CONFLICT_INTERVAL_NS : 0));
	} else if (!is_within(entry->changed_ns, CONFLICT_MEMORY_NS, now_ns)) {
		entry->due_ns = now_ns + REFRESH_INTERVAL_NS;
	}
	entry->mac = mac;
	entry->heard_ns = now_ns;
}

bool
neighbours_receive(struct neighbours *table, const struct arp *arp, uint64_t now_ns)
{
	bool has_our_address = arp->sender_ip == table->local->ip;
	struct neighbour *entry;

	pthread_mutex_lock(&table->lock);
	if (has_our_address && arp->sender_mac != table->local->mac) {
		table->self.other_mac = arp->sender_mac;
		table->self.conflict_until_ns = now_ns + CONFLICT_MEMORY_NS;
		ask_by(table, &table->self, now_ns + CONFLICT_INTERVAL_NS);
	} else if (!has_our_address && arp->sender_ip != 0 &&
		   (entry = find_entry(table, arp->sender_ip, 0)) != NULL) {
		learn(table, entry, arp->sender_mac, now_ns);
	}
	pthread_mutex_unlock(&table->lock);
	return !has_our_address && arp->is_request && arp->target_ip == table->local->ip &&
	       !table->kernel_answers;
}

void
neighbours_send_requests(struct neighbours *table, uint64_t now_ns, uint32_t most,
			 void (*send)(void *context, const struct arp *request), void *context)
{
	uint64_t mac = table->local->mac;
	uint32_t ip = table->local->ip;

	if (now_ns < table->due_ns || pthread_mutex_trylock(&table->lock) != 0)
		return;
	/* RFC 5227: a probe draws a conflicting answer, and an announcement updates caches. */
	if (now_ns >= table->self.due_ns) {
		send(context, &(struct arp){true, mac, 0, ip});
		if (table->announces)
			send(context, &(struct arp){true, mac, ip, ip});
		table->announces = false;
		table->self.heard_ns = now_ns;
		table->self.due_ns = now_ns + REFRESH_INTERVAL_NS;
	}
	table->due_ns = table->self.due_ns;
	for (struct neighbour *entry = table->entries; entry < table->entries + table->used;
	     entry++) {
		if (entry->references == 0 || entry->ip == 0)
			continue;
		if (now_ns >= entry->due_ns && most > 0) {
			uint64_t retry_ns = FIRST_RETRY_NS << MIN(entry->unanswered, MAX_DOUBLINGS);

			send(context, &(struct arp){true, mac, ip, entry->ip});
			entry->due_ns = now_ns + (entry->mac == 0 ? retry_ns : REFRESH_INTERVAL_NS);
			entry->unanswered++;
			most--;
		}
		ask_by(table, entry, MAX(entry->due_ns, now_ns + BURST_GAP_NS));
	}
	pthread_mutex_unlock(&table->lock);
}
