/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's table of rx records: how much it has received of each sender's latest stream.
 * cm/resync.h says what they are for.
 *
 * The table belongs to the worker and not to a peer, since a record must outlive its peer, and a
 * sender with several addresses may come back under another peer.
 */
#ifndef ZRNDV_CM_RX_RECORD_H
#define ZRNDV_CM_RX_RECORD_H

#include "base/hash.h"
#include "cm/handshake.h"

struct zrndv_resync_state;

struct zrndv_rx_record {
	struct {
		uint64_t sender, series; /* the sender's zrndv_cm.id, and zrndv_stream.series */
	} key;
	uint64_t number;	 /* of the latest stream of the series that we accepted */
	uint64_t accounted;	 /* its operations that the program has, or will have, heard of */
	struct zrndv_peer *peer; /* the one that received it; NULL once this is an orphan */
	bool open;		 /* the stream is still being read, so `accounted` is not final */
	UT_hash_handle hh;
	TAILQ_ENTRY(zrndv_rx_record) orphan_entry;
};

/* The record for the series that this message names, or NULL. */
struct zrndv_rx_record *zrndv_rx_record_find(struct zrndv_cm *cm,
					     const struct zrndv_handshake *msg);
/* Opens the record for the stream that follows this message, and gives it to the peer. */
int zrndv_rx_record_open(struct zrndv_peer *peer, const struct zrndv_handshake *msg);
/* Takes the peer's record, if any, from it. The record stays in the table as an orphan. */
void zrndv_rx_record_release(struct zrndv_peer *peer);
void zrndv_rx_record_discard(struct zrndv_resync_state *resync, struct zrndv_rx_record *rx_record);
/* Frees the table. Every peer has been freed. */
void zrndv_rx_records_close(struct zrndv_cm *cm);

#endif
