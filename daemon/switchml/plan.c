/* SPDX-License-Identifier: Apache-2.0 */
#include "switchml/switchml.h"
#include "switchml/wire.h"
#include "util/util.h"

#include <errno.h>
#include <stdio.h>

/* The first reason stands. */
#define VETO(plan, ...)                                                                            \
	((plan)->obstacle.code == 0 ? error_set(&(plan)->obstacle, -ECONNREFUSED, __VA_ARGS__) : 0)

struct switch_offer
switchml_offer(const struct settings *settings, uint32_t offload)
{
	struct switch_offer offer = {.offload = offload};

	if (settings->switchml.controller[0] != '\0')
		offer.settings = (struct switch_settings){
			.threads = settings->switchml.threads,
			.max_outstanding_packets = settings->switchml.max_outstanding_packets,
			.packet_elements = settings->switchml.packet_elements,
			.worker_port = settings->switchml.worker_port,
			.stock_workers = settings->switchml.stock_workers,
		};
	return offer;
}

void
switchml_plan_veto(struct switchml_plan *plan, const char *reason)
{
	VETO(plan, "%s", reason);
}

/* The key of a setting in which the two differ, or NULL. */
static const char *
find_difference(const struct switch_settings *one, const struct switch_settings *other)
{
	if (one->threads != other->threads)
		return "threads";
	if (one->max_outstanding_packets != other->max_outstanding_packets)
		return "max_outstanding_packets";
	if (one->packet_elements != other->packet_elements)
		return "packet_elements";
	if (one->worker_port != other->worker_port)
		return "worker_port";
	return one->stock_workers != other->stock_workers ? "stock_workers" : NULL;
}

void
switchml_plan_take_offer(struct switchml_plan *plan, const struct enrol *enrol, const char *host)
{
	const struct switch_offer *offer = &enrol->switch_offer;
	const char *key;

	plan->wanted |= offer->offload > IPC_OFFLOAD_OFF;
	plan->required |= offer->offload == IPC_OFFLOAD_REQUIRE;
	if (offer->offload <= IPC_OFFLOAD_OFF)
		VETO(plan, "Rank %u has not opted in; set SML_SWITCHML for all.", enrol->rank);
	else if (offer->settings.threads == 0)
		VETO(plan, "Host %s has no switchml.controller.", host);
	else if (plan->settings.threads == 0)
		plan->settings = offer->settings;
	else if ((key = find_difference(&plan->settings, &offer->settings)) != NULL)
		VETO(plan, "Host %s differs from another in switchml.%s; make them equal.", host,
		     key);
}

int
switchml_plan_decide(struct switchml_plan *plan, uint32_t hosts, struct plan *message,
		     struct error *error)
{
	bool has_stock_workers = plan->settings.stock_workers > 0;
	/* Without the switch, the stock workers' share would be missing from every sum. */
	bool required = plan->required || has_stock_workers;
	uint32_t workers = hosts + plan->settings.stock_workers;
	struct error notes;

	plan->wanted &= hosts > 1 || has_stock_workers;
	if (workers > SWITCHML_MAX_WORKERS)
		VETO(plan, "A SwitchML switch serves 1 to %d hosts, not %u.", SWITCHML_MAX_WORKERS,
		     workers);
	if (workers > SWITCHML_MAX_WORKERS_LARGE &&
	    plan->settings.packet_elements == SWITCHML_LARGE_ELEMENTS)
		VETO(plan,
		     "With 256 elements a packet a SwitchML switch serves %d hosts, not %u; set "
		     "switchml.packet_elements to 64.",
		     SWITCHML_MAX_WORKERS_LARGE, workers);
	plan->planned = message->with_switch = plan->wanted && plan->obstacle.code == 0;
	if (plan->planned) {
		message->lanes = MAX(message->lanes, plan->settings.threads);
	} else if (plan->wanted && required) {
		return error_set(error, plan->obstacle.code,
				 "Group \"%s\" requires the SwitchML switch and cannot have it. %s",
				 message->name, plan->obstacle.text);
	} else if (plan->wanted) {
		error_set(&notes, 0, "The SwitchML switch was left out: %s%s%s",
			  plan->obstacle.text, message->notes[0] != '\0' ? " " : "",
			  message->notes);
		snprintf(message->notes, sizeof(message->notes), "%s", notes.text);
	}
	return 0;
}
