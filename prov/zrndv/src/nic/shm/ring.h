/* SPDX-License-Identifier: BSD-2-Clause */
/* Writing and reading a ring. Inline, so that the short cut makes no call. */
#ifndef ZRNDV_NIC_SHM_RING_H
#define ZRNDV_NIC_SHM_RING_H

#include "nic/shm/state.h"

enum {
	ZRNDV_SHM_INLINE_MAX = 208, /* a longer payload goes in a chunk */
	ZRNDV_SHM_READ_QUOTA = 16,  /* frames from a ring in one poll; 4 KiB count as one more */
	ZRNDV_SHM_TAIL_EVERY = 32,  /* frames of one line; any other shows in the tail at once */
	ZRNDV_SHM_CLAIM_EVERY = 8,  /* lines that the writer takes back from the reader at once */
};

_Static_assert(ZRNDV_SHM_TAIL_EVERY + ZRNDV_RING_SLACK < ZRNDV_RING_LINES,
	       "a ring that has been read shows room for any frame");

ZRNDV_INLINE bool zrndv_shm_has_room(const struct zrndv_shm_link *link, uint32_t lines)
{
	return link->head - link->tx_tail <= ZRNDV_RING_LINES - lines;
}

/* Makes the frame at the head, whose bytes are in place, visible to the reader. */
ZRNDV_INLINE void zrndv_shm_publish(struct zrndv_shm_link *link, union zrndv_mark mark,
				    uint32_t lines)
{
	struct zrndv_ring *ring = link->tx;
	uint32_t head = link->head, next = head + lines;
	_Atomic uint64_t *after = &zrndv_ring_line(ring, next)->mark;

	/*
	 * The reader looks next at a line that may hold old payload. Touching it costs a second
	 * cache line, so look only in the lap after a long frame, and write only if it is needed.
	 */
	if (zrndv_unlikely(lines > 1 || link->unclean)) {
		link->unclean = lines > 1 ? ZRNDV_RING_LINES : link->unclean - 1;
		if ((uint16_t)atomic_load_explicit(after, memory_order_relaxed) == (uint16_t)next)
			atomic_store_explicit(after, (uint16_t)~next, memory_order_relaxed);
	}

	/* Release: a reader that sees the mark sees the frame, its chunk and the line above. */
	mark.stamp = (uint16_t)head;
	atomic_store_explicit(&zrndv_ring_line(ring, head)->mark, mark.word, memory_order_release);
	link->head = next;

	/* No fence: bell.c covers a reader that stops polling us at this very moment. */
	atomic_signal_fence(memory_order_seq_cst);
	if (zrndv_unlikely(atomic_load_explicit(&ring->notice, memory_order_relaxed) !=
			   ZRNDV_NOTICE_NONE))
		zrndv_bell_notify(link);
	if (zrndv_unlikely(next % ZRNDV_SHM_CLAIM_EVERY < lines))
		zrndv_shm_claim_lines(link);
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
	char *to = (char *)zrndv_ring_line(link->tx, link->head) + sizeof(union zrndv_mark);
	union zrndv_mark mark = { .header_len = (uint16_t)header_len,
				  .len = (uint16_t)payload.len,
				  .place = ZRNDV_NO_PLACE };

	/* The line that the reader is watching is written last, and so changes hands once. */
	zrndv_span_gather(to + header_len, payload);
	zrndv_shm_write_header(to, header, header_len);
	zrndv_shm_publish(link, mark, zrndv_ring_lines(header_len + payload.len));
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

ZRNDV_INLINE bool zrndv_shm_peek(const struct zrndv_shm_link *link, union zrndv_mark *mark)
{
	/* Acquire: pairs with the writer's publish. */
	mark->word = atomic_load_explicit(&zrndv_ring_line(link->rx, link->rx_tail)->mark,
					  memory_order_acquire);
	return mark->stamp == (uint16_t)link->rx_tail;
}

typedef int zrndv_deliver_fn(struct zrndv_link *link, const void *header, size_t header_len,
			     const void *payload, size_t have, size_t len);

ZRNDV_INLINE const char *zrndv_shm_header(const struct zrndv_shm_link *link)
{
	return zrndv_ring_line(link->rx, link->rx_tail)->bytes;
}

/* Tells the writer how far we have read. */
ZRNDV_INLINE void zrndv_shm_show_tail(struct zrndv_shm_link *link)
{
	/* Release: we have finished with the lines and chunks before the writer reuses them. */
	atomic_store_explicit(&link->rx->tail, link->rx_tail, memory_order_release);
}

/* Whether the host has taken the frame, given what its deliver returned. */
ZRNDV_INLINE bool zrndv_shm_is_taken(struct zrndv_shm_link *link, int err)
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
ZRNDV_INLINE bool zrndv_shm_take(struct zrndv_shm_link *link, union zrndv_mark mark,
				 zrndv_deliver_fn *deliver)
{
	const char *header = zrndv_shm_header(link);
	int err;

	if (zrndv_unlikely(mark.place != ZRNDV_NO_PLACE ||
			   !zrndv_header_len_is_valid(mark.header_len) ||
			   zrndv_ring_lines((size_t)mark.header_len + mark.len) > 1))
		return zrndv_shm_take_any(link, mark);
	err = deliver(&link->link, header, mark.header_len, header + mark.header_len, mark.len,
		      mark.len);
	if (!zrndv_shm_is_taken(link, err))
		return false;
	/* A writer with a full ring watches the tail, and takes its line from us each time. */
	if (!(++link->rx_tail % ZRNDV_SHM_TAIL_EVERY))
		zrndv_shm_show_tail(link);
	return true;
}

/* Delivers from the frame that peek found, until the quota is spent. */
ZRNDV_INLINE void zrndv_shm_read(struct zrndv_shm_link *link, union zrndv_mark mark, int quota,
				 zrndv_deliver_fn *deliver)
{
	link->heard = true;
	while (zrndv_shm_take(link, mark, deliver)) {
		quota -= 1 + mark.len / ZRNDV_SHORT_MAX;
		if (quota <= 0)
			break;
		__builtin_prefetch(zrndv_ring_line(link->rx, link->rx_tail + 2));
		if (!zrndv_shm_peek(link, &mark))
			break;
	}
	if (zrndv_unlikely(link->peer_sleeps))
		zrndv_bell_made_room(link);
}

/* Whether a poll would find anything. */
ZRNDV_INLINE bool zrndv_shm_pending(struct zrndv_nic *nic)
{
	const struct zrndv_shm *shm = zrndv_shm_of(nic);
	union zrndv_mark mark;

	for (size_t i = 0; i < shm->hot_count; i++)
		if (zrndv_shm_peek(shm->hot[i], &mark))
			return true;
	return atomic_load_explicit(&shm->home->bell.summary, memory_order_relaxed);
}

/* Uses a poll that found nothing, so that the next message need not wait for its lines. */
ZRNDV_INLINE void zrndv_shm_idle(struct zrndv_nic *nic)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);

	shm->waits = true;
	if (zrndv_unlikely(shm->pool.claim.len))
		zrndv_shm_pool_claim(shm);
}

/* The NIC's poll, over a given host's deliver. */
ZRNDV_INLINE bool zrndv_shm_poll(struct zrndv_nic *nic, zrndv_deliver_fn *deliver)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);
	/* The frame that ends a wait goes up at once: a look at the line behind it would miss. */
	int quota = shm->waits ? 1 : ZRNDV_SHM_READ_QUOTA;
	union zrndv_mark mark;
	bool any = false;

	shm->waits = false;
	for (size_t i = 0; i < shm->hot_count; i++) {
		if (zrndv_shm_peek(shm->hot[i], &mark)) {
			zrndv_shm_read(shm->hot[i], mark, quota, deliver);
			any = true;
		}
	}
	if (zrndv_unlikely(atomic_load_explicit(&shm->home->bell.summary, memory_order_relaxed))) {
		zrndv_bell_answer(shm);
		any = true;
	}
	return any;
}

#endif
