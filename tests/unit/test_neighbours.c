/* SPDX-License-Identifier: Apache-2.0 */
/* Address resolution and duplicate detection, in virtual time. */
#include "flow/inet/neighbours.h"
#include "harness.h"
#include "ipc/clock.h"
#include "util/util.h"

#include <errno.h>
#include <string.h>

enum { OUR_IP = 0x0a000001, PEER_IP = 0x0a000002, GATEWAY_IP = 0x0a0000fe, FAR_IP = 0x0a010001 };
enum { OUR_MAC = 0x01, MAC_A = 0x0a, MAC_B = 0x0b };

static const struct local_address local = {.mac = OUR_MAC, .ip = OUR_IP};
static struct neighbours table;
static struct error error;
static uint64_t now_ns;

struct tally {
	uint32_t target_ip;
	int count;
};

static void
reset(void)
{
	memset(&table, 0, sizeof(table));
	pthread_mutex_init(&table.lock, NULL);
	table.local = &local;
	table.subnet = (struct subnet_address){OUR_IP, 24};
	now_ns = NS_PER_S;
}

static struct neighbour *
get(uint32_t ip, uint64_t mac)
{
	struct neighbour *neighbour = NULL;

	CU_ASSERT_EQUAL_FATAL(neighbours_get(&table, ip, mac, now_ns, &neighbour, &error), 0);
	return neighbour;
}

static void
count_request(void *context, const struct arp *request)
{
	struct tally *tally = context;

	tally->count += request->target_ip == tally->target_ip;
}

static int
requests_for(uint32_t ip)
{
	struct tally tally = {ip, 0};

	neighbours_send_requests(&table, now_ns, 2, count_request, &tally);
	return tally.count;
}

static int
requests_after(uint64_t ms, uint32_t ip)
{
	now_ns += ms * NS_PER_MS;
	return requests_for(ip);
}

static void
hear(uint32_t ip, uint64_t mac)
{
	CU_ASSERT_FALSE(neighbours_receive(&table, &(struct arp){false, mac, ip, OUR_IP}, now_ns));
}

static void
a_neighbour_is_asked_for_ever_less_often_until_it_answers(void)
{
	struct neighbour *peer;

	reset();
	peer = get(PEER_IP, 0);
	CU_ASSERT_EQUAL(requests_for(PEER_IP), 1);
	CU_ASSERT_EQUAL(neighbours_check(&table, peer, now_ns, &error), -EHOSTUNREACH);
	CU_ASSERT_PTR_NOT_NULL(strstr(error.text, "10.0.0.2"));
	for (uint64_t wait_ms = 10; wait_ms < 5000; wait_ms *= 2) {
		CU_ASSERT_EQUAL(requests_after(MIN(wait_ms, 1280) - 1, PEER_IP), 0);
		CU_ASSERT_EQUAL(requests_after(1, PEER_IP), 1);
	}
	hear(PEER_IP, MAC_A);
	CU_ASSERT_EQUAL(peer->mac, MAC_A);
	CU_ASSERT_EQUAL(neighbours_check(&table, peer, now_ns, &error), 0);
	CU_ASSERT_EQUAL(requests_after(1000, PEER_IP), 0);
	CU_ASSERT_EQUAL(requests_after(20000, PEER_IP), 1);
	neighbours_put(&table, peer);
	CU_ASSERT_EQUAL(requests_after(20000, PEER_IP), 0);
}

static void
another_subnet_needs_the_gateway(void)
{
	struct neighbour *far;

	reset();
	CU_ASSERT_EQUAL(neighbours_get(&table, FAR_IP, 0, now_ns, &far, &error), -ENETUNREACH);
	CU_ASSERT_PTR_NOT_NULL(strstr(error.text, "port.gateway"));
	table.gateway = GATEWAY_IP;
	far = get(FAR_IP, 0);
	CU_ASSERT_EQUAL(requests_for(GATEWAY_IP), 1);
	hear(GATEWAY_IP, MAC_B);
	CU_ASSERT(far->mac == MAC_B && get(FAR_IP + 1, 0) == far);
}

static void
a_given_mac_is_kept(void)
{
	struct neighbour *given;

	reset();
	given = get(PEER_IP, MAC_A);
	CU_ASSERT_EQUAL(requests_after(300, PEER_IP), 0);
	hear(PEER_IP, MAC_B);
	CU_ASSERT_EQUAL(given->mac, MAC_A);
	CU_ASSERT_PTR_EQUAL(get(PEER_IP, MAC_A), given);
	CU_ASSERT_PTR_NOT_EQUAL(get(PEER_IP, 0), given);
}

static void
two_answers_are_a_conflict_until_one_stops(void)
{
	struct neighbour *peer;

	reset();
	peer = get(PEER_IP, 0);
	hear(PEER_IP, MAC_A);
	hear(PEER_IP, MAC_B);
	CU_ASSERT_EQUAL(neighbours_check(&table, peer, now_ns, &error), -EADDRINUSE);
	CU_ASSERT(strstr(error.text, "00:00:00:00:00:0a") &&
		  strstr(error.text, "00:00:00:00:00:0b"));
	for (int second = 0; second < 5; second++)
		if (requests_after(1000, PEER_IP) > 0)
			hear(PEER_IP, MAC_B);
	CU_ASSERT_EQUAL(neighbours_check(&table, peer, now_ns, &error), 0);
}

static void
a_replaced_host_is_no_conflict_unless_the_old_one_returns(void)
{
	struct neighbour *peer;

	reset();
	peer = get(PEER_IP, 0);
	CU_ASSERT_EQUAL(requests_for(PEER_IP), 1);
	hear(PEER_IP, MAC_A);
	now_ns += NS_PER_S;
	hear(PEER_IP, MAC_B);
	CU_ASSERT(peer->mac == MAC_B && neighbours_check(&table, peer, now_ns, &error) == 0);
	CU_ASSERT_EQUAL(requests_after(200, PEER_IP), 1);
	hear(PEER_IP, MAC_A);
	CU_ASSERT_EQUAL(neighbours_check(&table, peer, now_ns, &error), -EADDRINUSE);
}

static void
our_address_is_answered_for_and_watched(void)
{
	const struct arp request = {true, MAC_A, PEER_IP, OUR_IP};
	struct neighbour *self;

	reset();
	CU_ASSERT(neighbours_receive(&table, &request, now_ns));
	table.kernel_answers = true;
	CU_ASSERT_FALSE(neighbours_receive(&table, &request, now_ns));
	CU_ASSERT_EQUAL(requests_after(0, OUR_IP), 1);
	hear(OUR_IP, OUR_MAC);
	CU_ASSERT_EQUAL(neighbours_check(&table, &table.self, now_ns, &error), 0);
	hear(OUR_IP, MAC_B);
	CU_ASSERT_EQUAL(neighbours_check(&table, &table.self, now_ns, &error), -EADDRINUSE);
	CU_ASSERT_PTR_NOT_NULL(strstr(error.text, "00:00:00:00:00:0b"));
	CU_ASSERT_EQUAL(requests_after(1000, OUR_IP), 1);
	CU_ASSERT_EQUAL(neighbours_check(&table, &table.self, now_ns + 5 * NS_PER_S, &error), 0);
	CU_ASSERT_EQUAL(neighbours_get(&table, OUR_IP, 0, now_ns, &self, &error), -EADDRINUSE);
}

static void
a_full_table_is_refused_and_entries_are_reused_blank(void)
{
	struct neighbour *last = NULL;

	reset();
	table.subnet.prefix_bits = 8;
	for (uint32_t i = 0; i < MAX_NEIGHBOURS; i++)
		last = get(FAR_IP + i, 0);
	hear(last->ip, MAC_A);
	CU_ASSERT_EQUAL(neighbours_get(&table, PEER_IP, 0, now_ns, &last, &error), -ENOSPC);
	neighbours_put(&table, last);
	CU_ASSERT_EQUAL(get(PEER_IP, 0)->mac, 0);
}

static void
count_any(void *count, const struct arp *request)
{
	*(int *)count += request->target_ip != OUR_IP;
}

static void
hosts_that_are_overheard_are_not_asked_for(void)
{
	struct neighbour *peers[64];
	int count = 0;

	reset();
	for (uint32_t i = 0; i < 32; i++)
		neighbours_receive(&table, &(struct arp){true, MAC_B + i, PEER_IP + i, FAR_IP},
				   now_ns);
	for (uint32_t i = 0; i < 64; i++)
		peers[i] = get(PEER_IP + i, 0);
	neighbours_send_requests(&table, now_ns, 2, count_any, &count);
	for (uint32_t i = 32; i < 64; i++)
		neighbours_receive(&table, &(struct arp){true, MAC_B + i, PEER_IP + i, FAR_IP},
				   now_ns);
	neighbours_send_requests(&table, now_ns + NS_PER_S, 64, count_any, &count);
	CU_ASSERT_EQUAL(count, 2);
	for (uint32_t i = 0; i < 64; i++)
		CU_ASSERT_EQUAL(peers[i]->mac, MAC_B + i);
}

static void
a_host_that_knows_its_peers_still_announces_itself(void)
{
	reset();
	CU_ASSERT_EQUAL(requests_for(OUR_IP), 1);
	now_ns += NS_PER_S;
	hear(PEER_IP, MAC_A);
	get(PEER_IP, 0);
	CU_ASSERT_EQUAL(requests_for(OUR_IP), 2); /* a probe and an announcement */
}

static void
a_join_forgets_a_conflict_that_the_last_probe_did_not_find(void)
{
	reset();
	hear(OUR_IP, MAC_B);
	CU_ASSERT_EQUAL(requests_after(1000, OUR_IP), 1);
	get(PEER_IP, 0);
	CU_ASSERT_EQUAL(neighbours_check(&table, &table.self, now_ns, &error), 0);
	hear(OUR_IP, MAC_B);
	get(PEER_IP + 1, 0);
	CU_ASSERT_EQUAL(neighbours_check(&table, &table.self, now_ns, &error), -EADDRINUSE);
}

RUN_TESTS(TEST(a_join_forgets_a_conflict_that_the_last_probe_did_not_find),
	  TEST(a_host_that_knows_its_peers_still_announces_itself),
	  TEST(hosts_that_are_overheard_are_not_asked_for),
	  TEST(a_neighbour_is_asked_for_ever_less_often_until_it_answers),
	  TEST(another_subnet_needs_the_gateway), TEST(a_given_mac_is_kept),
	  TEST(two_answers_are_a_conflict_until_one_stops),
	  TEST(a_replaced_host_is_no_conflict_unless_the_old_one_returns),
	  TEST(our_address_is_answered_for_and_watched),
	  TEST(a_full_table_is_refused_and_entries_are_reused_blank))
