/* SPDX-License-Identifier: Apache-2.0 */
/* The daemon's end of a client's socket, under a kernel that fails on demand. */
#include "control/client/socket.h"
#include "harness.h"
#include "ipc/socket.h"
#include "util/util.h"

#include <errno.h>
#include <event2/event.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REQUEST_ID 7

static int g_send_errno, g_failures_left;

ssize_t
sendmsg(int fd, const struct msghdr *message, int flags)
{
	if (g_failures_left > 0) {
		g_failures_left--;
		errno = g_send_errno;
		return -1;
	}
	return syscall(SYS_sendmsg, fd, message, flags);
}

static bool g_memfd_fails;

int
memfd_create(const char *name, unsigned int flags)
{
	errno = EMFILE;
	return g_memfd_fails ? -1 : (int)syscall(SYS_memfd_create, name, flags);
}

/* While the gate is shut, work on a heap's pages takes for ever. */
static _Atomic bool g_gate_is_shut;
static _Atomic int g_threads_at_gate, g_calls_on_loop;

int
madvise(void *addr, size_t len, int advice)
{
	if (advice == MADV_POPULATE_READ || advice == MADV_REMOVE || advice == MADV_DONTNEED) {
		g_calls_on_loop += gettid() == getpid();
		g_threads_at_gate++;
		while (g_gate_is_shut && gettid() != getpid()) {
			usleep(1000);
		}
		g_threads_at_gate--;
	}
	return (int)syscall(SYS_madvise, addr, len, advice);
}

static void
on_closed(void *context, struct client *client, const char *how)
{
}

static struct lcores g_lcores;
static struct self g_self = {.settings = &config_defaults, .lcores = &g_lcores};
static struct clients g_clients = {&g_self, .events.closed = on_closed};
static struct client_server g_server;

static int
connect_client(void)
{
	int fds[2];

	if (g_server.base == NULL) {
		client_server_init(&g_server, event_base_new(), &g_clients);
	}
	CU_ASSERT_FATAL(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, fds) == 0);
	client_server_accept(&g_server, fds[0], NULL);
	return fds[1];
}

#define RUN_LOOP_UNTIL(condition)                                                                  \
	for (int ms = 0; ms < 5000 && !(condition); ms++) {                                        \
		event_base_loop(g_server.base, EVLOOP_NONBLOCK);                                   \
		usleep(1000);                                                                      \
	}

static void
close_last_client(int fd)
{
	close(fd);
	RUN_LOOP_UNTIL(LIST_EMPTY(&g_clients.all));
	CU_ASSERT(LIST_EMPTY(&g_clients.all));
}

static void
ask(int fd, struct ipc_request request)
{
	request.id = REQUEST_ID;
	CU_ASSERT(ipc_send(fd, &request, sizeof(request), NULL, 0) == 0);
}

/* Returns its length: 0 if the daemon hangs up instead. */
static ssize_t
await_reply(int fd, struct ipc_reply *reply)
{
	ssize_t length = -EAGAIN;

	RUN_LOOP_UNTIL((length = ipc_receive(fd, reply, sizeof(*reply), NULL)) != -EAGAIN);
	return length;
}

static bool
succeeds(int fd)
{
	struct ipc_reply reply;

	return await_reply(fd, &reply) == sizeof(reply) && reply.error == 0;
}

static ssize_t
ask_while_sends_fail(int send_errno, struct ipc_reply *reply)
{
	int fd = connect_client();
	ssize_t length;

	ask(fd, (struct ipc_request){.type = IPC_TRIM});
	g_send_errno = send_errno;
	g_failures_left = 3;
	length = await_reply(fd, reply);
	g_failures_left = 0;
	close_last_client(fd);
	return length;
}

static void
test_a_reply_outlasts_a_passing_send_error(void)
{
	static const int passing[] = {EAGAIN, ENOBUFS, ENOMEM, ETOOMANYREFS};

	for (size_t i = 0; i < ARRAY_SIZE(passing); i++) {
		struct ipc_reply reply = {0};

		CU_ASSERT(ask_while_sends_fail(passing[i], &reply) == sizeof(reply));
		CU_ASSERT(reply.id == REQUEST_ID);
	}
}

static void
test_a_reply_that_cannot_be_sent_ends_the_connection(void)
{
	struct ipc_reply reply;

	CU_ASSERT(ask_while_sends_fail(EINVAL, &reply) == 0);
}

static void
test_no_client_waits_for_work_on_another_clients_pages(void)
{
	const struct ipc_request hello = {IPC_HELLO, .hello = {1, 1}}, ping = {.type = IPC_COMMIT};
	const struct ipc_request slow[] = {
		{IPC_COMMIT, .range = {0, 16 * MIB}},
		{IPC_RELEASE, .range = {0, 4 * MIB}},
		{IPC_TRIM, .range = {8 * MIB, 0}},
	};
	int big = connect_client(), other = connect_client();

	ask(big, hello);
	ask(other, hello);
	CU_ASSERT_FATAL(succeeds(big) && succeeds(other));
	for (size_t i = 0; i <= ARRAY_SIZE(slow); i++) {
		bool exits = i == ARRAY_SIZE(slow);

		g_gate_is_shut = true;
		if (exits) {
			close(big);
		} else {
			ask(big, slow[i]);
		}
		RUN_LOOP_UNTIL(g_threads_at_gate == 1);
		CU_ASSERT(g_threads_at_gate == 1);
		ask(other, ping);
		CU_ASSERT(succeeds(other));
		g_gate_is_shut = false;
		CU_ASSERT(exits || succeeds(big));
	}
	CU_ASSERT(g_calls_on_loop == 0);
	close_last_client(other);
}

static void
test_a_client_may_greet_again_after_a_refusal(void)
{
	const struct ipc_request hello = {IPC_HELLO, .hello = {1, 1}};
	int fd = connect_client();
	struct ipc_reply reply;

	g_lcores.lcore[g_lcores.count++].epoll_fd = epoll_create1(0);
	g_memfd_fails = true;
	ask(fd, hello);
	CU_ASSERT(await_reply(fd, &reply) == sizeof(reply) &&
		  strstr(reply.error_text, "ulimit -n") != NULL);
	g_memfd_fails = false;
	ask(fd, hello);
	CU_ASSERT(succeeds(fd));
	close_last_client(fd);
	close(g_lcores.lcore[--g_lcores.count].epoll_fd);
}

RUN_TESTS(TEST(test_no_client_waits_for_work_on_another_clients_pages),
	  TEST(test_a_client_may_greet_again_after_a_refusal),
	  TEST(test_a_reply_outlasts_a_passing_send_error),
	  TEST(test_a_reply_that_cannot_be_sent_ends_the_connection))
