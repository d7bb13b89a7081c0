/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writing and reading a lane, by which a cold link's frames go. A lane is a short circular queue of
 * prefixes, each of which names the cells that hold its frame (bank.c).
 *
 * Like a ring, a lane has one writer and one reader, and neither ever waits for the other to finish
 * a step. So a peer that is killed or stopped half-way leaves nothing for others to repair.
 * fabtests/fault/model/lane.pml checks the protocol.
 */
#include "base/copy.h"
#include "nic/shm/event.h"
#include "nic/shm/ring.h"

bool zrndv_lane_has_room(struct zrndv_shm_link *link, uint32_t entries)
{
	if (link->lane_head - link->lane_freed + entries > ZRNDV_LANE_ENTRIES)
		zrndv_bank_reclaim(link);
	return link->lane_head - link->lane_freed + entries <= ZRNDV_LANE_ENTRIES;
}

static void publish(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix)
{
	prefix.seq = (uint16_t)link->lane_head;
	/* Release: a reader that sees the prefix sees the cells, or the ring that a marker leads
	 * to. */
	atomic_store_explicit(&link->lane->entry[link->lane_head++ % ZRNDV_LANE_ENTRIES],
			      prefix.word, memory_order_release);
	zrndv_lane_notify_reader(link);
}

ssize_t zrndv_lane_send(struct zrndv_shm_link *link, const void *header, size_t header_len,
			struct zrndv_span payload)
{
	const struct zrndv_cells *cells = &link->cells[link->lane_head % ZRNDV_LANE_ENTRIES];
	size_t most = header_len + payload.len;
	size_t least = payload.len > ZRNDV_SHORT_MAX ? header_len + ZRNDV_CELL_SIZE : most;
	union zrndv_shm_prefix prefix = { .header_len = (uint16_t)header_len };
	int err = zrndv_lane_has_room(link, 2) ? zrndv_bank_alloc(link, least, most) : -FI_EAGAIN;
	char *to;

	if (err)
		return err;
	to = zrndv_shm_of(link->link.nic)->arena->bank[cells->bank].cell[cells->first];
	payload.len = zrndv_min(payload.len, (size_t)cells->count * ZRNDV_CELL_SIZE - header_len);
	prefix.len = (uint16_t)payload.len;
	prefix.slot = cells->first;
	if (cells->bank != zrndv_lane_bank(link->number))
		prefix.slot += ZRNDV_BANK_CELLS * (1 + cells->bank);
	zrndv_shm_write_header(to, header, header_len);
	if (payload.len < ZRNDV_COPY_LOOP_MIN)
		zrndv_span_gather(to + header_len, payload);
	else
		zrndv_copy_in(to + header_len, &payload, false);
	publish(link, prefix);
	return prefix.len;
}

void zrndv_lane_write_marker(struct zrndv_shm_link *link, bool in_lane)
{
	union zrndv_shm_prefix marker = { .slot = ZRNDV_MARKER_SLOT };

	assert(link->lane_head - link->lane_freed < ZRNDV_LANE_ENTRIES);
	link->cells[link->lane_head % ZRNDV_LANE_ENTRIES].count = 0;
	if (in_lane) {
		publish(link, marker);
		return;
	}
	/* The reader skips this entry. It is stored so that none is more than a lap old. */
	marker.seq = (uint16_t)link->lane_head;
	atomic_store_explicit(&link->lane->entry[link->lane_head++ % ZRNDV_LANE_ENTRIES],
			      marker.word, memory_order_relaxed);
}

void zrndv_lane_publish_tail(struct zrndv_shm_link *link)
{
	/* Release: a writer that sees this tail may overwrite, or free, what we have read before
	 * it. */
	atomic_store_explicit(&link->lane->tail, link->lane_tail, memory_order_release);
	if (link->peer_sleeps)
		zrndv_lane_notify_writer(link);
}

static bool consume(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix)
{
	const struct zrndv_nic_env *env = link->link.nic->env;
	const struct zrndv_bank *bank = link->peer_bank;
	const char *header;

	if (!zrndv_lane_frame_is_valid(prefix))
		return zrndv_shm_was_delivered(link, -EPROTO);
	if (prefix.slot >= ZRNDV_BANK_CELLS)
		bank = &link->peer_arena->bank[zrndv_lane_frame_bank(link->peer_number, prefix)];
	header = (const char *)bank + zrndv_lane_frame_offset(prefix);
	if (!zrndv_shm_was_delivered(link,
				     env->callbacks->deliver(&link->link, header, prefix.header_len,
							     header + prefix.header_len, prefix.len,
							     prefix.len)))
		return false;
	env->stats->nic_event[ZRNDV_SHM][ZRNDV_SHM_EV_LANE_FRAME]++;
	return true;
}

/* The tail is published only at the end, so no more than a lap is read however fast the writer. */
enum zrndv_lane_stop zrndv_lane_read(struct zrndv_shm_link *link, int quota)
{
	enum zrndv_lane_stop stop = ZRNDV_LANE_MORE;
	uint32_t from = link->lane_tail;
	union zrndv_shm_prefix prefix;

	while (stop == ZRNDV_LANE_MORE && link->lane_tail - from < ZRNDV_LANE_ENTRIES) {
		if (!zrndv_lane_peek(link, &prefix)) {
			stop = ZRNDV_LANE_EMPTY;
			break;
		}
		if (zrndv_shm_is_marker(prefix))
			stop = ZRNDV_LANE_AT_RING;
		else if (quota <= 0 || !consume(link, prefix))
			break;
		link->lane_tail++;
		quota -= 1 + prefix.len / ZRNDV_SHORT_MAX;
	}
	zrndv_shm_end_batch(link);
	if (link->lane_tail != from)
		zrndv_lane_publish_tail(link);
	return stop;
}
