/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/schedule.h"

#include "proto/link/sender.h"

#define SHORT_NIC_QUEUE_NS (20 * NS_PER_US) /* so that resends need not wait */

static bool
has_packets(const struct link *link)
{
	return !link->closed && !link->silent &&
	       (link_has_lost_packets(link) ||
		(link->queue.oldest != link->queue.next && link_has_sent_room(link)));
}

void
schedule_update(struct link *link)
{
	struct link_set *set = link->set;
	struct path_state *path = link->path;
	uint64_t *word = &set->waiting[link->node / 64], bit = UINT64_C(1) << link->node % 64;

	if (link_is_waiting(link) && !has_packets(link)) {
		TAILQ_REMOVE(&path->waiting, link, turn);
		*word &= ~bit;
		set->waiting_links--;
	} else if (!link_is_waiting(link) && has_packets(link)) {
		if (TAILQ_EMPTY(&path->waiting)) {
			congestion_resume(&path->congestion, set->now_ns);
		}
		TAILQ_INSERT_TAIL(&path->waiting, link, turn);
		*word |= bit;
		set->waiting_links++;
	}
	/* A resend holds up its receiver, and the time until its path counts as dead is running. */
	if (link_is_waiting(link) && link_has_lost_packets(link)) {
		TAILQ_REMOVE(&path->waiting, link, turn);
		TAILQ_INSERT_HEAD(&path->waiting, link, turn);
	}
	commons_count_busy(set->io.commons, path);
}

/* If not, lowers the set's flush_ns to when it will have. */
static bool
nic_has_room(const struct link *link)
{
	struct link_set *set = link->set;
	const struct congestion *congestion = &link->path->congestion;
	uint64_t queue_ns = (link_set_has_short_queues(set) ? SHORT_NIC_QUEUE_NS : NIC_QUEUE_NS) +
			    2 * congestion->noise_ns;
	uint64_t free_ns = set->io.commons->nic_free_ns;

	if (!link_meters_nic(link) || free_ns <= set->now_ns + queue_ns) {
		return true;
	}
	set->flush_ns = MIN(set->flush_ns, free_ns - queue_ns / 2);
	return false;
}

static bool
send_train(struct link *link)
{
	struct link_set *set = link->set;
	struct congestion *congestion = &link->path->congestion;
	uint32_t start = congestion->sent_bytes, train_bytes;
	uint64_t due_ns;

	if (TAILQ_FIRST(&link->path->waiting) != link) {
		return false;
	}
	congestion->packet_bytes = link->packet_bytes;
	congestion->floor_bytes = link->window.floor * link->packet_bytes;
	congestion->link_rate = link->window.link_rate;
	congestion->flows = set->io.commons->busy_paths * link->window.senders;
	due_ns = congestion_send_time(congestion, set->now_ns);
	if (due_ns > set->now_ns) {
		set->flush_ns = MIN(set->flush_ns, due_ns);
		return false;
	}
	/* Trains from several hosts overflow a short queue that their single packets would pass. */
	train_bytes = link_set_has_short_queues(set) && link_meters_nic(link)
			      ? link->packet_bytes
			      : congestion_train_bytes(congestion);
	if (!sender_send_next(link)) {
		return false;
	}
	while (congestion->sent_bytes - start + link->packet_bytes <= train_bytes &&
	       congestion_has_room(congestion) && has_packets(link) && sender_send_next(link)) {
	}
	TAILQ_REMOVE(&link->path->waiting, link, turn);
	TAILQ_INSERT_TAIL(&link->path->waiting, link, turn);
	schedule_update(link);
	link_mark_dirty(link);
	return true;
}

/* The next waiting link after this node, going round. There must be one. */
static uint32_t
next_waiting(const struct link_set *set, uint32_t node)
{
	uint32_t nodes = set->setup->layout->nodes;

	for (node++;; node = (node | 63) + 1) {
		uint64_t bits;

		node = node < nodes ? node : 0;
		bits = set->waiting[node / 64] >> node % 64;
		if (bits != 0) {
			return node + (uint32_t)__builtin_ctzll(bits);
		}
	}
}

bool
schedule_send(struct link_set *set)
{
	const struct group_layout *layout = set->setup->layout;
	struct rotation *rotation = &set->rotation;
	bool any = false;

	if (group_is_large(layout) && 2 * set->waiting_links >= layout->nodes) {
		const struct link *link = &set->links[next_waiting(set, rotation->last_served)];

		rotation_crowd(
			rotation, layout, set->now_ns,
			(uint64_t)(layout->nodes * link->packet_bytes / link->window.nic_rate),
			link->path->congestion.delay.rtt_ns);
	}
	for (uint32_t node = rotation->last_served, passed = 0; passed < set->waiting_links;
	     passed++) {
		node = next_waiting(set, node);
		if (!nic_has_room(&set->links[node])) {
			break;
		}
		if (send_train(&set->links[node])) {
			rotation->last_served = node;
			passed = UINT32_MAX; /* every link gets another look */
			any = true;
		}
	}
	if (set->sending == 0) {
		rotation_rest(rotation, layout);
	}
	return any;
}
