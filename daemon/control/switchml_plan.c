/* SPDX-License-Identifier: Apache-2.0 */
#include "control/switchml_plan.h"

#include "control/formation.h"
#include "core/switchml_shape.h"

#include <errno.h>

json_t *
switchml_plan_offer(const struct settings *settings, uint32_t offload)
{
	json_t *offer = with_number(json_object(), "offload", offload);
	json_t *shared;

	if (settings->switchml.controller[0] == '\0')
		return offer;
	shared = json_object();
	with_number(shared, "threads", settings->switchml.threads);
	with_number(shared, "max_outstanding_packets", settings->switchml.max_outstanding_packets);
	with_number(shared, "packet_elements", settings->switchml.packet_elements);
	with_number(shared, "worker_port", settings->switchml.worker_port);
	with_number(shared, "stock_workers", settings->switchml.stock_workers);
	json_object_set_new(offer, "settings", shared);
	return offer;
}

void
switchml_plan_veto(struct switchml_plan *plan, const char *reason)
{
	if (plan->obstacle.code == 0)
		error_set(&plan->obstacle, -ECONNREFUSED, "%s", reason);
}

static uint32_t
setting(const struct switchml_plan *plan, const char *key)
{
	return (uint32_t)json_integer_value(json_object_get(plan->settings, key));
}

void
switchml_plan_take_offer(struct switchml_plan *plan, json_t *offer, uint32_t rank, const char *host)
{
	json_int_t offload = json_integer_value(json_object_get(offer, "offload"));
	json_t *settings = json_object_get(offer, "settings");
	struct error reason = {0};
	const char *key;
	json_t *value;

	plan->wanted |= offload > IPC_OFFLOAD_OFF;
	plan->required |= offload == IPC_OFFLOAD_REQUIRE;
	if (offload <= IPC_OFFLOAD_OFF)
		error_set(&reason, -EINVAL, "Rank %u has not opted in; set SML_SWITCHML for all.",
			  rank);
	else if (!json_is_object(settings))
		error_set(&reason, -EINVAL, "Host %s has no switchml.controller.", host);
	else if (plan->settings == NULL)
		plan->settings = json_incref(settings);
	json_object_foreach (plan->settings, key, value) {
		if (reason.code == 0 && !json_equal(value, json_object_get(settings, key)))
			error_set(&reason, -EINVAL,
				  "Host %s differs from another in switchml.%s; make them equal.",
				  host, key);
	}
	if (reason.code != 0)
		switchml_plan_veto(plan, reason.text);
}

static void
check_shape(struct switchml_plan *plan, uint32_t hosts)
{
	uint32_t threads = setting(plan, "threads");
	const struct switchml_shape shape = {
		.workers = hosts + setting(plan, "stock_workers"),
		.threads = threads,
		.window = threads == 0 ? 0 : setting(plan, "max_outstanding_packets") / threads,
		.packet_elements = setting(plan, "packet_elements"),
	};
	struct error error;

	if (plan->settings != NULL && switchml_shape_check(&shape, &error) != 0)
		switchml_plan_veto(plan, error.text);
}

int
switchml_plan_decide(struct formation *formation, struct error *error)
{
	struct switchml_plan *plan = &formation->switchml;
	bool has_stock_workers = setting(plan, "stock_workers") > 0;
	/* Without the switch, the stock workers' share would be missing from every sum. */
	bool required = plan->required || has_stock_workers;

	plan->wanted &= formation->hosts > 1 || has_stock_workers;
	check_shape(plan, formation->hosts);
	plan->planned = plan->wanted && plan->obstacle.code == 0;
	plan->registering = false;
	if (plan->wanted && !plan->planned && required)
		return error_set(error, plan->obstacle.code,
				 "Group \"%s\" requires the SwitchML switch and cannot have it. %s",
				 formation->name, plan->obstacle.text);
	return 0;
}

uint32_t
switchml_plan_describe(const struct switchml_plan *plan, json_t *message)
{
	const char *notes = json_string_value(json_object_get(message, "notes"));
	struct error joined;

	json_object_set_new(message, "switchml", json_boolean(plan->planned));
	if (plan->wanted && !plan->planned) {
		error_set(&joined, 0, "The SwitchML switch was left out: %s%s%s",
			  plan->obstacle.text, notes[0] != '\0' ? " " : "", notes);
		json_object_set_new(message, "notes", json_string(joined.text));
	}
	return plan->planned ? setting(plan, "threads") : 1;
}
