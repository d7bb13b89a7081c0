/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The counts that outlast a connection, so that a new one cannot hide a lost message.
 *
 * Each direction of a connection is a stream, which its sender numbers. When a connection is lost,
 * the sender keeps a claim: how far into the stream its operations had succeeded. The receiver
 * keeps a receipt: how far its program has heard of them. The sender's next greeting carries the
 * claim, and it sends nothing until the receiver has found that the receipt covers it.
 *
 * If the receipt falls short, there is a gap. The sender then keeps its claim, so every later
 * handshake fails too, until its program removes the address or either side starts again.
 */
#ifndef ZRNDV_CM_LEDGER_H
#define ZRNDV_CM_LEDGER_H

#include "base/hash.h"
#include "cm/channel.h"

#define ZRNDV_GAP_ERROR (-FI_ECONNABORTED)
extern const char zrndv_gap_text[];

/* Receipts belong to the endpoint: with aliases, a series may come back to another peer. */
struct zrndv_receipt {
	struct {
		uint64_t sender, series;
	} key;
	uint64_t number;	 /* of the latest stream of the series that we accepted */
	uint64_t accounted;	 /* its operations that the program has, or will have, heard of */
	struct zrndv_peer *peer; /* the one that read it; NULL once this is an orphan */
	bool open;		 /* the stream is still being read, so `accounted` is not final */
	UT_hash_handle hh;
	TAILQ_ENTRY(zrndv_receipt) orphan_entry;
};

/* A peer's part. */
struct zrndv_ledger {
	struct zrndv_stream stream; /* ours */
	uint64_t reader, began_at;  /* as in a claim */
	struct zrndv_claim_of_delivery claim;
	struct zrndv_receipt *receipt;
	bool forgiven; /* the address was removed during a handshake: the claim ends with that */
	bool gap;      /* in either direction; holds a reference, so that later operations fail */
	bool refuted;  /* the gap is in our stream */
	TAILQ_ENTRY(zrndv_peer) gap_entry;
};

/* An endpoint's part. Both lists have a bound, past which the oldest entry goes. */
struct zrndv_ledgers {
	uint64_t last_number;
	uint64_t opened_at;
	struct zrndv_receipt *receipts;
	TAILQ_HEAD(, zrndv_receipt) orphans;
	TAILQ_HEAD(, zrndv_peer) gaps;
	size_t orphan_count, gap_count;
	bool told_of_gap;
};

void zrndv_ledgers_open(struct zrndv_cm *cm);
/* Every peer has been freed. */
void zrndv_ledgers_close(struct zrndv_cm *cm);

/* Starts our next stream to this peer. */
void zrndv_ledger_begin_stream(struct zrndv_peer *peer);
/* Opens the receipt for the stream that follows this greeting. */
int zrndv_ledger_accept_stream(struct zrndv_peer *peer, const struct zrndv_greeting *greeting);
/* The connection has been drained, and its operations are about to fail: records the counts. */
void zrndv_ledger_end_streams(struct zrndv_peer *peer, bool goodbye);
/* The peer is being freed. Its receipt stays, as an orphan. */
void zrndv_ledger_release(struct zrndv_peer *peer);

/* The receipt for the series of this greeting, or NULL. */
struct zrndv_receipt *zrndv_ledger_receipt(struct zrndv_cm *cm,
					   const struct zrndv_greeting *greeting);
/* Whether we have all that the channel's greeting claims. The receipt must not be open. */
bool zrndv_ledger_covers(struct zrndv_cm *cm, const struct zrndv_channel *channel);

/* Our claim has passed. There may still be a gap in the peer's stream. */
void zrndv_ledger_drop_claim(struct zrndv_peer *peer);
/* Our claim is over, and so is any gap. The caller holds a reference. */
void zrndv_ledger_settle(struct zrndv_peer *peer);
/* Fails the peer, even an idle one, for a gap in our stream (`ours`) or in its own. */
void zrndv_ledger_report_gap(struct zrndv_peer *peer, bool ours);

#endif
