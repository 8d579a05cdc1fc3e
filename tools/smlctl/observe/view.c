/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/view.h"

#include <stdlib.h>
#include <string.h>

#define MIN_ID_DIGITS 4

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

int
ask_and_show(const struct invocation *invocation, json_t *request,
	     void (*show)(const json_t *reply))
{
	struct stats *stats;
	json_t *reply;
	int status = stats_open(invocation->socket, &stats);

	if (status == EXIT_OK) {
		status = stats_ask(stats, json_incref(request), STATS_TIMEOUT_MS, &reply);
	}
	json_decref(request);
	stats_close(stats);
	if (status == EXIT_OK) {
		(invocation->json ? print_json : show)(reply);
		json_decref(reply);
	}
	return status;
}

const json_t *
fullest_pool(const json_t *status)
{
	json_t *pool, *fullest = NULL;
	size_t index;

	json_array_foreach (json_object_get(status, "pools"), index, pool) {
		if (fullest == NULL || real_of(pool, "free") < real_of(fullest, "free")) {
			fullest = pool;
		}
	}
	return fullest;
}
