/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/feedback.h"

#include "proto/link/sender.h"

/* What one packet's acknowledgements have brought. */
struct news {
	uint32_t largest; /* number that they cover */
	bool any;
	bool progress;
	bool sampled; /* `largest` was news, and `sample` is that packet */
	struct flight sample;
};

static void
take_range(struct link *link, uint32_t first, uint32_t last, struct news *news)
{
	struct congestion *congestion = &link->path->congestion;
	uint32_t number = number_after(first, link->sent.oldest) ? first : link->sent.oldest;

	for (; !number_after(number, last) && number_after(link->sent.next, number); number++) {
		struct sent_packet *sent = ring_at(&link->sent, number);
		bool given_up = number_after(link->first_in_flight, number);

		if (!sent->unacked) {
			continue;
		}
		if (number_after(link->largest_acked, number) && !sent->repeated) {
			congestion_on_reordering(congestion, given_up, link->set->now_ns);
		}
		if (!given_up) {
			sender_count_flight(link, -(int64_t)sent->flight.bytes);
		}
		if (sent->packet != NULL) {
			congestion_on_ack(congestion, &sent->flight);
			packing_on_ack(&link->set->io.commons->packing, sent->flight.bytes,
				       sent->flight.sent_ns, link->set->now_ns);
		}
		if (number == news->largest && !sent->repeated) {
			news->sampled = true;
			news->sample = sent->flight;
		}
		news->any = true;
		news->progress |= sent->flight.bytes >= link->lost_bytes;
		sender_release(link, sent);
	}
}

static void
take_ranges(struct link *link, const struct packet *packet, struct news *news)
{
	const struct wire_header *header = (const struct wire_header *)packet->data;
	const struct wire_option *option =
		header->kind == PACKET_ACK ? wire_find_option(packet, OPTION_ACK_RANGES) : NULL;
	uint32_t count = option == NULL ? 0 : option->bytes / sizeof(struct wire_range);
	const struct wire_range *ranges = count > 0 ? (const void *)(option + 1) : NULL;

	if (count > 0 && number_after(link->sent.next, header->ack + ranges[count - 1].last)) {
		news->largest = header->ack + ranges[count - 1].last;
	}
	take_range(link, link->sent.oldest, header->ack, news);
	for (uint32_t i = 0; i < count; i++) {
		take_range(link, header->ack + ranges[i].first, header->ack + ranges[i].last, news);
	}
}

static void
take_sample(struct link *link, const struct wire_header *header, const struct flight *sample)
{
	struct congestion *congestion = &link->path->congestion;
	struct link_commons *commons = link->set->io.commons;
	uint32_t stamp = link->large_windows ? header->feedback.arrival_stamp : 0;
	uint64_t now_ns = link->set->now_ns, wanted;

	delay_sample_rtt(&congestion->delay, sample->sent_ns, now_ns);
	counter_set(&link->stats->rtt_ns, congestion->delay.rtt_ns);
	if (sample->bytes == 0 || (link->large_windows && stamp == 0)) {
		return;
	}
	if (link->large_windows && (int8_t)(header->feedback.marks - link->marks_seen) > 0) {
		uint8_t marks = header->feedback.marks - link->marks_seen;

		congestion->round.marks += marks;
		counter_add(&link->stats->ecn_marks, marks);
	}
	link->marks_seen = header->feedback.marks;
	congestion_on_sample(congestion, sample,
			     delay_queueing_ns(&congestion->delay, sample->sent_ns, stamp), now_ns);
	commons->short_queues_until_ns =
		MAX(commons->short_queues_until_ns,
		    MAX(congestion->lossy_until_ns, congestion->marked_until_ns));
	wanted = congestion_wanted_bytes(congestion, now_ns) / link->packet_bytes;
	if (link_set_has_short_queues(link->set) && group_is_large(link->set->setup->layout)) {
		wanted = MAX(wanted, GROUP_LARGE_CREDIT);
	}
	link->wanting = wire_pack_credit((uint32_t)MIN(wanted, MAX_CREDIT));
	counter_set(&link->stats->rate_bps, (uint64_t)(congestion->delivered * 8 * NS_PER_S));
	counter_set(&link->stats->least_rtt_ns, congestion->delay.least_ns);
	counter_set(&link->stats->limit, sample->nic_ns > 0 && link_meters_nic(link)
						 ? LIMIT_BANDWIDTH
						 : congestion->limit);
	counter_set(&link->stats->measured_ns, now_ns);
}

/* Credit can be taken back, so a packet with a later number overrules an earlier one. */
static void
take_credit(struct link *link, const struct wire_header *header)
{
	int32_t later = link->large_windows ? (int32_t)(header->number - link->credit_number) : 0;

	if (link->large_windows && (header->kind > PACKET_ACK || later < 0)) {
		return;
	}
	link->credit_number += (uint32_t)later;
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		if (later > 0 || sequence_after(header->credit[stream], link->out[stream].credit)) {
			link->out[stream].credit = header->credit[stream];
		}
	}
}

void
feedback_take(struct link *link, const struct packet *packet)
{
	const struct wire_header *header = (const struct wire_header *)packet->data;
	struct packing *packing = &link->set->io.commons->packing;
	struct news news = {.largest = header->ack};

	take_credit(link, header);
	if (header->flags & HEADER_SAW_REPEAT) {
		congestion_on_reordering(&link->path->congestion, true, link->set->now_ns);
	}
	if (link->large_windows) {
		take_ranges(link, packet, &news);
	}
	for (uint32_t back = link->large_windows ? 0 : ACK_BITS; back-- > 0;) {
		if (header->ack_bits >> back & 1) {
			take_range(link, header->ack - back, header->ack - back, &news);
		}
	}
	if (!news.any) {
		return;
	}
	packing->link_rate = link->window.link_rate;
	packing->share_rate = MIN(link->window.link_rate, link->window.nic_rate);
	if (number_after(news.largest, link->largest_acked)) {
		link->largest_acked = news.largest;
		if (news.sampled) {
			take_sample(link, header, &news.sample);
		}
	}
	sender_on_answer(link, news.progress);
}

bool
feedback_detect_losses(struct link *link)
{
	struct congestion *congestion = &link->path->congestion;
	bool any = false;

	link->loss_ns = NEVER;
	while (number_after(link->largest_acked, link->first_in_flight)) {
		const struct flight *flight = &ring_at(&link->sent, link->first_in_flight)->flight;
		uint64_t lost_ns = delay_loss_time(&congestion->delay, flight->sent_ns,
						   link->largest_acked - link->first_in_flight);

		if (link->set->now_ns < lost_ns) {
			link->loss_ns = lost_ns;
			break;
		}
		if (flight->bytes > 0) {
			congestion_on_loss(congestion, flight, link->set->now_ns);
		}
		link->set->rotation.losses++;
		link->lost_bytes = MAX(link->lost_bytes, flight->bytes);
		sender_count_flight(link, -(int64_t)flight->bytes);
		link->first_in_flight++;
		sender_forget_acked(link);
		any = true;
	}
	return any;
}
