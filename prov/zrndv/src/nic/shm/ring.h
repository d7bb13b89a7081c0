/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The common paths for writing frames to a ring and reading them from it. They are inline so that
 * the short cut makes no call; ring.c has the rest, and layout.h the ring's format.
 *
 * A ring has one writer and one reader. Most of a short message's latency is cache lines moving
 * between their two cores, and most of what looks odd here saves one such move.
 */
#ifndef ZRNDV_NIC_SHM_RING_H
#define ZRNDV_NIC_SHM_RING_H

#include "base/copy.h"
#include "nic/shm/hold.h"

enum {
	ZRNDV_SHM_INLINE_MAX = 208, /* a longer payload goes in a chunk of the pool */
	/*
	 * The most frames to read from one ring in a poll. Each 4 KiB of payload counts as one
	 * more.
	 */
	ZRNDV_SHM_READ_QUOTA = 16,
	/*
	 * The reader publishes its tail every so many one-line frames, and after any other frame.
	 */
	ZRNDV_SHM_TAIL_EVERY = 32,
	/* The writer prefetches this many lines ahead of its head at a time. */
	ZRNDV_SHM_PREFETCH_LINES = 8,
};

_Static_assert(ZRNDV_SHM_TAIL_EVERY + ZRNDV_RING_SLACK < ZRNDV_RING_LINES,
	       "a ring that has been read shows room for any frame");

/* Judges by the tail as we last loaded it, so there may be more room than this says. */
ZRNDV_INLINE bool zrndv_shm_has_room(const struct zrndv_shm_link *link, uint32_t lines)
{
	return link->head - link->tx_tail <= ZRNDV_RING_LINES - lines;
}

/* Makes the frame at the head visible to the reader. All but its prefix has been written. */
ZRNDV_INLINE void zrndv_shm_publish(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix,
				    uint32_t lines)
{
	struct zrndv_ring *ring = link->tx;
	uint32_t head = link->head, next = head + lines;
	_Atomic uint64_t *after = &zrndv_ring_line(ring, next)->prefix;

	/*
	 * After this frame the reader polls the first word of the next line. If that word is old
	 * payload, it could happen to hold the `seq` that the reader expects, so we must spoil it
	 * first. Checking costs a second cache line, so we check only within a lap of a frame that
	 * took several lines, since only such a frame puts payload at the start of a line.
	 */
	if (zrndv_unlikely(lines > 1 || link->stale_frames)) {
		link->stale_frames = lines > 1 ? ZRNDV_RING_LINES : link->stale_frames - 1;
		if ((uint16_t)atomic_load_explicit(after, memory_order_relaxed) == (uint16_t)next)
			atomic_store_explicit(after, (uint16_t)~next, memory_order_relaxed);
	}

	/* Release: a reader that sees the prefix sees the frame, its chunk and the store above. */
	prefix.seq = (uint16_t)head;
	atomic_store_explicit(&zrndv_ring_line(ring, head)->prefix, prefix.word,
			      memory_order_release);
	link->head = next;
	/* In an exchange the peer has just sent too. Its frame can travel while the call returns.
	 */
	if (link->receive_posted) {
		link->receive_posted = false;
		__builtin_prefetch(zrndv_ring_line(link->rx, link->rx_tail));
	}

	/*
	 * A reader that is dropping this ring from its polling set must either see our frame or
	 * have us see its new notify_mode. That would take a full fence for every frame, so we stop
	 * only the compiler from reordering, and zrndv_shm_polling_tick makes up for it.
	 */
	atomic_signal_fence(memory_order_seq_cst);
	if (zrndv_unlikely(atomic_load_explicit(&ring->notify_mode, memory_order_relaxed) !=
			   ZRNDV_NOTIFY_NONE))
		zrndv_shm_notify_reader(link);
	if (zrndv_unlikely(next % ZRNDV_SHM_PREFETCH_LINES < lines))
		zrndv_shm_prefetch_lines(link);
}

/* The reader's polls have taken the line of our next frame. This fetches it back beforehand. */
ZRNDV_INLINE void zrndv_shm_expect_send(struct zrndv_link *base)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);

	if (link->receive_posted || !link->rx)
		return;
	link->receive_posted = true;
	zrndv_prefetch_to_write(zrndv_ring_line(link->tx, link->head));
}

/*
 * The caller has just stored the header word by word, and a wider load could not be forwarded from
 * those stores, which stalls. The empty asm keeps the compiler from merging the loads.
 */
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

/* Writes a frame whose payload follows its header. The caller has checked that there is room. */
ZRNDV_INLINE void zrndv_shm_write_inline(struct zrndv_shm_link *link, const void *header,
					 size_t header_len, struct zrndv_span payload)
{
	char *to = (char *)zrndv_ring_line(link->tx, link->head) + sizeof(union zrndv_shm_prefix);
	union zrndv_shm_prefix prefix = { .header_len = (uint16_t)header_len,
					  .len = (uint16_t)payload.len,
					  .slot = ZRNDV_NO_SLOT };

	/*
	 * The reader is polling the first line. Writing it last moves it between cores only once.
	 */
	zrndv_span_gather(to + header_len, payload);
	zrndv_shm_write_header(to, header, header_len);
	zrndv_shm_publish(link, prefix, zrndv_ring_lines(header_len + payload.len));
}

/* zrndv_nic_ops.send for a short payload. -FI_EAGAIN means that zrndv_shm_send must decide. */
ZRNDV_INLINE ssize_t zrndv_shm_send_inline(struct zrndv_link *base, const void *header,
					   size_t header_len, const struct zrndv_span *payload,
					   unsigned int flags, struct zrndv_nic_work *work)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);

	assert(zrndv_header_len_is_valid(header_len));
	if (zrndv_unlikely(payload->len > ZRNDV_SHM_INLINE_MAX ||
			   !zrndv_shm_has_room(link, zrndv_ring_lines(header_len + payload->len))))
		return -FI_EAGAIN;
	zrndv_shm_write_inline(link, header, header_len, *payload);
	return (ssize_t)payload->len;
}

/* Loads the prefix at our tail, and says whether it is that of a new frame. */
ZRNDV_INLINE bool zrndv_shm_peek(const struct zrndv_shm_link *link, union zrndv_shm_prefix *prefix)
{
	/* Acquire: if we see the prefix, we see all that zrndv_shm_publish stored before it. */
	prefix->word = atomic_load_explicit(&zrndv_ring_line(link->rx, link->rx_tail)->prefix,
					    memory_order_acquire);
	return prefix->seq == (uint16_t)link->rx_tail;
}

/* Whether a frame or a marker is waiting, in the ring or the lane. */
static inline bool zrndv_shm_is_readable(const struct zrndv_shm_link *link)
{
	union zrndv_shm_prefix prefix;

	return link->rx_cold ? zrndv_lane_peek(link, &prefix) : zrndv_shm_peek(link, &prefix);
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
	/* Release: a writer that sees this tail may overwrite what we have read before it. */
	atomic_store_explicit(&link->rx->tail, link->rx_tail, memory_order_release);
}

/* Whether a frame is consumed, given the deliver callback's result. Fails the link if need be. */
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
 * Delivers the frame that zrndv_shm_peek found, and says whether it is consumed. Only a frame of
 * one line is handled here: the next frame's position is then a constant step away, and the
 * processor can fetch it without waiting for this frame's length.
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
	/* Not for every frame: a blocked writer polls the tail, so each store would be a miss. */
	if (!(++link->rx_tail % ZRNDV_SHM_TAIL_EVERY)) {
		zrndv_shm_publish_tail(link);
		if (link->peer_sleeps)
			zrndv_shm_notify_writer(link);
	}
	return true;
}

/* Delivers frames, starting with the one that zrndv_shm_peek found, until the quota is spent. */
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
	zrndv_shm_end_batch(link);
}

#endif
