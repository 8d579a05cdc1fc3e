/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/context.h"

#include "util/util.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>

#define TIME_SHARE_DIVISOR 4
#define BURST_NS (100 * NS_PER_MS)

static int
write_text(const char *text, size_t bytes, void *output)
{
	return evbuffer_add(output, text, bytes);
}

void
stats_answer(struct stats_connection *connection, json_t *reply)
{
	struct evbuffer *output = bufferevent_get_output(connection->socket);

	add_count(reply, "schema", STATS_SCHEMA);
	json_dump_callback(reply, write_text, output, JSON_COMPACT | JSON_ENSURE_ASCII);
	evbuffer_add(output, "\n", 1);
	json_decref(reply);
}

json_t *
stats_refusal(const char *format, ...)
{
	struct error escaped;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(escaped.text, sizeof(escaped.text), format, arguments);
	va_end(arguments);
	error_set(&escaped, 0, "%s", escaped.text);
	return json_pack("{ss}", "error", escaped.text);
}

void
stats_charge(struct admin *admin, uint64_t cpu_ns)
{
	admin->rested_ns = MAX(admin->rested_ns + BURST_NS, admin->self->now_ns) - BURST_NS +
			   cpu_ns * TIME_SHARE_DIVISOR;
}

uint64_t
get_count(const json_t *object, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(object, key));
}

void
add_count(json_t *object, const char *key, uint64_t count)
{
	uint64_t sum = (get_count(object, key) + count) & INT64_MAX;

	json_object_set_new_nocheck(object, key, json_integer((json_int_t)sum));
}
