/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Our frames that the peer has not read: listing them, and recovering them if the peer could not
 * map our memory, as for lack of memory or descriptors. A writer sends before its link is accepted,
 * so such frames may already have completed. If the writer lives, it resends them over TCP. If it
 * has gone, the reader salvages them by pread, which needs no mapping.
 *
 * No link is demoted before it is accepted. So the frames to recover are those of the lane's first
 * lap, up to any marker, and then those of the ring's first lap. A recall (hold.c) lists frames at
 * any time, and may find them in the lane, the ring, and the lane again.
 */
#include <unistd.h>

#include "nic/shm/state.h"

_Static_assert(ZRNDV_RING_LINES + ZRNDV_LANE_ENTRIES <= ZRNDV_RECALL_MAX, "room for every frame");

static bool is_frame(union zrndv_shm_prefix prefix, uint32_t position)
{
	return prefix.seq == (uint16_t)position && zrndv_header_len_is_valid(prefix.header_len) &&
	       prefix.len <= zrndv_slot_capacity(prefix.slot);
}

static uint32_t lines_of(union zrndv_shm_prefix prefix)
{
	return zrndv_ring_lines((size_t)prefix.header_len +
				(prefix.slot == ZRNDV_NO_SLOT ? prefix.len : 0));
}

/* The peer has had the descriptors, so even the prefixes that we wrote are checked. */
static int list_lane(struct zrndv_shm_link *link, uint32_t from, uint32_t to,
		     struct zrndv_sent_frame *frames, int count)
{
	struct zrndv_arena *arena = zrndv_shm_of(link->link.nic)->arena;

	for (; count >= 0 && from != to; from++) {
		struct zrndv_cells cells = link->cells[from % ZRNDV_LANE_ENTRIES];
		union zrndv_shm_prefix prefix = {
			.word = atomic_load(&link->lane->entry[from % ZRNDV_LANE_ENTRIES])
		};
		char *header;

		if (!cells.count)
			continue;
		if (!zrndv_header_len_is_valid(prefix.header_len) ||
		    prefix.header_len + prefix.len > cells.count * ZRNDV_CELL_SIZE)
			return -EPROTO;
		header = arena->bank[cells.bank].cell[cells.first];
		frames[count++] = (struct zrndv_sent_frame){ header, header + prefix.header_len,
							     prefix.header_len, prefix.len };
	}
	return count;
}

/* NULL if the frame names a shuttle that cannot be there. */
static const char *payload_of(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix,
			      const char *header)
{
	unsigned int shuttle = prefix.slot % ZRNDV_SLOTS / 2;

	if (prefix.slot == ZRNDV_NO_SLOT)
		return header + prefix.header_len;
	if (!(prefix.slot & ZRNDV_IN_SHUTTLE))
		return zrndv_arena_slot(zrndv_shm_of(link->link.nic)->arena,
					prefix.slot % ZRNDV_SLOTS);
	return shuttle < ZRNDV_NO_SHUTTLE && link->rx ? zrndv_shm_shuttle_bytes(link, shuttle) :
							NULL;
}

static int list_ring(struct zrndv_shm_link *link, uint32_t at, struct zrndv_sent_frame *frames,
		     int count)
{
	uint32_t end = link->ring_state == ZRNDV_RING_LEFT ? link->ring_end : link->head;

	/* A reader that has closed has stored a tail beyond the head. */
	if ((int32_t)(end - at) > ZRNDV_RING_LINES)
		return -EPROTO;
	while (count >= 0 && (int32_t)(end - at) > 0) {
		struct zrndv_line *line = zrndv_ring_line(link->tx, at);
		union zrndv_shm_prefix prefix = { .word = atomic_load(&line->prefix) };
		char *header = (char *)line + sizeof(prefix);
		const char *payload =
			is_frame(prefix, at) ? payload_of(link, prefix, header) : NULL;

		if (!payload)
			return -EPROTO;
		frames[count++] =
			(struct zrndv_sent_frame){ header, payload, prefix.header_len, prefix.len };
		at += lines_of(prefix);
	}
	return count;
}

int zrndv_shm_list_unread(struct zrndv_shm_link *link,
			  struct zrndv_sent_frame frames[ZRNDV_RECALL_MAX])
{
	/*
	 * A recall numbers the frames back from the last, so the list must have no gap. The peer
	 * goes from the lane to the ring while we look, so the ring's tail is loaded before the
	 * lane's.
	 */
	uint32_t tail = link->ring_state == ZRNDV_RING_UNUSED ? 0 : atomic_load(&link->tx->tail);
	uint32_t from;
	int count = 0;

	zrndv_bank_reclaim(link);
	from = link->lane_freed;
	if (link->ring_state != ZRNDV_RING_UNUSED && (int32_t)(link->ring_at - from) >= 0) {
		count = list_ring(link, tail, frames,
				  list_lane(link, from, link->ring_at, frames, 0));
		from = link->ring_at;
	}
	return list_lane(link, from, link->lane_head, frames, count);
}

int zrndv_shm_resend(struct zrndv_link *base, zrndv_frame_fn *pass, struct zrndv_link *to)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct zrndv_sent_frame frames[ZRNDV_RECALL_MAX];
	int count, err = 0;

	if (zrndv_shm_is_accepted(link))
		return 0;
	count = zrndv_shm_list_unread(link, frames);
	for (int i = 0; !err && i < count; i++)
		err = pass(to, frames[i].header, frames[i].header_len, frames[i].payload,
			   frames[i].len);
	atomic_store(&link->lane->resent, 1);
	zrndv_shm_pool_release(link);
	zrndv_bank_release(link);
	return count < 0 ? count : err;
}

/* A frame that has been copied out of the peer's files. */
struct copied {
	union zrndv_shm_prefix prefix;
	uint64_t header[ZRNDV_HEADER_MAX / sizeof(uint64_t)];
	char payload[ZRNDV_CHUNK_SIZE];
};

enum { RING_FD, ARENA_FD };

static bool read_at(int fd, void *to, size_t len, size_t offset)
{
	return TEMP_FAILURE_RETRY(pread(fd, to, len, (off_t)offset)) == (ssize_t)len;
}

static size_t lane_offset(size_t number)
{
	return zrndv_bank_offset(zrndv_lane_bank(number)) + zrndv_bank_extent(number) -
	       sizeof(struct zrndv_lane);
}

static bool read_from_ring(const struct zrndv_shm_link *link, const int fds[ZRNDV_LOCAL_FDS],
			   struct copied *frame)
{
	union zrndv_shm_prefix *prefix = &frame->prefix;
	size_t line = link->rx_tail - ZRNDV_RING_START, at = line * sizeof(struct zrndv_line);

	if (line >= ZRNDV_RING_LINES || !read_at(fds[RING_FD], prefix, sizeof(*prefix), at) ||
	    !is_frame(*prefix, link->rx_tail) ||
	    !read_at(fds[RING_FD], frame->header, prefix->header_len, at + sizeof(*prefix)))
		return false;
	if (prefix->slot == ZRNDV_NO_SLOT)
		return read_at(fds[RING_FD], frame->payload, prefix->len,
			       at + sizeof(*prefix) + prefix->header_len);
	/* No shuttle is used before the link is accepted, and its payload would not fit. */
	return !(prefix->slot & ZRNDV_IN_SHUTTLE) &&
	       read_at(fds[ARENA_FD], frame->payload, prefix->len,
		       offsetof(struct zrndv_arena, pool) +
			       (size_t)(prefix->slot % ZRNDV_SLOTS) * ZRNDV_SLOT_SIZE);
}

static bool read_from_lane(struct zrndv_shm_link *link, const int fds[ZRNDV_LOCAL_FDS],
			   struct copied *frame)
{
	union zrndv_shm_prefix *prefix = &frame->prefix;
	size_t entry = link->lane_tail - ZRNDV_LANE_START, at;

	if (entry >= ZRNDV_LANE_ENTRIES ||
	    !read_at(fds[ARENA_FD], prefix, sizeof(*prefix),
		     lane_offset(link->peer_number) + entry * sizeof(*prefix)) ||
	    prefix->seq != (uint16_t)link->lane_tail)
		return false;
	if (zrndv_shm_is_marker(*prefix)) {
		link->rx_cold = false;
		return read_from_ring(link, fds, frame);
	}
	at = zrndv_bank_offset(zrndv_lane_frame_bank(link->peer_number, *prefix)) +
	     zrndv_lane_frame_offset(*prefix);
	return zrndv_lane_frame_is_valid(*prefix) &&
	       read_at(fds[ARENA_FD], frame->header, prefix->header_len, at) &&
	       read_at(fds[ARENA_FD], frame->payload, prefix->len, at + prefix->header_len);
}

static bool read_frame(struct zrndv_shm_link *link, const int fds[ZRNDV_LOCAL_FDS],
		       struct copied *frame)
{
	uint32_t resent, serial;

	/*
	 * Check the lane last: a writer that has resent, or has taken the lane back, may reuse the
	 * chunks and cells.
	 */
	return (link->rx_cold ? read_from_lane(link, fds, frame) :
				read_from_ring(link, fds, frame)) &&
	       read_at(fds[ARENA_FD], &resent, sizeof(resent),
		       lane_offset(link->peer_number) + offsetof(struct zrndv_lane, resent)) &&
	       !resent &&
	       read_at(fds[ARENA_FD], &serial, sizeof(serial),
		       lane_offset(link->peer_number) + offsetof(struct zrndv_lane, serial)) &&
	       serial == 2 * link->peer_serial;
}

bool zrndv_shm_salvage(struct zrndv_link *base, const int fds[ZRNDV_LOCAL_FDS])
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct copied frame;
	int err = 0;

	while (!err && !link->rx && read_frame(link, fds, &frame)) {
		err = base->nic->env->callbacks->deliver(base, frame.header,
							 frame.prefix.header_len, frame.payload,
							 frame.prefix.len, frame.prefix.len);
		if (!err && link->rx_cold)
			link->lane_tail++;
		else if (!err)
			link->rx_tail += lines_of(frame.prefix);
	}
	return err != -FI_EAGAIN;
}
