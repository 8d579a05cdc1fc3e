/* SPDX-License-Identifier: Apache-2.0 */
/* Lines on the stats socket, whole or damaged, while jobs come and go. Answers must be JSON. */
#include "jobs.h"

#include <inttypes.h>
#include <unistd.h>

static const struct {
	const char *command;
	const char *arguments; /* NULL: the id of a group */
} requests[] = {
	{"status", ""},
	{"group", NULL},
	{"trace", NULL},
	{"ping", ",\"host\":\"10.0.0.2:7730\",\"count\":2,\"size\":100"},
	{"capture", ",\"snap_bytes\":64"},
	{"frames", ""},
	{"log_level", ",\"level\":\"error\""},
	{"drain", ",\"if_idle\":true"},
	{"resume", ""},
};

static int g_sockets[WORLD_DAEMONS]; /* 0: not connected */

static void
hang_up(int *socket)
{
	static char answers[1 << 20];
	ssize_t bytes = read(*socket, answers, sizeof(answers));
	const char *line = answers, *end;

	while (bytes > 0 && (end = memchr(line, '\n', (size_t)(answers + bytes - line))) != NULL) {
		json_t *answer = json_loadb(line, (size_t)(end - line), 0, NULL);

		REQUIRE(json_is_object(answer));
		json_decref(answer);
		line = end + 1;
	}
	close(*socket);
	*socket = 0;
}

static void
ask(struct input *input, struct world *world)
{
	uint32_t daemon = take_below(input, WORLD_DAEMONS);
	uint32_t choice = take_below(input, ARRAY_SIZE(requests) + 1);
	const struct group *group = LIST_FIRST(&world_control(world, daemon)->groups.all);
	char line[256], id_argument[64];
	int bytes;

	if (g_sockets[daemon] == 0) {
		g_sockets[daemon] = world_connect_stats(world, daemon);
	}
	if (choice == ARRAY_SIZE(requests)) {
		hang_up(&g_sockets[daemon]);
		return;
	}
	snprintf(id_argument, sizeof(id_argument), ",\"id\":\"%016" PRIx64 "\"",
		 group != NULL ? group->layout->id : 0);
	bytes = snprintf(line, sizeof(line), "{\"command\":\"%s\"%s}\n", requests[choice].command,
			 requests[choice].arguments != NULL ? requests[choice].arguments
							    : id_argument);
	while (take_below(input, 4) == 1) {
		take_scribble(input, line, (size_t)bytes);
	}
	send(g_sockets[daemon], line, (size_t)bytes, 0);
}

static void
hang_up_all(void)
{
	for (uint32_t daemon = 0; daemon < WORLD_DAEMONS; daemon++) {
		if (g_sockets[daemon] != 0) {
			hang_up(&g_sockets[daemon]);
		}
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	jobs_run(&(struct input){data, bytes}, &(struct mischief){.step = ask});
	hang_up_all();
	return 0;
}
