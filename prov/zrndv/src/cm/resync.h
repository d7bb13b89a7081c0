/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Resynchronisation: the check, in each handshake, that the last connection lost no message whose
 * send had completed. Without it a later message would silently take the place of the lost one.
 *
 * Each direction of a connection is a stream. When a connection is lost, each side keeps two
 * records:
 *
 *	tx record  of its own stream: the last operation that it reported as successful
 *	rx record  of the peer's stream: how many operations its program has heard of
 *
 * A side's next handshake message carries its tx record, and it sends no frame until the other has
 * found that its rx record reaches as far. The tx record has then "passed", and is dropped.
 *
 * If the rx record falls short, there is a gap. The sender keeps its tx record, so every later
 * handshake fails too, until its program accepts the gap by removing the address from the AV, or
 * either side restarts.
 */
#ifndef ZRNDV_CM_RESYNC_H
#define ZRNDV_CM_RESYNC_H

#include "cm/rx_record.h"
#include "cm/sock.h"

/* The error of operations that fail because of a gap, and its text. */
#define ZRNDV_GAP_ERROR (-FI_ECONNABORTED)
#define ZRNDV_GAP_TEXT \
	"messages were lost when the connection broke; remove the peer's " \
	"address and insert it again to go on without them"

/* A peer's part of the state. */
struct zrndv_resync {
	struct zrndv_stream stream;	/* our current stream, or our last */
	uint64_t receiver_id, began_at; /* of that stream, as in a tx record */
	struct zrndv_tx_record tx_record;
	struct zrndv_rx_record *rx_record; /* of the last stream that this peer received, or NULL */
	/* The program removed the address during a handshake: drop the tx record when that ends. */
	bool gap_accepted;
	/*
	 * There is a gap in either direction. This holds a reference, so that later operations find
	 * the peer and fail.
	 */
	bool gap;
	bool tx_gap; /* the gap is in our own stream */
	TAILQ_ENTRY(zrndv_peer) gap_entry;
};

/* A worker's part. Both lists have a bound, past which the oldest entry goes. */
struct zrndv_resync_state {
	uint64_t last_number; /* of the newest stream */
	uint64_t opened_at;
	struct zrndv_rx_record *rx_records;    /* a hash table of all */
	TAILQ_HEAD(, zrndv_rx_record) orphans; /* those that belong to no peer */
	TAILQ_HEAD(, zrndv_peer) gaps;
	size_t orphan_count, gap_count;
	bool told_of_gap;
};

void zrndv_resync_open(struct zrndv_cm *cm);

/* Numbers our next stream to this peer. */
void zrndv_resync_begin_stream(struct zrndv_peer *peer);
/*
 * The connection has been drained, and its operations are about to fail: writes both records. After
 * a `goodbye`, which is an orderly close, none is kept.
 */
void zrndv_resync_end_streams(struct zrndv_peer *peer, bool goodbye);

/* Whether the tx record in sock->msg passes. Our rx record for it must not be open. */
bool zrndv_resync_passes(struct zrndv_cm *cm, const struct zrndv_sock *sock);

/* Our tx record has passed. There may still be a gap in the peer's stream. */
void zrndv_resync_drop_tx_record(struct zrndv_peer *peer);
/* Drops our tx record, and forgets any gap. The caller holds a reference. */
void zrndv_resync_clear(struct zrndv_peer *peer);
/* Fails the peer, even an idle one, for a gap in our stream (`ours`) or in its own. */
void zrndv_resync_report_gap(struct zrndv_peer *peer, bool ours);

#endif
