/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/ledger.h"

#include <netinet/tcp.h>

#include "base/log.h"
#include "cm/cm.h"

/* A claim whose receipt has been dropped counts as a gap, so these bounds hide no loss. */
enum { ORPHANS_MAX = 16384, GAPS_MAX = 1024 };
/* The kernel keeps the arrival time of TCP data in jiffies. */
#define JIFFY_MAX (10 * ZRNDV_MS)

const char zrndv_gap_text[] = "messages were lost when the connection broke; remove the peer's "
			      "address and insert it again to go on without them";

void zrndv_ledgers_open(struct zrndv_cm *cm)
{
	/* A random start, so that a stream's number means nothing to another incarnation. */
	cm->ledgers.last_number = cm->id / 2;
	cm->ledgers.opened_at = zrndv_now();
}

static void unlist_orphan(struct zrndv_ledgers *ledgers, struct zrndv_receipt *receipt)
{
	TAILQ_REMOVE(&ledgers->orphans, receipt, orphan_entry);
	ledgers->orphan_count--;
}

static void detach(struct zrndv_ledgers *ledgers, struct zrndv_receipt *receipt)
{
	if (receipt->peer)
		receipt->peer->ledger.receipt = NULL;
	else
		unlist_orphan(ledgers, receipt);
}

static void discard(struct zrndv_ledgers *ledgers, struct zrndv_receipt *receipt)
{
	detach(ledgers, receipt);
	HASH_DELETE(hh, ledgers->receipts, receipt);
	free(receipt);
}

void zrndv_ledgers_close(struct zrndv_cm *cm)
{
	struct zrndv_receipt *receipt;

	HASH_CLEAR(hh, cm->ledgers.receipts);
	ZRNDV_FOREACH_SAFE(receipt, &cm->ledgers.orphans, orphan_entry)
		free(receipt);
}

void zrndv_ledger_release(struct zrndv_peer *peer)
{
	struct zrndv_ledgers *ledgers = &peer->cm->ledgers;
	struct zrndv_receipt *receipt = peer->ledger.receipt;

	if (!receipt)
		return;
	if (ledgers->orphan_count == ORPHANS_MAX)
		discard(ledgers, TAILQ_FIRST(&ledgers->orphans));
	peer->ledger.receipt = NULL;
	receipt->peer = NULL;
	TAILQ_INSERT_TAIL(&ledgers->orphans, receipt, orphan_entry);
	ledgers->orphan_count++;
}

void zrndv_ledger_begin_stream(struct zrndv_peer *peer)
{
	struct zrndv_ledger *ledger = &peer->ledger;

	ledger->stream.number = ++peer->cm->ledgers.last_number;
	if (!ledger->stream.series)
		ledger->stream.series = ledger->stream.number;
	ledger->reader = 0;
	ledger->began_at = zrndv_now();
}

struct zrndv_receipt *zrndv_ledger_receipt(struct zrndv_cm *cm,
					   const struct zrndv_greeting *greeting)
{
	struct zrndv_receipt wanted, *receipt;

	memset(&wanted, 0, sizeof(wanted));
	wanted.key.sender = greeting->id;
	wanted.key.series = greeting->stream.series;
	HASH_FIND(hh, cm->ledgers.receipts, &wanted.key, sizeof(wanted.key), receipt);
	return receipt;
}

static struct zrndv_receipt *new_receipt(struct zrndv_ledgers *ledgers,
					 const struct zrndv_greeting *greeting)
{
	struct zrndv_receipt *receipt = calloc(1, sizeof(*receipt));

	if (!receipt)
		return NULL;
	receipt->key.sender = greeting->id;
	receipt->key.series = greeting->stream.series;
	HASH_ADD(hh, ledgers->receipts, key, sizeof(receipt->key), receipt);
	if (zrndv_hash_added(receipt))
		return receipt;
	free(receipt);
	return NULL;
}

int zrndv_ledger_accept_stream(struct zrndv_peer *peer, const struct zrndv_greeting *greeting)
{
	struct zrndv_ledgers *ledgers = &peer->cm->ledgers;
	struct zrndv_receipt *receipt = zrndv_ledger_receipt(peer->cm, greeting);

	if (receipt && receipt->open && receipt->peer != peer)
		return -EPROTO;
	if (receipt)
		detach(ledgers, receipt);
	else
		receipt = new_receipt(ledgers, greeting);
	if (!receipt)
		return -FI_ENOMEM;
	if (peer->ledger.receipt)
		peer->ledger.receipt->open = false;
	zrndv_ledger_release(peer);
	receipt->number = greeting->stream.number;
	receipt->open = true;
	receipt->peer = peer;
	peer->ledger.receipt = receipt;
	return 0;
}

void zrndv_ledger_end_streams(struct zrndv_peer *peer, bool goodbye)
{
	struct zrndv_ledger *ledger = &peer->ledger;
	struct zrndv_tally tally = peer->cm->callbacks->tally(peer);

	if (ledger->receipt && ledger->receipt->open) {
		ledger->receipt->open = false;
		ledger->receipt->accounted = tally.accounted;
		if (goodbye)
			discard(&peer->cm->ledgers, ledger->receipt);
	}
	/* No operation succeeds while a claim stands, so this never replaces one. */
	if (goodbye || ledger->forgiven)
		zrndv_ledger_settle(peer);
	else if (tally.completed)
		ledger->claim = (struct zrndv_claim_of_delivery){ .reader = ledger->reader,
								  .number = ledger->stream.number,
								  .completed = tally.completed,
								  .began_at = ledger->began_at };
}

/* When the channel's greeting was sent, by our clock. It errs only towards a later time. */
static uint64_t sent_at(const struct zrndv_channel *channel)
{
	uint64_t now = zrndv_now(), waited;
	struct tcp_info info;

	if (channel->local)
		return zrndv_min(channel->greeting.claim.sent_at, now);
	if (getsockopt(channel->watch.fd, IPPROTO_TCP, TCP_INFO, &info,
		       &(socklen_t){ sizeof(info) }))
		return now;
	waited = info.tcpi_last_data_recv * ZRNDV_MS;
	return now - zrndv_min(waited - zrndv_min(waited, JIFFY_MAX), now);
}

/*
 * Whether the claimed stream went to an earlier endpoint of our name. If its hello was never
 * answered, the sender knows no id; it went to another if we did not exist when it began.
 */
static bool was_for_a_predecessor(const struct zrndv_cm *cm, const struct zrndv_channel *channel)
{
	const struct zrndv_claim_of_delivery *claim = &channel->greeting.claim;
	uint64_t age = claim->sent_at - claim->began_at, sent = sent_at(channel);

	if (claim->reader)
		return claim->reader != cm->id;
	/* The two clocks may differ in rate, though by far less than this. */
	age -= age / 1024;
	return !zrndv_name_has_token(&cm->name) &&
	       (sent < cm->ledgers.opened_at || sent - cm->ledgers.opened_at < age);
}

bool zrndv_ledger_covers(struct zrndv_cm *cm, const struct zrndv_channel *channel)
{
	const struct zrndv_claim_of_delivery *claim = &channel->greeting.claim;
	const struct zrndv_receipt *receipt = zrndv_ledger_receipt(cm, &channel->greeting);

	if (!claim->completed)
		return true;
	/* We accepted any later stream only after this same claim had passed. */
	if (receipt && receipt->number >= claim->number)
		return receipt->number > claim->number || receipt->accounted >= claim->completed;
	return was_for_a_predecessor(cm, channel);
}

static void close_gap(struct zrndv_peer *peer)
{
	TAILQ_REMOVE(&peer->cm->ledgers.gaps, peer, ledger.gap_entry);
	peer->cm->ledgers.gap_count--;
	peer->ledger.gap = false;
	zrndv_peer_put(peer);
}

void zrndv_ledger_drop_claim(struct zrndv_peer *peer)
{
	peer->ledger.claim = (struct zrndv_claim_of_delivery){ 0 };
	peer->ledger.refuted = false;
}

void zrndv_ledger_settle(struct zrndv_peer *peer)
{
	zrndv_ledger_drop_claim(peer);
	peer->ledger.forgiven = false;
	if (peer->ledger.gap)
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

void zrndv_ledger_report_gap(struct zrndv_peer *peer, bool ours)
{
	struct zrndv_ledgers *ledgers = &peer->cm->ledgers;

	if (!ledgers->told_of_gap)
		alert_of_gap(peer, ours);
	ledgers->told_of_gap = true;
	peer->ledger.refuted |= ours && peer->ledger.claim.completed;
	if (!peer->ledger.gap) {
		if (ledgers->gap_count == GAPS_MAX)
			close_gap(TAILQ_FIRST(&ledgers->gaps));
		peer->cm->env.stats->event[ZRNDV_EV_MESSAGES_LOST]++;
		peer->ledger.gap = true;
		zrndv_peer_hold(peer);
		TAILQ_INSERT_TAIL(&ledgers->gaps, peer, ledger.gap_entry);
		ledgers->gap_count++;
	}
	/* An idle peer cannot fail, and its directed receives have to. */
	if (peer->state == ZRNDV_PEER_IDLE)
		zrndv_peer_enter(peer, ZRNDV_PEER_DIALLING);
	zrndv_peer_fail_for(peer, ZRNDV_GAP_ERROR, zrndv_gap_text);
}
