/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/neighbours.h"

#include "ipc/clock.h"

#include <errno.h>

#define MISS_INTERVAL_NS (10 * NS_PER_MS)
#define UNRESOLVED_INTERVAL_NS (200 * NS_PER_MS)
#define CONFLICT_INTERVAL_NS NS_PER_S
#define REFRESH_INTERVAL_NS (15 * NS_PER_S)
/* Answers this close together come from two stations, not from one that was replaced. */
#define SAME_MOMENT_NS (100 * NS_PER_MS)
#define CONFLICT_MEMORY_NS (3 * NS_PER_S)
#define ONE_REUSE (MAC_BROADCAST + 1)

/* Threads read the clock at different moments, so then_ns may be the later one. */
static bool
is_within(uint64_t then_ns, uint64_t interval_ns, uint64_t now_ns)
{
	return then_ns != 0 && now_ns < then_ns + interval_ns;
}

static void
mark(struct neighbours *table, _Atomic bool *request)
{
	*request = true;
	table->has_requests = true;
}

static int
find_next_hop(const struct neighbours *table, uint32_t ip, uint32_t *next_hop, struct error *error)
{
	uint32_t host_bits = 32 - table->subnet.prefix_bits;

	if (ip == table->subnet.ip)
		return error_set(error, -EADDRINUSE,
				 "another daemon also has the data address %s; give each host its "
				 "own port.address",
				 ip_text(ip).text);
	*next_hop = (uint64_t)(ip ^ table->subnet.ip) >> host_bits == 0 ? ip : table->gateway;
	if (*next_hop == 0)
		return error_set(
			error, -ENETUNREACH,
			"%s is outside this host's data subnet, %s/%u; set port.gateway, or "
			"correct port.address",
			ip_text(ip).text, ip_text(table->subnet.ip).text,
			table->subnet.prefix_bits);
	return 0;
}

static struct neighbour *
find_entry(struct neighbours *table, uint32_t ip, uint32_t next_hop, uint64_t given_mac)
{
	struct neighbour *vacant = NULL;

	for (uint32_t i = 0; i < table->used; i++) {
		struct neighbour *entry = &table->entries[i];

		if (entry->references == 0)
			vacant = vacant != NULL ? vacant : entry;
		else if (entry->ip == ip && entry->next_hop == next_hop &&
			 (given_mac == 0 || neighbour_mac(entry) == given_mac))
			return entry;
	}
	if (vacant == NULL && table->used < MAX_NEIGHBOURS)
		vacant = &table->entries[table->used++];
	return vacant;
}

int
neighbours_get(struct neighbours *table, uint32_t ip, uint64_t given_mac,
	       struct neighbour **neighbour, struct error *error)
{
	uint32_t next_hop = 0;
	struct neighbour *entry;

	if (given_mac == 0 && find_next_hop(table, ip, &next_hop, error) != 0)
		return error->code;
	entry = find_entry(table, ip, next_hop, given_mac);
	if (entry == NULL)
		return error_set(error, -ENOSPC,
				 "this daemon already talks to %d hosts, which is its limit; use "
				 "smaller groups",
				 MAX_NEIGHBOURS);
	if (entry->references++ == 0) {
		entry->ip = ip;
		entry->binding = (entry->binding & ~MAC_BROADCAST) + ONE_REUSE + given_mac;
		entry->heard_ns = entry->changed_ns = entry->asked_ns = 0;
		entry->rival.mac = entry->rival.conflict_until_ns = 0;
		entry->next_hop = next_hop;
	}
	if (next_hop != 0)
		mark(table, &entry->ask);
	*neighbour = entry;
	return 0;
}

void
neighbour_put(struct neighbour *neighbour)
{
	if (--neighbour->references == 0)
		neighbour->next_hop = 0;
}

uint64_t
rival_mac(const struct rival *rival, uint64_t now_ns)
{
	return now_ns < rival->conflict_until_ns ? rival->mac : 0;
}

int
neighbour_check(const struct neighbour *neighbour, uint64_t now_ns, struct error *error)
{
	uint64_t rival = rival_mac(&neighbour->rival, now_ns);
	uint64_t mac = neighbour_mac(neighbour);
	uint32_t next_hop = neighbour->next_hop;

	if (mac == 0)
		return error_set(error, -EHOSTUNREACH,
				 "nothing answers ARP for %s%s; check the cable, port.vlan and %s",
				 next_hop != neighbour->ip ? "the gateway " : "",
				 ip_text(next_hop).text,
				 next_hop != neighbour->ip ? "port.gateway" : "port.address");
	if (rival != 0)
		return error_set(error, -EADDRINUSE,
				 "two stations, %s and %s, both claim the address %s; give each "
				 "its own",
				 mac_text(mac).text, mac_text(rival).text, ip_text(next_hop).text);
	return 0;
}

static bool
is_due(const struct neighbour *entry, uint64_t now_ns)
{
	uint64_t interval_ns = REFRESH_INTERVAL_NS;

	if (neighbour_mac(entry) == 0)
		interval_ns = UNRESOLVED_INTERVAL_NS;
	else if (rival_mac(&entry->rival, now_ns) != 0)
		interval_ns = CONFLICT_INTERVAL_NS;
	else if (entry->changed_ns >= entry->asked_ns) /* is the old station still there? */
		return true;
	return !is_within(entry->asked_ns, interval_ns, now_ns);
}

void
neighbours_refresh(struct neighbours *table, uint64_t now_ns)
{
	bool in_conflict = rival_mac(&table->rival, now_ns) != 0;

	for (uint32_t i = 0; i < table->used; i++)
		if (table->entries[i].next_hop != 0 && is_due(&table->entries[i], now_ns))
			mark(table, &table->entries[i].ask);
	if (!is_within(table->probed_ns, in_conflict ? CONFLICT_INTERVAL_NS : REFRESH_INTERVAL_NS,
		       now_ns)) {
		table->probed_ns = now_ns;
		mark(table, &table->probe);
	}
}

void
neighbours_restart(struct neighbours *table)
{
	for (uint32_t i = 0; i < table->used; i++)
		table->entries[i].ask = true;
	table->announce = !table->kernel_answers;
	mark(table, &table->probe);
}

void
neighbours_miss(struct neighbours *table, const struct neighbour *neighbour, uint64_t now_ns)
{
	if (!is_within(neighbour->asked_ns, MISS_INTERVAL_NS, now_ns))
		mark(table, &table->entries[neighbour - table->entries].ask);
}

/* The newest claim wins, so a host that was replaced is followed at once. */
static void
bind_mac(struct neighbour *entry, uint64_t binding, uint64_t mac, uint64_t now_ns)
{
	uint64_t old_mac = binding & MAC_BROADCAST;

	if (old_mac != mac &&
	    !atomic_compare_exchange_strong(&entry->binding, &binding, binding - old_mac + mac))
		return;
	if (old_mac != mac && old_mac != 0) {
		bool came_back = entry->rival.mac == mac &&
				 is_within(entry->changed_ns, CONFLICT_MEMORY_NS, now_ns);

		entry->rival.mac = old_mac;
		entry->changed_ns = now_ns;
		if (came_back || is_within(entry->heard_ns, SAME_MOMENT_NS, now_ns))
			entry->rival.conflict_until_ns = now_ns + CONFLICT_MEMORY_NS;
	}
	entry->heard_ns = now_ns;
}

void
neighbours_learn(struct neighbours *table, uint32_t ip, uint64_t mac, uint64_t now_ns)
{
	for (uint32_t i = 0; i < table->used; i++) {
		struct neighbour *entry = &table->entries[i];
		uint64_t binding = entry->binding; /* before next_hop, which is set after it */

		if (entry->next_hop == ip)
			bind_mac(entry, binding, mac, now_ns);
	}
}

bool
neighbours_receive(struct neighbours *table, const struct arp *arp, uint64_t now_ns,
		   struct arp *reply)
{
	const struct station *station = table->station;

	if (arp->sender_ip == station->ip) {
		if (arp->sender_mac != station->mac) {
			table->rival.mac = arp->sender_mac;
			table->rival.conflict_until_ns = now_ns + CONFLICT_MEMORY_NS;
		}
		return false;
	}
	if (arp->sender_ip != 0)
		neighbours_learn(table, arp->sender_ip, arp->sender_mac, now_ns);
	*reply = (struct arp){false, station->mac, station->ip, arp->sender_ip};
	return arp->is_request && arp->target_ip == station->ip && !table->kernel_answers;
}

void
neighbours_send_requests(struct neighbours *table, uint64_t now_ns,
			 void (*send)(void *context, const struct arp *request), void *context)
{
	uint64_t mac = table->station->mac;
	uint32_t ip = table->station->ip;

	if (!atomic_exchange(&table->has_requests, false))
		return;
	/* RFC 5227: a probe draws an answer from a rival, and an announcement updates caches. */
	if (atomic_exchange(&table->probe, false))
		send(context, &(struct arp){true, mac, 0, ip});
	if (atomic_exchange(&table->announce, false))
		send(context, &(struct arp){true, mac, ip, ip});
	for (uint32_t i = 0; i < table->used; i++) {
		struct neighbour *entry = &table->entries[i];
		uint32_t next_hop;

		if (!entry->ask || !atomic_exchange(&entry->ask, false))
			continue;
		next_hop = entry->next_hop;
		entry->asked_ns = now_ns;
		if (next_hop != 0)
			send(context, &(struct arp){true, mac, ip, next_hop});
	}
}
