/* SPDX-License-Identifier: BSD-2-Clause */
/* Writing and reading a ring. Inline, so that the short cut makes no call. */
#ifndef ZRNDV_NIC_SHM_RING_H
#define ZRNDV_NIC_SHM_RING_H

#include "nic/shm/state.h"

enum {
	ZRNDV_SHM_INLINE_MAX = 208,   /* a longer payload goes in a chunk */
	ZRNDV_SHM_READ_QUOTA = 16,    /* frames from a ring in one poll; 4 KiB count as one more */
	ZRNDV_SHM_TAIL_EVERY = 32,    /* frames of one line; any other shows in the tail at once */
	ZRNDV_SHM_PREFETCH_LINES = 8, /* lines that the writer takes back from the reader at once */
};

_Static_assert(ZRNDV_SHM_TAIL_EVERY + ZRNDV_RING_SLACK < ZRNDV_RING_LINES,
	       "a ring that has been read shows room for any frame");

ZRNDV_INLINE bool zrndv_shm_has_room(const struct zrndv_shm_link *link, uint32_t lines)
{
	return link->head - link->tx_tail <= ZRNDV_RING_LINES - lines;
}

/* Makes the frame at the head, whose bytes are in place, visible to the reader. */
ZRNDV_INLINE void zrndv_shm_publish(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix,
				    uint32_t lines)
{
	struct zrndv_ring *ring = link->tx;
	uint32_t head = link->head, next = head + lines;
	_Atomic uint64_t *after = &zrndv_ring_line(ring, next)->prefix;

	/*
	 * The reader looks next at a line that may hold old payload. Touching it costs a second
	 * cache line, so look only in the lap after a long frame, and write only if it is needed.
	 */
	if (zrndv_unlikely(lines > 1 || link->stale_frames)) {
		link->stale_frames = lines > 1 ? ZRNDV_RING_LINES : link->stale_frames - 1;
		if ((uint16_t)atomic_load_explicit(after, memory_order_relaxed) == (uint16_t)next)
			atomic_store_explicit(after, (uint16_t)~next, memory_order_relaxed);
	}

	/* Release: a reader that sees the mark sees the frame, its chunk and the line above. */
	prefix.seq = (uint16_t)head;
	atomic_store_explicit(&zrndv_ring_line(ring, head)->prefix, prefix.word,
			      memory_order_release);
	link->head = next;

	/* No fence: bell.c covers a reader that stops polling us at this very moment. */
	atomic_signal_fence(memory_order_seq_cst);
	if (zrndv_unlikely(atomic_load_explicit(&ring->notify_mode, memory_order_relaxed) !=
			   ZRNDV_NOTIFY_NONE))
		zrndv_shm_notify_reader(link);
	if (zrndv_unlikely(next % ZRNDV_SHM_PREFETCH_LINES < lines))
		zrndv_shm_prefetch_lines(link);
}

/* Word by word, as the caller has just stored it: a wider load would stall. */
ZRNDV_INLINE void zrndv_shm_write_header(char *to, const void *header, size_t header_len)
{
#pragma GCC unroll 5
	for (size_t at = 0; at < header_len; at += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, (const char *)header + at, sizeof(word));
		__asm__("" : "+r"(word));
		memcpy(to + at, &word, sizeof(word));
	}
}

/* There is room for it. */
ZRNDV_INLINE void zrndv_shm_write_inline(struct zrndv_shm_link *link, const void *header,
					 size_t header_len, struct zrndv_span payload)
{
	char *to = (char *)zrndv_ring_line(link->tx, link->head) + sizeof(union zrndv_shm_prefix);
	union zrndv_shm_prefix prefix = { .header_len = (uint16_t)header_len,
					  .len = (uint16_t)payload.len,
					  .slot = ZRNDV_NO_SLOT };

	/* The line that the reader is watching is written last, and so changes hands once. */
	zrndv_span_gather(to + header_len, payload);
	zrndv_shm_write_header(to, header, header_len);
	zrndv_shm_publish(link, prefix, zrndv_ring_lines(header_len + payload.len));
}

/* The NIC's send, for a frame that goes into the ring itself; -FI_EAGAIN for any other. */
ZRNDV_INLINE ssize_t zrndv_shm_send_inline(struct zrndv_link *base, const void *header,
					   size_t header_len, const struct zrndv_span *payload,
					   unsigned int flags, struct zrndv_nic_work *work)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);

	if (zrndv_unlikely(payload->len > ZRNDV_SHM_INLINE_MAX ||
			   !zrndv_shm_has_room(link, zrndv_ring_lines(header_len + payload->len))))
		return -FI_EAGAIN;
	zrndv_shm_write_inline(link, header, header_len, *payload);
	return (ssize_t)payload->len;
}

ZRNDV_INLINE bool zrndv_shm_peek(const struct zrndv_shm_link *link, union zrndv_shm_prefix *prefix)
{
	/* Acquire: pairs with the writer's publish. */
	prefix->word = atomic_load_explicit(&zrndv_ring_line(link->rx, link->rx_tail)->prefix,
					    memory_order_acquire);
	return prefix->seq == (uint16_t)link->rx_tail;
}

typedef int zrndv_deliver_fn(struct zrndv_link *link, const void *header, size_t header_len,
			     const void *payload, size_t have, size_t len);

ZRNDV_INLINE const char *zrndv_shm_header(const struct zrndv_shm_link *link)
{
	return zrndv_ring_line(link->rx, link->rx_tail)->bytes;
}

/* Tells the writer how far we have read. */
ZRNDV_INLINE void zrndv_shm_publish_tail(struct zrndv_shm_link *link)
{
	/* Release: we have finished with the lines and chunks before the writer reuses them. */
	atomic_store_explicit(&link->rx->tail, link->rx_tail, memory_order_release);
}

/* Whether the host has taken the frame, given what its deliver returned. */
ZRNDV_INLINE bool zrndv_shm_was_delivered(struct zrndv_shm_link *link, int err)
{
	if (zrndv_likely(!err))
		return true;
	link->malformed = err != -FI_EAGAIN;
	if (link->malformed)
		zrndv_link_fail(&link->link, err, "it sent a malformed frame");
	return false;
}

/*
 * Delivers the frame that peek found, and says whether it is gone. One that fits a line is inline.
 * The place of the next then depends on no load, so the processor fetches it in the meantime.
 */
ZRNDV_INLINE bool zrndv_shm_consume(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix,
				    zrndv_deliver_fn *deliver)
{
	const char *header = zrndv_shm_header(link);
	int err;

	if (zrndv_unlikely(prefix.slot != ZRNDV_NO_SLOT ||
			   !zrndv_header_len_is_valid(prefix.header_len) ||
			   zrndv_ring_lines((size_t)prefix.header_len + prefix.len) > 1))
		return zrndv_shm_consume_slow(link, prefix);
	err = deliver(&link->link, header, prefix.header_len, header + prefix.header_len,
		      prefix.len, prefix.len);
	if (!zrndv_shm_was_delivered(link, err))
		return false;
	/* A writer with a full ring watches the tail, and takes its line from us each time. */
	if (!(++link->rx_tail % ZRNDV_SHM_TAIL_EVERY))
		zrndv_shm_publish_tail(link);
	return true;
}

/* Delivers from the frame that peek found, until the quota is spent. */
ZRNDV_INLINE void zrndv_shm_read(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix,
				 int quota, zrndv_deliver_fn *deliver)
{
	link->received = true;
	while (zrndv_shm_consume(link, prefix, deliver)) {
		quota -= 1 + prefix.len / ZRNDV_SHORT_MAX;
		if (quota <= 0)
			break;
		__builtin_prefetch(zrndv_ring_line(link->rx, link->rx_tail + 2));
		if (!zrndv_shm_peek(link, &prefix))
			break;
	}
	if (zrndv_unlikely(link->peer_sleeps))
		zrndv_shm_notify_writer(link);
}

#endif
