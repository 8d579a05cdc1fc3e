/* SPDX-License-Identifier: Apache-2.0 */
/* Shared by the files that implement a link. */
#pragma once

#include "proto/link.h"

static inline void
link_mark_dirty(struct link *link)
{
	if (!link->is_dirty) {
		link->is_dirty = true;
		link->next_dirty = link->set->dirty;
		link->set->dirty = link;
	}
}

static inline struct packet *
link_alloc(struct link *link)
{
	return link->set->io.alloc(link->set->io.context);
}

static inline void
link_free(struct link *link, struct packet *packet)
{
	if (packet != NULL) {
		link->set->io.free(link->set->io.context, packet);
	}
}

static inline void
link_release(struct link *link, struct sent_packet *sent)
{
	if (sent->loan != NULL) {
		sent->loan->returned = true;
	}
	link_free(link, sent->packet);
	sent->unacked = false;
}

/* link_send.c */
void link_send_empty(struct link *link, enum packet_kind kind, uint32_t number, uint32_t bytes);
void link_take_feedback(struct link *link, const struct wire_header *header);
void link_flush(struct link *link);
void link_time_out(struct link *link);

/* link_probe.c */
void link_probe(struct link *link);
void link_take_probe(struct link *link, const struct wire_header *header, uint32_t bytes);
