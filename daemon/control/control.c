/* SPDX-License-Identifier: Apache-2.0 */
#include "control/control.h"

#include "control/admin/history.h"
#include "control/admin/ping.h"
#include "control/admin/survey.h"
#include "control/group/create.h"
#include "control/peer/liveness.h"
#include "util/util.h"

#include <errno.h>

#define LAST_RESENDS_NS NS_PER_S /* at exit, for peers that are still finishing */

static bool
on_message(void *context, struct peer *peer, const struct message *message)
{
	struct control *control = context;

	if (message->type >= MESSAGE_PING_OPEN) {
		ping_on_message(&control->admin, peer, message);
	} else if (message->type >= MESSAGE_SURVEY) {
		survey_on_message(&control->admin, peer, message);
	} else if (message->type >= MESSAGE_REFUSE) {
		return groups_on_message(&control->groups, peer, message);
	} else if (message->type >= MESSAGE_ENROL) {
		return rendezvous_on_message(&control->rendezvous, peer, message);
	}
	return true;
}

static void
on_peer(void *context, struct peer *peer)
{
	struct control *control = context;

	if (peer->state == PEER_CLOSING) {
		rendezvous_on_peer_lost(&control->rendezvous, peer);
		pings_on_peer_lost(&control->admin, peer);
	} else {
		rendezvous_poll(&control->rendezvous);
	}
	groups_on_peer(&control->groups, peer);
}

static bool
is_own_job(void *groups, const struct enrol *enrol)
{
	return groups_share_job(groups, enrol);
}

void
control_init(struct control *control, const struct settings *settings, struct lcores *lcores,
	     uint64_t now_ns)
{
	struct self *self = &control->self;

	*control = (struct control){
		.self = {settings, lcores->rails[0].transport, lcores, .now_ns = now_ns,
			 .no_rdma = settings->no_rdma, .started_ns = now_ns},
		.peers = {self, .events = {control, on_peer, on_message}},
		.clients = {self, .events = {&control->groups, groups_on_request,
					     groups_on_client_closed}},
		.rendezvous.peers = &control->peers,
		.groups.services = {&control->peers, .switch_ports.self = self},
		.admin = {self, &control->clients, &control->rendezvous,
			  .groups = &control->groups},
	};
	if (settings->is_private) {
		control->rendezvous.admits = is_own_job;
		control->rendezvous.context = &control->groups;
	}
	TAILQ_INIT(&control->admin.connections);
	history_init(&control->admin);
}

void
control_tick(struct control *control, uint64_t now_ns)
{
	const struct lcores *lcores = control->self.lcores;

	control->self.now_ns = now_ns;
	for (uint32_t i = 0; i < lcores->rail_count; i++) {
		lcores->rails[i].transport->ops->maintain(lcores->rails[i].transport);
	}
	liveness_tick(&control->peers);
	rendezvous_poll(&control->rendezvous);
	groups_tick(&control->groups);
	surveys_tick(&control->admin);
	pings_tick(&control->admin);
}

void
control_take_mail(struct control *control, uint64_t now_ns)
{
	struct mailbox_entry *entry = mailbox_take(&control->self.lcores->to_control);

	control->self.now_ns = now_ns;
	while (entry != NULL) {
		struct lcore_message *message = CONTAINER_OF(entry, struct lcore_message, entry);

		entry = entry->next;
		if (message->type == LCORE_ECHO) {
			ping_on_lcore_done(message);
		} else {
			groups_on_lcore(&control->groups, message);
		}
	}
}

void
control_settle(struct control *control, uint64_t now_ns)
{
	bool at_once = now_ns >= control->stopping_ns + LAST_RESENDS_NS;
	struct client *client, *next;
	struct group *ended;

	control->self.now_ns = now_ns;
	/* Clients keep their connections until their lanes have stopped, so that they hear why. */
	if (control->self.stopping && groups_prepare_exit(&control->groups, at_once)) {
		LIST_FOREACH_SAFE (client, &control->clients.all, entry, next) {
			client_close(client, "lost its daemon", now_ns);
		}
	}
	peers_settle(&control->peers);
	while (control->self.has_garbage && (ended = groups_take_ended(&control->groups)) != NULL) {
		history_add(&control->admin, ended);
		group_free(ended);
	}
	control->self.has_garbage = false;
}

void
control_stop(struct control *control, uint64_t now_ns)
{
	control->self.stopping = true;
	control->stopping_ns = now_ns;
}

bool
control_has_stopped(const struct control *control)
{
	return control->self.stopping && LIST_EMPTY(&control->clients.all) &&
	       LIST_EMPTY(&control->groups.all) && LIST_EMPTY(&control->admin.pings);
}

void
control_destroy(struct control *control)
{
	struct peer *peer;

	LIST_FOREACH (peer, &control->peers.all, entry) {
		peer_close(peer, -ESHUTDOWN, "the daemon here was stopped");
	}
	peers_settle(&control->peers);
	history_free(&control->admin);
}
