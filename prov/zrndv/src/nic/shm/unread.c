/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Recovering the frames in a ring that its reader could not map, as for lack of memory or
 * descriptors. A writer sends before its ring is accepted, so such frames may already have
 * completed. If the writer lives, it resends them over TCP. If it has gone, the reader salvages
 * them by pread, which needs no mapping.
 *
 * Nobody has read such a ring, so its frames all lie in the first lap.
 */
#include <unistd.h>

#include "nic/shm/state.h"

static bool is_frame(union zrndv_shm_prefix prefix, uint32_t position)
{
	return prefix.seq == (uint16_t)position && zrndv_header_len_is_valid(prefix.header_len) &&
	       prefix.len <= (prefix.slot == ZRNDV_NO_SLOT ? ZRNDV_SHORT_MAX :
							     zrndv_slot_capacity(prefix.slot));
}

static uint32_t lines_of(union zrndv_shm_prefix prefix)
{
	return zrndv_ring_lines((size_t)prefix.header_len +
				(prefix.slot == ZRNDV_NO_SLOT ? prefix.len : 0));
}

int zrndv_shm_resend(struct zrndv_link *base, zrndv_frame_fn *pass, struct zrndv_link *to)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct zrndv_arena *arena = zrndv_shm_of(base->nic)->arena;
	int err = 0;

	/* The peer did accept the ring, and so reads the frames itself. */
	if (atomic_load(&link->tx->notify_mode) != ZRNDV_NOTIFY_UNSET)
		return 0;
	/*
	 * The peer has had the ring's descriptor, so even the prefixes that we wrote are checked.
	 */
	if (link->head - ZRNDV_RING_START > ZRNDV_RING_LINES)
		return -EPROTO;
	for (uint32_t at = ZRNDV_RING_START; !err && at < link->head;) {
		struct zrndv_line *line = zrndv_ring_line(link->tx, at);
		union zrndv_shm_prefix prefix = { .word = atomic_load(&line->prefix) };
		bool in_ring = prefix.slot == ZRNDV_NO_SLOT;
		const char *header = (const char *)line + sizeof(prefix);

		if (!is_frame(prefix, at))
			return -EPROTO;
		err = pass(to, header, prefix.header_len,
			   in_ring ? header + prefix.header_len :
				     zrndv_arena_slot(arena, prefix.slot % ZRNDV_SLOTS),
			   prefix.len);
		at += lines_of(prefix);
	}
	/* Advance the tail as a reader would, so that the pool reclaims the chunks. */
	atomic_store(&link->tx->tail, link->head);
	return err;
}

static bool read_at(int fd, void *to, size_t len, size_t offset)
{
	return TEMP_FAILURE_RETRY(pread(fd, to, len, (off_t)offset)) == (ssize_t)len;
}

/* Copies out the frame at this position, given the ring's and the arena's fds. False if none. */
static bool read_frame(const int fds[ZRNDV_LOCAL_FDS], uint32_t position,
		       union zrndv_shm_prefix *prefix, void *header, void *payload)
{
	size_t at = (position - ZRNDV_RING_START) * sizeof(struct zrndv_line);
	bool in_ring;
	uint32_t tail;

	if (!read_at(fds[0], prefix, sizeof(*prefix), at) || !is_frame(*prefix, position) ||
	    !read_at(fds[0], header, prefix->header_len, at + sizeof(*prefix)))
		return false;
	in_ring = prefix->slot == ZRNDV_NO_SLOT;
	at = in_ring ? at + sizeof(*prefix) + prefix->header_len :
		       ZRNDV_POOL_OFFSET + (size_t)(prefix->slot % ZRNDV_SLOTS) * ZRNDV_SLOT_SIZE;
	/* Check the tail last: a writer that has resent has moved it, and may reuse the chunks. */
	return read_at(fds[!in_ring], payload, prefix->len, at) &&
	       read_at(fds[0], &tail, sizeof(tail), offsetof(struct zrndv_ring, tail)) &&
	       tail == ZRNDV_RING_START;
}

bool zrndv_shm_salvage(struct zrndv_link *base, const int fds[ZRNDV_LOCAL_FDS])
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	uint64_t header[ZRNDV_HEADER_MAX / sizeof(uint64_t)];
	char payload[ZRNDV_CHUNK_SIZE];
	union zrndv_shm_prefix prefix;
	int err = 0;

	while (!err && !link->rx && link->rx_tail - ZRNDV_RING_START < ZRNDV_RING_LINES &&
	       read_frame(fds, link->rx_tail, &prefix, header, payload)) {
		err = base->nic->env->callbacks->deliver(base, header, prefix.header_len, payload,
							 prefix.len, prefix.len);
		link->rx_tail += err ? 0 : lines_of(prefix);
	}
	return err != -FI_EAGAIN;
}
