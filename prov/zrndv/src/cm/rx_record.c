/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps the table of rx records, and bounds the number that belong to no peer. */
#include "cm/rx_record.h"

#include "cm/cm.h"

/* A tx record whose rx record has been dropped counts as a gap, so this bound hides no loss. */
enum { ORPHANS_MAX = 16384 };

static void unlist_orphan(struct zrndv_resync_state *resync, struct zrndv_rx_record *rx_record)
{
	TAILQ_REMOVE(&resync->orphans, rx_record, orphan_entry);
	resync->orphan_count--;
}

/* Takes the record from its peer, or off the list of orphans. */
static void detach(struct zrndv_resync_state *resync, struct zrndv_rx_record *rx_record)
{
	if (rx_record->peer)
		rx_record->peer->resync.rx_record = NULL;
	else
		unlist_orphan(resync, rx_record);
}

void zrndv_rx_record_discard(struct zrndv_resync_state *resync, struct zrndv_rx_record *rx_record)
{
	detach(resync, rx_record);
	HASH_DELETE(hh, resync->rx_records, rx_record);
	free(rx_record);
}

void zrndv_rx_records_close(struct zrndv_cm *cm)
{
	struct zrndv_rx_record *rx_record;

	HASH_CLEAR(hh, cm->resync.rx_records);
	ZRNDV_FOREACH_SAFE(rx_record, &cm->resync.orphans, orphan_entry)
		free(rx_record);
}

void zrndv_rx_record_release(struct zrndv_peer *peer)
{
	struct zrndv_resync_state *resync = &peer->cm->resync;
	struct zrndv_rx_record *rx_record = peer->resync.rx_record;

	if (!rx_record)
		return;
	if (resync->orphan_count == ORPHANS_MAX)
		zrndv_rx_record_discard(resync, TAILQ_FIRST(&resync->orphans));
	peer->resync.rx_record = NULL;
	rx_record->peer = NULL;
	TAILQ_INSERT_TAIL(&resync->orphans, rx_record, orphan_entry);
	resync->orphan_count++;
}

struct zrndv_rx_record *zrndv_rx_record_find(struct zrndv_cm *cm, const struct zrndv_handshake *msg)
{
	struct zrndv_rx_record wanted, *rx_record;

	memset(&wanted, 0, sizeof(wanted));
	wanted.key.sender = msg->id;
	wanted.key.series = msg->stream.series;
	HASH_FIND(hh, cm->resync.rx_records, &wanted.key, sizeof(wanted.key), rx_record);
	return rx_record;
}

static struct zrndv_rx_record *new_rx_record(struct zrndv_resync_state *resync,
					     const struct zrndv_handshake *msg)
{
	struct zrndv_rx_record *rx_record = calloc(1, sizeof(*rx_record));

	if (!rx_record)
		return NULL;
	rx_record->key.sender = msg->id;
	rx_record->key.series = msg->stream.series;
	HASH_ADD(hh, resync->rx_records, key, sizeof(rx_record->key), rx_record);
	if (zrndv_hash_added(rx_record))
		return rx_record;
	free(rx_record);
	return NULL;
}

int zrndv_rx_record_open(struct zrndv_peer *peer, const struct zrndv_handshake *msg)
{
	struct zrndv_resync_state *resync = &peer->cm->resync;
	struct zrndv_rx_record *rx_record = zrndv_rx_record_find(peer->cm, msg);

	if (rx_record && rx_record->open && rx_record->peer != peer)
		return -EPROTO;
	if (rx_record)
		detach(resync, rx_record);
	else
		rx_record = new_rx_record(resync, msg);
	if (!rx_record)
		return -FI_ENOMEM;
	if (peer->resync.rx_record)
		peer->resync.rx_record->open = false;
	zrndv_rx_record_release(peer);
	rx_record->number = msg->stream.number;
	rx_record->open = true;
	rx_record->peer = peer;
	peer->resync.rx_record = rx_record;
	return 0;
}
