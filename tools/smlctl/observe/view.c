/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/view.h"

#include "ipc/clock.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#define LINE_COLUMNS 80
#define MIN_ID_DIGITS 4

static volatile sig_atomic_t g_interrupted;

double
real_of(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

double
growth(const json_t *before, const json_t *after, const char *key)
{
	double difference = real_of(after, key) - real_of(before, key);

	return difference > 0 ? difference : 0;
}

json_t *
find_alike(const json_t *array, const json_t *model, const char *key)
{
	json_t *element;
	size_t index;

	json_array_foreach (array, index, element) {
		if (json_equal(json_object_get(element, key), json_object_get(model, key))) {
			return element;
		}
	}
	return NULL;
}

json_t *
matching_groups(const json_t *status, const char *key, const char *name)
{
	json_t *named = json_array(), *numbered = json_array(), *group;
	size_t index;

	json_array_foreach (json_object_get(status, key), index, group) {
		char *shown = printable(text_of(group, "name"));

		if (name == NULL || same(name, text_of(group, "name")) || same(name, shown)) {
			json_array_append(named, group);
		} else if (strlen(name) >= MIN_ID_DIGITS &&
			   strncmp(name, text_of(group, "id"), strlen(name)) == 0) {
			json_array_append(numbered, group);
		}
		free(shown);
	}
	if (json_array_size(named) == 0) {
		json_array_extend(named, numbered);
	}
	json_decref(numbered);
	return named;
}

int
fail_for_no_group(const char *name)
{
	return fail(EXIT_FAILED,
		    "this daemon has no group%s that you may see; 'smlctl status' lists them.",
		    name != NULL ? textf(" \"%s\"", name) : "");
}

void
put_real(json_t *object, const char *key, double value)
{
	json_object_set_new(object, key, json_real(value));
}

int
compare_reals(double a, double b)
{
	return (a > b) - (a < b);
}

struct sorted_element {
	json_t *value;
	size_t index;
	int (*compare)(const json_t *a, const json_t *b);
};

static int
compare_elements(const void *one, const void *other)
{
	const struct sorted_element *a = one, *b = other;
	int order = a->compare(a->value, b->value);

	return order != 0 ? order : (a->index > b->index) - (a->index < b->index);
}

void
sort_array(json_t *array, int (*compare)(const json_t *a, const json_t *b))
{
	size_t count = json_array_size(array);
	struct sorted_element *elements = allocate(count, sizeof(*elements));

	for (size_t i = 0; i < count; i++) {
		elements[i] =
			(struct sorted_element){json_incref(json_array_get(array, i)), i, compare};
	}
	qsort(elements, count, sizeof(*elements), compare_elements);
	for (size_t i = 0; i < count; i++) {
		json_array_set_new(array, i, elements[i].value);
	}
	free(elements);
}

void *
allocate(size_t count, size_t bytes)
{
	void *memory = calloc(count + 1, bytes);

	if (memory == NULL) {
		abort();
	}
	return memory;
}

double
share(double part, double whole)
{
	return whole > 0 ? part / whole : 0;
}

PRINTF_LIKE(1)
static struct words
words_of(const char *format, ...)
{
	struct words words;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(words.text, sizeof(words.text), format, arguments);
	va_end(arguments);
	return words;
}

/* Three digits, in the first of the units, each 1000 times the one before, that they suit. */
static struct words
scaled(double value, const char *const *units)
{
	int decimals = 0;

	for (; value >= 999.5 && units[1] != NULL; units++) {
		value /= 1000;
		decimals = value < 9.995 ? 2 : value < 99.95;
	}
	return words_of("%.*f%s", decimals, value, *units);
}

struct words
of_duration(double ns)
{
	long minutes = (long)(ns / NS_PER_S / 60);

	if (minutes < 10) {
		return scaled(ns, (const char *[]){" ns", " us", " ms", " s", NULL});
	}
	if (minutes < 120) {
		return words_of("%ld min", minutes);
	}
	return minutes < 48L * 60 ? words_of("%ld h", minutes / 60)
				  : words_of("%ld days", minutes / 60 / 24);
}

struct words
of_bytes(double bytes)
{
	return scaled(bytes, (const char *[]){" B", " kB", " MB", " GB", " TB", " PB", NULL});
}

struct words
of_bit_rate(double bits_per_s)
{
	return scaled(bits_per_s, (const char *[]){" b/s", " kb/s", " Mb/s", " Gb/s", NULL});
}

struct words
of_speed(double bits_per_s)
{
	return bits_per_s > 0 ? of_bit_rate(bits_per_s) : words_of("speed unknown");
}

struct words
of_count(double count)
{
	return scaled(count, (const char *[]){"", " k", " M", " G", " T", NULL});
}

struct words
of_share(double fraction)
{
	double percent = 100 * fraction;

	return words_of("%.*f%%",
			percent == 0 || percent >= 9.95 ? 0
			: percent < 0.995		? 2
							: 1,
			percent);
}

struct words
of_things(double count, const char *noun)
{
	return words_of("%.0f %s%s", count, noun, count == 1 ? "" : "s");
}

struct words
fitted(const char *text, int columns)
{
	char *safe = printable(text);
	size_t used = 0, before_last = 0;
	int width = 0, width_before_last = 0;
	struct words words;
	wchar_t character;

	while (safe[used] != '\0' && width <= columns && used < sizeof(words.text) / 2) {
		if (width < columns) {
			before_last = used;
			width_before_last = width;
		}
		used += mbrtowc(&character, safe + used, MB_CUR_MAX, &(mbstate_t){0});
		width += wcwidth(character);
	}
	if (safe[used] == '\0' && width <= columns) {
		words = words_of("%s%*s", safe, columns - width, "");
	} else {
		words = words_of("%.*s%-*s", (int)before_last, safe, columns - width_before_last,
				 "~");
	}
	free(safe);
	return words;
}

void
print_wrapped(const char *label, const char *format, ...)
{
	int indent = (int)strlen(label);
	size_t room = (size_t)(LINE_COLUMNS - indent);
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0) {
		abort();
	}
	va_end(arguments);
	for (const char *rest = text; *rest != '\0'; rest += strspn(rest, " ")) {
		const char *space = memrchr(rest, ' ', strnlen(rest, room + 1));
		size_t length = strlen(rest);

		if (length > room) {
			length = space != NULL ? (size_t)(space - rest) : strcspn(rest, " ");
		}
		print_line("%-*s%.*s", indent, rest == text ? label : "", (int)length, rest);
		rest += length;
	}
	free(text);
}

int
ask_and_show(const struct invocation *invocation, json_t *request,
	     void (*show)(const json_t *reply))
{
	json_t *reply;
	int status = stats_request(invocation->socket, request, STATS_TIMEOUT_MS, &reply);

	if (status == EXIT_OK) {
		(invocation->json ? print_json : show)(reply);
		json_decref(reply);
	}
	return status;
}

int
ask(struct stats *stats, json_t *request, int timeout_ms, json_t **reply)
{
	int status = stats_send(stats, request);

	*reply = NULL;
	return status != EXIT_OK ? status : stats_receive(stats, timeout_ms, reply);
}

int
ask_status(struct stats *stats, json_t **reply)
{
	return ask(stats, json_pack("{ss}", "command", "status"), STATS_TIMEOUT_MS, reply);
}

static void
on_interrupt(int number)
{
	g_interrupted = 1;
}

void
catch_interrupts(void)
{
	struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGHUP, &action, NULL);
}

bool
interrupted(void)
{
	return g_interrupted != 0;
}

void
pause_for(double seconds)
{
	struct timespec time = clock_timespec((uint64_t)(seconds * NS_PER_S));

	if (!interrupted()) {
		nanosleep(&time, NULL);
	}
}

uint64_t
unix_now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_REALTIME, &time);
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}
