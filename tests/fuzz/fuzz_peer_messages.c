/* SPDX-License-Identifier: Apache-2.0 */
/* Messages between daemons: real ones that are edited or replayed, and a stranger's bytes. */
#include "jobs.h"

#define MAX_REMEMBERED 256

/* The linker sends the daemon's calls here; see mk/fuzz.mk. */
json_t *__wrap_json_loadb(const char *text, size_t bytes, size_t flags, json_error_t *error);
json_t *__real_json_loadb(const char *text, size_t bytes, size_t flags, json_error_t *error);

static struct {
	struct input *input;
	json_t *seen;
	uint32_t countdown; /* to the message that is edited; 0: none */
} g_tap;

/* Stores the key of a member of an object, or else the index of an element of an array. */
static json_t *
take_child(struct input *input, json_t *parent, const char **key, size_t *index)
{
	size_t children = json_object_size(parent) + json_array_size(parent);
	size_t skipped = *index = take_below(input, (uint32_t)MAX(children, 1));
	json_t *child;

	json_object_foreach (parent, *key, child) {
		if (skipped-- == 0) {
			return child;
		}
	}
	*key = NULL;
	return json_array_get(parent, *index);
}

static json_t *
take_seen(struct input *input)
{
	return json_array_get(g_tap.seen,
			      take_below(input, (uint32_t)MAX(json_array_size(g_tap.seen), 1)));
}

/* NULL removes the old value. */
static json_t *
take_value(struct input *input, const json_t *old)
{
	char text[2 * IPC_ERROR_BYTES];
	const char *key;
	size_t index;
	json_int_t number;

	switch (take_below(input, 8)) {
	case 0:
		return json_integer(
			(json_int_t)((uint64_t)json_integer_value(old) + take_below(input, 9) - 4));
	case 1:
		take_bytes(input, &number, sizeof(number));
		return json_integer(number);
	case 2:
		return json_integer((INT64_C(1) << take_below(input, 34)) - take_below(input, 3));
	case 3:
		memset(text, (int)take_below(input, 128), sizeof(text));
		return json_stringn(text, take_below(input, sizeof(text)));
	case 4:
		return json_deep_copy(take_child(input, take_seen(input), &key, &index));
	case 5:
		return json_array();
	case 6:
		return json_null();
	default:
		return NULL;
	}
}

static void
edit(struct input *input, json_t *parent)
{
	const char *key;
	size_t index;
	json_t *child = take_child(input, parent, &key, &index);
	json_t *value;

	if (json_object_size(child) + json_array_size(child) > 0 && take_below(input, 4) != 0) {
		edit(input, child);
		return;
	}
	value = take_value(input, child);
	if (key != NULL && value == NULL) {
		json_object_del(parent, key);
	} else if (key != NULL) {
		json_object_set_new(parent, key, value);
	} else if (value == NULL) {
		json_array_remove(parent, index);
	} else if (take_below(input, 2)) {
		json_array_append_new(parent, value);
	} else {
		json_array_set_new(parent, index, value);
	}
}

json_t *
__wrap_json_loadb(const char *text, size_t bytes, size_t flags, json_error_t *error)
{
	json_t *message = __real_json_loadb(text, bytes, flags, error);

	if (json_object_size(message) < 2) {
		return message; /* a heartbeat, or not a message at all */
	}
	if (json_array_size(g_tap.seen) < MAX_REMEMBERED) {
		json_array_append(g_tap.seen, message);
	}
	if (g_tap.countdown > 0 && --g_tap.countdown == 0) {
		do {
			edit(g_tap.input, message);
		} while (take_below(g_tap.input, 2));
	}
	return message;
}

static void
replay(struct input *input, struct world *world)
{
	char *text = json_dumps(take_seen(input), JSON_COMPACT);
	struct peer *peer = world_take_peer(world, input);
	struct message message;

	if (text != NULL && peer != NULL) {
		if (message_decode(text, strlen(text), &message)) {
			peer_send(peer, &message);
		}
		message_release(&message);
	}
	free(text);
}

static void
send_raw_bytes(struct input *input, struct world *world)
{
	struct node *node = &world->cluster->nodes[take_below(input, WORLD_DAEMONS)];
	uint8_t frame[4 + UINT8_MAX] = {0, 0, 0, (uint8_t)take_below(input, 256)};
	size_t bytes = 4 + (size_t)frame[3];
	size_t kept = take_below(input, 2) ? 0 : 4;

	take_bytes(input, frame + kept, bytes - kept);
	connection_intrude(node->daemon, frame, bytes);
	world_turn(world);
}

static void
make_mischief(struct input *input, struct world *world)
{
	uint32_t kind = take_below(input, 8);

	if (kind < 4) {
		g_tap.countdown = 1 + take_below(input, 64);
	} else if (kind < 7) {
		g_tap.countdown = 0;
		replay(input, world);
		g_tap.countdown = kind - 4;
	} else {
		send_raw_bytes(input, world);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	struct input input = {data, bytes};

	g_tap.input = &input;
	g_tap.seen = json_array();
	g_tap.countdown = 0;
	jobs_run(&input, &(struct mischief){.step = make_mischief, .peers_lie = true});
	json_decref(g_tap.seen);
	g_tap.input = NULL;
	return 0;
}
