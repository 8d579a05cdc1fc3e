/* SPDX-License-Identifier: Apache-2.0 */
/* Address resolution and duplicate detection, in virtual time. */
#include "flow/neighbours.h"
#include "harness.h"
#include "ipc/clock.h"

#include <errno.h>
#include <string.h>

enum { OUR_IP = 0x0a000001, PEER_IP = 0x0a000002, GATEWAY_IP = 0x0a0000fe, FAR_IP = 0x0a010001 };
enum { OUR_MAC = 0x01, MAC_A = 0x0a, MAC_B = 0x0b };

static const struct station station = {.mac = OUR_MAC, .ip = OUR_IP};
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
	table.station = &station;
	table.subnet = (struct subnet_address){OUR_IP, 24};
	now_ns = NS_PER_S;
}

static struct neighbour *
get(uint32_t ip, uint64_t mac)
{
	struct neighbour *neighbour = NULL;

	CU_ASSERT_EQUAL_FATAL(neighbours_get(&table, ip, mac, &neighbour, &error), 0);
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

	neighbours_send_requests(&table, now_ns, count_request, &tally);
	return tally.count;
}

static int
requests_after(uint64_t ms, uint32_t ip)
{
	now_ns += ms * NS_PER_MS;
	neighbours_refresh(&table, now_ns);
	return requests_for(ip);
}

static void
hear(uint32_t ip, uint64_t mac)
{
	struct arp reply;

	CU_ASSERT_FALSE(
		neighbours_receive(&table, &(struct arp){false, mac, ip, OUR_IP}, now_ns, &reply));
}

static void
a_neighbour_is_asked_for_until_it_answers(void)
{
	struct neighbour *peer;

	reset();
	peer = get(PEER_IP, 0);
	CU_ASSERT_EQUAL(requests_for(PEER_IP), 1);
	CU_ASSERT_EQUAL(neighbour_check(peer, now_ns, &error), -EHOSTUNREACH);
	CU_ASSERT_PTR_NOT_NULL(strstr(error.text, "10.0.0.2"));
	neighbours_miss(&table, peer, now_ns);
	CU_ASSERT_EQUAL(requests_for(PEER_IP), 0);
	now_ns += 20 * NS_PER_MS;
	neighbours_miss(&table, peer, now_ns);
	CU_ASSERT_EQUAL(requests_for(PEER_IP), 1);
	CU_ASSERT_EQUAL(requests_after(300, PEER_IP), 1);
	hear(PEER_IP, MAC_A);
	CU_ASSERT_EQUAL(neighbour_mac(peer), MAC_A);
	CU_ASSERT_EQUAL(neighbour_check(peer, now_ns, &error), 0);
	CU_ASSERT_EQUAL(requests_after(1000, PEER_IP), 0);
	CU_ASSERT_EQUAL(requests_after(20000, PEER_IP), 1);
	neighbour_put(peer);
	CU_ASSERT_EQUAL(requests_after(20000, PEER_IP), 0);
}

static void
another_subnet_needs_the_gateway(void)
{
	struct neighbour *far;

	reset();
	CU_ASSERT_EQUAL(neighbours_get(&table, FAR_IP, 0, &far, &error), -ENETUNREACH);
	CU_ASSERT_PTR_NOT_NULL(strstr(error.text, "port.gateway"));
	table.gateway = GATEWAY_IP;
	far = get(FAR_IP, 0);
	CU_ASSERT_EQUAL(requests_for(GATEWAY_IP), 1);
	hear(GATEWAY_IP, MAC_B);
	CU_ASSERT(far->ip == FAR_IP && neighbour_mac(far) == MAC_B);
}

static void
a_given_mac_is_kept(void)
{
	struct neighbour *given;

	reset();
	given = get(PEER_IP, MAC_A);
	CU_ASSERT_EQUAL(requests_after(300, PEER_IP), 0);
	hear(PEER_IP, MAC_B);
	CU_ASSERT_EQUAL(neighbour_mac(given), MAC_A);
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
	CU_ASSERT_EQUAL(neighbour_check(peer, now_ns, &error), -EADDRINUSE);
	CU_ASSERT(strstr(error.text, "00:00:00:00:00:0a") &&
		  strstr(error.text, "00:00:00:00:00:0b"));
	for (int second = 0; second < 5; second++)
		if (requests_after(1000, PEER_IP) > 0)
			hear(PEER_IP, MAC_B);
	CU_ASSERT_EQUAL(neighbour_check(peer, now_ns, &error), 0);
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
	CU_ASSERT(neighbour_mac(peer) == MAC_B && neighbour_check(peer, now_ns, &error) == 0);
	CU_ASSERT_EQUAL(requests_after(200, PEER_IP), 1);
	hear(PEER_IP, MAC_A);
	CU_ASSERT_EQUAL(neighbour_check(peer, now_ns, &error), -EADDRINUSE);
}

static void
our_address_is_answered_for_and_watched(void)
{
	const struct arp request = {true, MAC_A, PEER_IP, OUR_IP};
	struct neighbour *self;
	struct arp reply;

	reset();
	CU_ASSERT(neighbours_receive(&table, &request, now_ns, &reply));
	CU_ASSERT(!reply.is_request && reply.sender_mac == OUR_MAC && reply.target_ip == PEER_IP);
	table.kernel_answers = true;
	CU_ASSERT_FALSE(neighbours_receive(&table, &request, now_ns, &reply));
	CU_ASSERT_EQUAL(requests_after(0, OUR_IP), 1);
	hear(OUR_IP, OUR_MAC);
	CU_ASSERT_EQUAL(rival_mac(&table.rival, now_ns), 0);
	hear(OUR_IP, MAC_B);
	CU_ASSERT_EQUAL(rival_mac(&table.rival, now_ns), MAC_B);
	CU_ASSERT_EQUAL(requests_after(1000, OUR_IP), 1);
	CU_ASSERT_EQUAL(rival_mac(&table.rival, now_ns + 5 * NS_PER_S), 0);
	CU_ASSERT_EQUAL(neighbours_get(&table, OUR_IP, 0, &self, &error), -EADDRINUSE);
}

static void
a_full_table_is_refused_and_entries_are_reused_blank(void)
{
	struct neighbour *last = NULL;

	reset();
	table.gateway = GATEWAY_IP;
	for (uint32_t i = 0; i < MAX_NEIGHBOURS; i++)
		last = get(FAR_IP + i, 0);
	hear(GATEWAY_IP, MAC_A);
	CU_ASSERT_EQUAL(neighbours_get(&table, PEER_IP, 0, &last, &error), -ENOSPC);
	neighbour_put(last);
	CU_ASSERT_EQUAL(neighbour_mac(get(PEER_IP, 0)), 0);
}

RUN_TESTS(TEST(a_neighbour_is_asked_for_until_it_answers), TEST(another_subnet_needs_the_gateway),
	  TEST(a_given_mac_is_kept), TEST(two_answers_are_a_conflict_until_one_stops),
	  TEST(a_replaced_host_is_no_conflict_unless_the_old_one_returns),
	  TEST(our_address_is_answered_for_and_watched),
	  TEST(a_full_table_is_refused_and_entries_are_reused_blank))
