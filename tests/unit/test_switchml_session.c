/* SPDX-License-Identifier: Apache-2.0 */
/* Session set-up against the software controller, on loopback. */
#include "switchml/rpc.h"
#include "tests/switchml/rig.h"
#include "tests/unit/harness.h"
#include "tools/switchml/controller.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define MAX_RANKS 3
#define AMPLE_MS 60000

struct outcome {
	bool done;
	struct switchml_address address;
	struct error error;
};

struct bench {
	struct event_base *base;
	struct switch_model *model;
	struct controller *controller;
	char name[32];
	struct outcome outcomes[MAX_RANKS];
	char requests[MAX_RANKS * 4][256]; /* "method hex", as they arrived */
	size_t request_count;
};

static void
note_request(void *context, const char *method, const struct rpc_message *request)
{
	struct bench *bench = context;
	char *text = bench->requests[bench->request_count++];
	uint8_t encoded[RPC_MAX_ENCODED_BYTES];
	size_t bytes = rpc_encode(request, encoded);

	text += sprintf(text, "%s ", strrchr(method, '/') + 1);
	for (size_t i = 0; i < bytes; i++)
		text += sprintf(text, "%02x", encoded[i]);
}

static void
open_bench(struct bench *bench, enum controller_mood mood)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};

	signal(SIGPIPE, SIG_IGN);
	*bench = (struct bench){.base = event_base_new(),
				.model = switch_model_create(&rig_switch, NULL, NULL)};
	bench->controller = controller_create(bench->base, &address, bench->model, mood);
	CU_ASSERT_PTR_NOT_NULL_FATAL(bench->controller);
	controller_observe(bench->controller, note_request, bench);
	snprintf(bench->name, sizeof(bench->name), "localhost:%u", ntohs(address.sin_port));
}

static void
close_bench(struct bench *bench)
{
	if (bench->controller != NULL)
		controller_destroy(bench->controller);
	switch_model_destroy(bench->model);
	event_base_free(bench->base);
}

static void
note_outcome(void *context, const struct switchml_address *address, const struct error *error)
{
	struct outcome *outcome = context;

	CU_ASSERT_FALSE(outcome->done);
	outcome->done = true;
	if (error != NULL)
		outcome->error = *error;
	else
		outcome->address = *address;
}

static struct switchml_session *
start(struct bench *bench, uint32_t rank, const struct switchml_shape *shape, uint64_t id,
      uint32_t timeout_ms)
{
	const struct switchml_session_request request = {
		.controller = bench->name,
		.rank = rank,
		.workers = shape->workers,
		.packet_elements = shape->packet_elements,
		.address = rig_address(rank),
		.session_id = id + rank,
		.timeout_ms = timeout_ms,
	};

	return switchml_session_start(bench->base, &request, note_outcome, &bench->outcomes[rank]);
}

static void
run_all(struct bench *bench, const struct switchml_shape *shape, uint64_t id, uint32_t timeout_ms)
{
	for (uint32_t rank = 0; rank < shape->workers; rank++)
		start(bench, rank, shape, id, timeout_ms);
	for (uint32_t rank = 0; rank < shape->workers; rank++)
		while (!bench->outcomes[rank].done)
			event_base_loop(bench->base, EVLOOP_ONCE);
}

static bool
decode_hex(const char *hex, struct rpc_message *message)
{
	uint8_t data[RPC_MAX_ENCODED_BYTES];
	size_t bytes = strlen(hex) / 2;

	for (size_t i = 0; i < bytes; i++)
		data[i] = strtoul((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
	return rpc_decode(data, bytes, message);
}

/* Crosses out and returns the place of the first such request, or -1. */
static int
take_request(struct bench *bench, const char *method, const char *hex)
{
	char wanted[256];

	snprintf(wanted, sizeof(wanted), "%s %s", method, hex);
	for (size_t i = 0; i < bench->request_count; i++) {
		if (strcmp(bench->requests[i], wanted) == 0) {
			bench->requests[i][0] = '\0';
			return (int)i;
		}
	}
	return -1;
}

static void
replay_calls(const struct capture *capture)
{
	FILE *file = capture_open(capture, "grpc.txt");
	char rank[8], method[32], hex[128];
	int workers = (int)capture->shape.workers;
	struct rpc_message first = {0};
	struct bench bench;
	size_t lines = 0;

	CU_ASSERT_PTR_NOT_NULL_FATAL(file);
	CU_ASSERT_FATAL(fscanf(file, "0 Broadcast %127s", hex) == 1 && decode_hex(hex, &first));
	open_bench(&bench, CONTROLLER_SERVES);
	run_all(&bench, &capture->shape, first.fields[BROADCAST_VALUE], AMPLE_MS);
	fseek(file, 0, SEEK_SET);
	for (; fscanf(file, "%7s %31s %127s %*s", rank, method, hex) == 3; lines++) {
		int place = take_request(&bench, method, hex);

		CU_ASSERT(place >= 0);
		/* Broadcasts, rank 0's UdpSession and a Barrier come before any other's. */
		if (strcmp(method, "UdpSession") == 0)
			CU_ASSERT_EQUAL(place > 2 * workers, strcmp(rank, "0") != 0);
	}
	CU_ASSERT_EQUAL(lines, bench.request_count);
	for (int i = 0; i < workers; i++) {
		CU_ASSERT_EQUAL(bench.outcomes[i].address.ip, rig_switch.ip);
		CU_ASSERT(!memcmp(bench.outcomes[i].address.mac, rig_switch.mac, ETHER_ADDR_LEN));
	}
	fclose(file);
	close_bench(&bench);
}

static void
test_requests_equal_the_stock_clients(void)
{
	for (size_t i = 0; i < CAPTURE_COUNT; i++)
		replay_calls(&captures[i]);
}

static void
expect_failure(struct bench *bench, uint32_t timeout_ms, int code, const char *words)
{
	run_all(bench, &captures[0].shape, 1, timeout_ms);
	CU_ASSERT_EQUAL(bench->outcomes[0].error.code, code);
	CU_ASSERT_EQUAL(bench->outcomes[1].error.code, code);
	CU_ASSERT_PTR_NOT_NULL(strstr(bench->outcomes[1].error.text, words));
	close_bench(bench);
}

static void
test_refusal_names_the_mac_and_leaves_nobody_in_a_barrier(void)
{
	struct bench bench;

	open_bench(&bench, CONTROLLER_REFUSES);
	expect_failure(&bench, AMPLE_MS, -ECONNREFUSED, "02:00:00:00:00:02");
	CU_ASSERT_EQUAL(bench.request_count, 8);
}

static void
test_silent_controller_times_out(void)
{
	struct bench bench;

	open_bench(&bench, CONTROLLER_MUTE);
	expect_failure(&bench, 100, -ETIMEDOUT, "Broadcast");
}

static void
test_absent_controller_fails_at_once(void)
{
	struct bench bench;

	open_bench(&bench, CONTROLLER_SERVES);
	controller_destroy(bench.controller);
	bench.controller = NULL;
	expect_failure(&bench, AMPLE_MS, -EHOSTUNREACH, strerror(ECONNREFUSED));
}

static void
test_bad_controller_name_is_explained(void)
{
	struct bench bench;

	open_bench(&bench, CONTROLLER_SERVES);
	strcpy(bench.name, "localhost:99999");
	expect_failure(&bench, AMPLE_MS, -EINVAL, "host:port");
}

static void
test_cancelled_sessions_never_call_back(void)
{
	struct switchml_session *session;
	struct bench bench;

	open_bench(&bench, CONTROLLER_SERVES);
	switchml_session_cancel(start(&bench, 0, &captures[0].shape, 1, 1));
	session = start(&bench, 1, &captures[0].shape, 1, AMPLE_MS);
	while (bench.request_count == 0)
		event_base_loop(bench.base, EVLOOP_ONCE);
	switchml_session_cancel(session);
	event_base_loopexit(bench.base, &(struct timeval){.tv_usec = 20000});
	event_base_dispatch(bench.base);
	CU_ASSERT(!bench.outcomes[0].done && !bench.outcomes[1].done);
	close_bench(&bench);
}

static void
test_decoding_skips_unknown_fields_and_refuses_cut_ones(void)
{
	struct rpc_message message;

	CU_ASSERT(decode_hex("7a02aabb"
			     "7805"
			     "7d01020304"
			     "790102030405060708"
			     "1007",
			     &message));
	CU_ASSERT_EQUAL(message.fields[2], 7);
	CU_ASSERT_FALSE(decode_hex("0880", &message));
	CU_ASSERT_FALSE(decode_hex("7a05aa", &message));
	CU_ASSERT_FALSE(decode_hex("088080808080808080808001", &message));
}

RUN_TESTS(TEST(test_requests_equal_the_stock_clients),
	  TEST(test_refusal_names_the_mac_and_leaves_nobody_in_a_barrier),
	  TEST(test_silent_controller_times_out), TEST(test_absent_controller_fails_at_once),
	  TEST(test_bad_controller_name_is_explained),
	  TEST(test_cancelled_sessions_never_call_back),
	  TEST(test_decoding_skips_unknown_fields_and_refuses_cut_ones))
