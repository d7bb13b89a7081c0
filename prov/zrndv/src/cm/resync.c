/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Numbers streams, writes the records when a connection ends, checks them in the next handshake,
 * and keeps the list of gaps.
 */
#include "cm/resync.h"

#include <netinet/tcp.h>

#include "base/log.h"
#include "cm/cm.h"

/*
 * The most peers that are kept only for their gap. Dropping one hides no loss, since the sender's
 * tx record fails again.
 */
enum { GAPS_MAX = 1024 };
/* The kernel keeps the arrival time of TCP data in jiffies. */
#define JIFFY_MAX (10 * ZRNDV_MS)

void zrndv_resync_open(struct zrndv_cm *cm)
{
	/* A random start, so that a stream's number means nothing to another incarnation. */
	cm->resync.last_number = cm->id / 2;
	cm->resync.opened_at = zrndv_now();
}

void zrndv_resync_begin_stream(struct zrndv_peer *peer)
{
	struct zrndv_resync *resync = &peer->resync;

	resync->stream.number = ++peer->cm->resync.last_number;
	if (!resync->stream.series)
		resync->stream.series = resync->stream.number;
	resync->receiver_id = 0;
	resync->began_at = zrndv_now();
}

void zrndv_resync_end_streams(struct zrndv_peer *peer, bool goodbye)
{
	struct zrndv_resync *resync = &peer->resync;
	struct zrndv_op_counts counts = peer->cm->callbacks->count_ops(peer);

	if (resync->rx_record && resync->rx_record->open) {
		resync->rx_record->open = false;
		resync->rx_record->accounted = counts.accounted;
		if (goodbye)
			zrndv_rx_record_discard(&peer->cm->resync, resync->rx_record);
	}
	/*
	 * No operation succeeds while a tx record is outstanding, so a new record never replaces an
	 * old one.
	 */
	if (goodbye || resync->gap_accepted)
		zrndv_resync_clear(peer);
	else if (counts.completed)
		resync->tx_record = (struct zrndv_tx_record){ .receiver_id = resync->receiver_id,
							      .number = resync->stream.number,
							      .completed = counts.completed,
							      .began_at = resync->began_at };
}

/*
 * When sock->msg was sent, by our clock. Any error makes the time later, which can report a false
 * gap but never hides a real one.
 */
static uint64_t sent_at(const struct zrndv_sock *sock)
{
	uint64_t now = zrndv_now(), waited;
	struct tcp_info info;

	if (sock->local)
		return zrndv_min(sock->msg.tx_record.sent_at, now);
	if (getsockopt(sock->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }))
		return now;
	waited = info.tcpi_last_data_recv * ZRNDV_MS;
	return now - zrndv_min(waited - zrndv_min(waited, JIFFY_MAX), now);
}

/*
 * Whether the tx record is about a stream to an earlier worker of our name, so that its losses are
 * not ours to report. If that stream's request got no reply, the sender knows no id, and we compare
 * ages: the stream was not for us if it began before we existed. A name with a token has no earlier
 * worker.
 */
static bool was_for_a_predecessor(const struct zrndv_cm *cm, const struct zrndv_sock *sock)
{
	const struct zrndv_tx_record *tx_record = &sock->msg.tx_record;
	uint64_t age = tx_record->sent_at - tx_record->began_at, sent = sent_at(sock);

	if (tx_record->receiver_id)
		return tx_record->receiver_id != cm->id;
	/* The two clocks may differ in rate, though by far less than this. */
	age -= age / 1024;
	return !zrndv_name_has_token(&cm->name) &&
	       (sent < cm->resync.opened_at || sent - cm->resync.opened_at < age);
}

bool zrndv_resync_passes(struct zrndv_cm *cm, const struct zrndv_sock *sock)
{
	const struct zrndv_tx_record *tx_record = &sock->msg.tx_record;
	const struct zrndv_rx_record *rx_record = zrndv_rx_record_find(cm, &sock->msg);

	if (!tx_record->completed)
		return true;
	/* If we have accepted a later stream, this same tx record passed at that time. */
	if (rx_record && rx_record->number >= tx_record->number)
		return rx_record->number > tx_record->number ||
		       rx_record->accounted >= tx_record->completed;
	return was_for_a_predecessor(cm, sock);
}

static void close_gap(struct zrndv_peer *peer)
{
	TAILQ_REMOVE(&peer->cm->resync.gaps, peer, resync.gap_entry);
	peer->cm->resync.gap_count--;
	peer->resync.gap = false;
	zrndv_peer_put(peer);
}

void zrndv_resync_drop_tx_record(struct zrndv_peer *peer)
{
	peer->resync.tx_record = (struct zrndv_tx_record){ 0 };
	peer->resync.tx_gap = false;
}

void zrndv_resync_clear(struct zrndv_peer *peer)
{
	zrndv_resync_drop_tx_record(peer);
	peer->resync.gap_accepted = false;
	if (peer->resync.gap)
		close_gap(peer);
}

static void alert_of_gap(const struct zrndv_peer *peer, bool ours)
{
	char here[ZRNDV_NAME_TEXT_MAX], there[ZRNDV_NAME_TEXT_MAX];

	zrndv_name_text(&peer->cm->name, here);
	zrndv_name_text(&peer->named.name, there);
	zrndv_alert("messages from %s to %s were lost when their connection broke, after their "
		    "sends had completed. So that no later message takes their place, operations "
		    "between the two fail until the programs remove and insert each other's "
		    "address, or one of them restarts",
		    ours ? here : there, ours ? there : here);
}

void zrndv_resync_report_gap(struct zrndv_peer *peer, bool ours)
{
	struct zrndv_resync_state *resync = &peer->cm->resync;

	if (!resync->told_of_gap)
		alert_of_gap(peer, ours);
	resync->told_of_gap = true;
	peer->resync.tx_gap |= ours && peer->resync.tx_record.completed;
	if (!peer->resync.gap) {
		if (resync->gap_count == GAPS_MAX)
			close_gap(TAILQ_FIRST(&resync->gaps));
		peer->cm->env.stats->event[ZRNDV_EV_MESSAGES_LOST]++;
		peer->resync.gap = true;
		zrndv_peer_hold(peer);
		TAILQ_INSERT_TAIL(&resync->gaps, peer, resync.gap_entry);
		resync->gap_count++;
	}
	/*
	 * zrndv_peer_fail ignores an idle peer, but the receives that are directed at it must fail.
	 */
	if (peer->state == ZRNDV_PEER_IDLE)
		zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTING);
	zrndv_peer_fail_for(peer, ZRNDV_GAP_ERROR, ZRNDV_GAP_TEXT);
}
