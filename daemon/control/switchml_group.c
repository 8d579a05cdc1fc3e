/* SPDX-License-Identifier: Apache-2.0 */
#include "control/switchml_group.h"

#include "control/group.h"
#include "control/switchml_session.h"
#include "core/switchml_setup.h"
#include "core/text.h"
#include "core/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define PROOF_POLL_US 2000

struct switchml_group {
	struct switchml_setup setup;
	struct switchml_session *session; /* while registering */
	struct event *proof_timer;	  /* from then on */
	bool warned_of_nan;
};

/* Lanes hear of a rank's leaving before they hear of a later group, so its word is enough. */
static bool
holds_the_ports(const struct group *group)
{
	if (group->switchml == NULL || group->lanes_state != LANES_RUNNING)
		return false;
	for (uint32_t i = 0; i < group->local_count; i++)
		if (!group->local[i].leaving)
			return true;
	return false;
}

int
switchml_group_claim(struct group *group, struct error *error)
{
	const struct control *control = group->control;
	const struct settings *settings = control->settings;
	const struct switchml_shape shape = {
		.workers = group->layout->hosts + settings->switchml.stock_workers,
		.threads = settings->switchml.threads,
		.window = settings->switchml.max_outstanding_packets / settings->switchml.threads,
		.packet_elements = settings->switchml.packet_elements,
	};
	const struct group *other;

	if (settings->switchml.controller[0] == '\0' || group->layout->lanes < shape.threads)
		return error_set(error, -EPROTO, "The plan does not fit the settings of %s.",
				 control->self.name);
	if (switchml_shape_check(&shape, error) != 0)
		return error->code;
	LIST_FOREACH (other, &control->groups, entry)
		if (holds_the_ports(other))
			return error_set(
				error, -EBUSY,
				"It serves one group at a time, and another on host %s has it.",
				control->self.name);
	group->switchml = aligned_alloc(IPC_CACHE_LINE, sizeof(*group->switchml));
	if (group->switchml == NULL)
		abort();
	*group->switchml = (struct switchml_group){
		.setup = {.shape = shape, .stock_workers = settings->switchml.stock_workers}};
	return 0;
}

struct switchml_setup *
switchml_group_setup(const struct group *group)
{
	return group->switchml != NULL ? &group->switchml->setup : NULL;
}

static void
fail_proof(struct group *group, uint32_t thread, enum switchml_proof proof)
{
	const struct settings *settings = group->control->settings;
	char ip[IP_TEXT_BYTES];
	struct error error;

	text_of_ip(group->switchml->setup.ip, ip);
	if (proof == SWITCHML_PROOF_WRONG)
		error_set(
			&error, -EPROTO,
			"The switch at %s summed a probe wrongly; check that no other job uses it.",
			ip);
	else
		error_set(&error, -EHOSTUNREACH,
			  "The switch at UDP %s:%u did not answer port %u of host %s. Check every "
			  "host's link to it, and that it was built for %u elements a packet.",
			  ip, settings->switchml.switch_port,
			  settings->switchml.worker_port + thread, group->control->self.name,
			  settings->switchml.packet_elements);
	group_fail(group, &error, NODE_SWITCH);
}

static void
on_proof_timer(evutil_socket_t fd, short events, void *argument)
{
	struct group *group = argument;
	const struct switchml_setup *setup = &group->switchml->setup;

	for (uint32_t thread = 0; thread < setup->shape.threads; thread++) {
		enum switchml_proof proof = setup->threads[thread].proof;

		if (proof == SWITCHML_PROOF_PENDING) {
			evtimer_add(group->switchml->proof_timer,
				    &(struct timeval){.tv_usec = PROOF_POLL_US});
			return;
		}
		if (proof != SWITCHML_PROOF_GIVEN) {
			fail_proof(group, thread, proof);
			return;
		}
	}
	peer_send(group->rendezvous, message_about("plan_ready", group->layout->id));
}

static void
on_registered(void *context, const struct switchml_address *address, const struct error *failure)
{
	struct group *group = context;
	struct switchml_group *self = group->switchml;
	struct error error;

	self->session = NULL;
	if (failure != NULL || port_neighbour_get(group->control->port, address->ip, address->mac,
						  &self->setup.neighbour, &error) != 0) {
		group_fail(group, failure != NULL ? failure : &error, NODE_SWITCH);
		return;
	}
	self->setup.ip = address->ip; /* sets the lanes probing */
	self->proof_timer = evtimer_new(group->control->base, on_proof_timer, group);
	if (self->proof_timer == NULL)
		abort();
	event_active(self->proof_timer, EV_TIMEOUT, 0);
}

void
switchml_group_register(struct group *group)
{
	struct control *control = group->control;
	struct switchml_group *self = group->switchml;
	struct switchml_session_request request;
	struct port_info port;
	struct timespec now;
	struct error error;

	if (self == NULL || group->lanes_state != LANES_RUNNING || self->session != NULL ||
	    self->setup.ip != 0)
		return;
	port_get_info(control->port, &port);
	clock_gettime(CLOCK_REALTIME, &now);
	request = (struct switchml_session_request){
		.controller = control->settings->switchml.controller,
		.rank = group->layout->self,
		.workers = self->setup.shape.workers,
		.packet_elements = self->setup.shape.packet_elements,
		.address.ip = port.ip,
		.session_id = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec,
		/* Stock workers start when they please, so only the join's own timeout applies. */
		.timeout_ms =
			self->setup.stock_workers > 0 ? UINT32_MAX : control_silence_ms(control),
	};
	memcpy(request.address.mac, port.mac, sizeof(port.mac));
	self->session = switchml_session_start(control->base, &request, on_registered, group);
	if (self->session == NULL) {
		error_set(&error, -ENOMEM, "The daemon on %s is out of memory or descriptors.",
			  control->self.name);
		group_fail(group, &error, NODE_SWITCH);
	}
}

uint32_t
switchml_group_window_bytes(const struct group *group)
{
	uint32_t mark_bytes = group_mark_bytes(group->layout);

	if (group->switchml == NULL)
		return 0;
	/* The look-ahead can start anywhere in a mark. */
	return roundup(switchml_lookahead_bytes(&group->switchml->setup.shape), mark_bytes) +
	       mark_bytes;
}

static uint64_t
sum_over_threads(const struct switchml_setup *setup, size_t offset)
{
	uint64_t sum = 0;

	for (uint32_t thread = 0; thread < setup->shape.threads; thread++)
		sum += counter_get(
			(const counter *)((const char *)&setup->threads[thread] + offset));
	return sum;
}

#define TOTAL(setup, field) sum_over_threads(setup, offsetof(struct switchml_thread_stats, field))

void
switchml_group_tick(struct group *group)
{
	struct switchml_group *self = group->switchml;

	if (self != NULL && !self->warned_of_nan && TOTAL(&self->setup, nan_blocks) > 0) {
		self->warned_of_nan = true;
		log_warning("Group \"%s\": a rank gave the switch NaN, Inf or a value too large "
			    "for it, "
			    "so that block of the sum is NaN. Later ones are only counted.",
			    group->name);
	}
}

void
switchml_group_release(struct group *group)
{
	struct switchml_group *self = group->switchml;

	if (self == NULL)
		return;
	switchml_group_tick(group);
	if (self->session != NULL)
		switchml_session_cancel(self->session);
	if (self->proof_timer != NULL)
		event_free(self->proof_timer);
	if (self->setup.neighbour != NULL)
		port_neighbour_put(group->control->port, self->setup.neighbour);
	self->session = NULL;
	self->proof_timer = NULL;
	self->setup.neighbour = NULL;
}

void
switchml_group_free(struct group *group)
{
	free(group->switchml);
}

void
switchml_group_add_totals(const struct group *group, struct group_totals *totals)
{
	const struct switchml_setup *setup = switchml_group_setup(group);

	if (setup != NULL) {
		totals->switchml_operations += counter_get(&setup->threads[0].operations);
		totals->retransmits += TOTAL(setup, retransmits);
	}
}

json_t *
switchml_group_describe(const struct group *group)
{
	const struct switchml_setup *setup = switchml_group_setup(group);
	char ip[IP_TEXT_BYTES];

	if (setup == NULL)
		return json_null();
	return json_pack("{ss si sI sI sI sI sI sI sI}", "address", text_of_ip(setup->ip, ip),
			 "workers", (int)setup->shape.workers, "operations",
			 (json_int_t)counter_get(&setup->threads[0].operations), "host_operations",
			 (json_int_t)counter_get(&setup->threads[0].host_operations), "tx_packets",
			 (json_int_t)TOTAL(setup, tx_packets), "rx_packets",
			 (json_int_t)TOTAL(setup, rx_packets), "retransmits",
			 (json_int_t)TOTAL(setup, retransmits), "rx_ignored",
			 (json_int_t)TOTAL(setup, rx_ignored), "nan_blocks",
			 (json_int_t)TOTAL(setup, nan_blocks));
}
