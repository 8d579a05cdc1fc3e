/* SPDX-License-Identifier: Apache-2.0 */
#include "ipc/clock.h"
#include "switchml/lane.h"
#include "switchml/session.h"
#include "switchml/switchml.h"
#include "util/alloc.h"
#include "util/text.h"
#include "util/util.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>

#define PROBE_POLL_US 2000

struct switchml_host {
	struct switchml_setup setup;
	struct switchml_ports *ports;
	const char *name;
	const struct group_layout *layout;
	struct switchml_session *session; /* while registering */
	struct event *probe_timer;	  /* from then on */
	switchml_ready_fn *ready;
	void *context;
	bool warned_of_nan;
};

struct switchml_host *
switchml_open(struct switchml_ports *ports, const char *name, const struct group_layout *layout,
	      struct error *error)
{
	const struct self *self = ports->self;
	const struct settings *settings = self->settings;
	const struct switchml_shape shape = {
		layout->hosts + settings->switchml.stock_workers, settings->switchml.threads,
		settings->switchml.max_outstanding_packets / settings->switchml.threads,
		settings->switchml.packet_elements};

	if (settings->switchml.controller[0] == '\0' || layout->lanes < shape.threads) {
		error_set(error, -EPROTO, "The plan does not fit the settings of %s.",
			  self->info.name);
		return NULL;
	}
	if (ports->owner != NULL) {
		error_set(error, -EBUSY,
			  "It serves one group at a time, and another on host %s has it.",
			  self->info.name);
		return NULL;
	}
	ports->owner = must_have(aligned_alloc(IPC_CACHE_LINE, sizeof(*ports->owner)));
	*ports->owner = (struct switchml_host){
		.setup = {{&switchml_ops, NULL},
			  shape,
			  .stock_workers = settings->switchml.stock_workers},
		.ports = ports,
		.name = name,
		.layout = layout,
	};
	return ports->owner;
}

struct switch_setup *
switchml_lane_setup(struct switchml_host *host)
{
	return host != NULL ? &host->setup.base : NULL;
}

static void
on_probe_timer(evutil_socket_t fd, short events, void *argument)
{
	struct switchml_host *host = argument;
	const struct self *self = host->ports->self;
	const struct settings *settings = self->settings;
	struct error error = {0};
	char ip[IP_TEXT_BYTES];

	text_of_ip(host->setup.ip, ip);
	for (uint32_t thread = 0; thread < host->setup.shape.threads && error.code == 0; thread++) {
		enum switchml_probe probe = host->setup.threads[thread].probe;

		if (probe == SWITCHML_PROBE_UNANSWERED) {
			evtimer_add(host->probe_timer, &(struct timeval){.tv_usec = PROBE_POLL_US});
			return;
		}
		if (probe == SWITCHML_PROBE_WRONG)
			error_set(
				&error, -EPROTO,
				"The switch at %s summed a probe wrongly; check that no other job "
				"uses it.",
				ip);
		else if (probe == SWITCHML_PROBE_TIMED_OUT)
			error_set(
				&error, -EHOSTUNREACH,
				"The switch at UDP %s:%u did not answer port %u of host %s. Check "
				"every host's link to it, and that it was built for %u elements a "
				"packet.",
				ip, settings->switchml.switch_port,
				settings->switchml.worker_port + thread, self->info.name,
				settings->switchml.packet_elements);
	}
	host->ready(host->context, error.code != 0 ? &error : NULL, clock_now_ns());
}

static void
on_registered(void *context, const struct switchml_address *address, const struct error *failure)
{
	struct switchml_host *host = context;
	const struct self *self = host->ports->self;
	struct endpoint endpoint = {.udp_port = self->settings->switchml.switch_port,
				    .single_frames = true};
	struct error error;

	host->session = NULL;
	if (failure == NULL) {
		endpoint.ip = address->ip;
		if (self->transport->ops->open_path(self->transport, &endpoint, address->mac,
						    &host->setup.base.path, &error) != 0)
			failure = &error;
	}
	if (failure != NULL) {
		host->ready(host->context, failure, clock_now_ns());
		return;
	}
	host->setup.ip = address->ip; /* sets the lanes probing */
	host->probe_timer = must_have(evtimer_new(host->ports->base, on_probe_timer, host));
	event_active(host->probe_timer, EV_TIMEOUT, 0);
}

int
switchml_register(struct switchml_host *host, switchml_ready_fn *ready, void *context,
		  struct error *error)
{
	const struct self *self = host->ports->self;
	struct switchml_session_request request;
	struct transport_info nic;
	struct timespec now;

	if (host->ready != NULL)
		return error_set(error, -EPROTO, "The rendezvous asked %s to register twice.",
				 self->info.name);
	self->transport->ops->get_info(self->transport, &nic);
	clock_gettime(CLOCK_REALTIME, &now);
	request = (struct switchml_session_request){
		.controller = self->settings->switchml.controller,
		.rank = host->layout->self,
		.workers = host->setup.shape.workers,
		.packet_elements = host->setup.shape.packet_elements,
		.address.ip = nic.endpoint.ip,
		.session_id = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec,
		/* Stock workers start when they please, so only the join's own timeout applies. */
		.timeout_ms = host->setup.stock_workers > 0 ? UINT32_MAX : self_silence_ms(self),
	};
	memcpy(request.address.mac, nic.mac, sizeof(nic.mac));
	host->ready = ready;
	host->context = context;
	host->session = switchml_session_start(host->ports->base, &request, on_registered, host);
	if (host->session == NULL)
		return error_set(error, -ENOMEM,
				 "The daemon on %s is out of memory or descriptors.",
				 self->info.name);
	return 0;
}

uint32_t
switchml_window_bytes(const struct switchml_host *host)
{
	uint32_t mark_bytes;

	if (host == NULL)
		return 0;
	mark_bytes = group_mark_bytes(host->layout);
	/* The look-ahead can start anywhere in a mark. */
	return roundup(switchml_lookahead_bytes(&host->setup.shape), mark_bytes) + mark_bytes;
}

static json_int_t
sum_over_threads(const struct switchml_setup *setup, size_t offset)
{
	json_int_t sum = 0;

	for (uint32_t thread = 0; thread < setup->shape.threads; thread++)
		sum += counter_get(
			(const counter *)((const char *)&setup->threads[thread] + offset));
	return sum;
}

#define TOTAL(host, field)                                                                         \
	sum_over_threads(&(host)->setup, offsetof(struct switchml_thread_stats, field))

void
switchml_tick(struct switchml_host *host)
{
	if (host != NULL && !host->warned_of_nan && TOTAL(host, nan_blocks) > 0) {
		host->warned_of_nan = true;
		log_warning(
			"Group \"%s\": a rank gave the switch NaN, Inf or a value too large for "
			"it, so that block of the sum is NaN. Later ones are only counted.",
			host->name);
	}
}

void
switchml_release_ports(struct switchml_host *host)
{
	if (host != NULL && host->ports->owner == host)
		host->ports->owner = NULL;
}

void
switchml_stop(struct switchml_host *host)
{
	struct transport *transport;

	if (host == NULL)
		return;
	transport = host->ports->self->transport;
	switchml_tick(host);
	switchml_release_ports(host);
	if (host->session != NULL)
		switchml_session_cancel(host->session);
	if (host->probe_timer != NULL)
		event_free(host->probe_timer);
	if (host->setup.base.path != NULL)
		transport->ops->close_path(transport, host->setup.base.path);
	host->session = NULL;
	host->probe_timer = NULL;
	host->setup.base.path = NULL;
}

void
switchml_free(struct switchml_host *host)
{
	free(host);
}

void
switchml_add_counts(const struct switchml_host *host, uint64_t *operations, uint64_t *retransmits)
{
	if (host != NULL) {
		*operations += counter_get(&host->setup.threads[0].operations);
		*retransmits += TOTAL(host, retransmits);
	}
}

json_t *
switchml_describe(const struct switchml_host *host)
{
	char ip[IP_TEXT_BYTES];

	if (host == NULL)
		return json_null();
	return json_pack(
		"{ss si sI sI sI sI sI sI sI}", "address", text_of_ip(host->setup.ip, ip),
		"workers", (int)host->setup.shape.workers, "operations",
		(json_int_t)counter_get(&host->setup.threads[0].operations), "host_operations",
		(json_int_t)counter_get(&host->setup.threads[0].host_operations), "tx_packets",
		TOTAL(host, tx_packets), "rx_packets", TOTAL(host, rx_packets), "retransmits",
		TOTAL(host, retransmits), "rx_ignored", TOTAL(host, rx_ignored), "nan_blocks",
		TOTAL(host, nan_blocks));
}
