/* SPDX-License-Identifier: BSD-2-Clause */
/* The ring's paths that are not inline: chunks, a full ring, and readers that are not hot. */
#include "nic/shm/ring.h"

#include "base/copy.h"

enum { EARLY_BYTES = 512 };

static bool find_room(struct zrndv_shm_link *link, uint32_t lines)
{
	if (zrndv_likely(zrndv_shm_has_room(link, lines)))
		return true;
	/* Acquire: the reader has finished with what lies before its tail. */
	link->tx_tail = atomic_load_explicit(&link->tx->tail, memory_order_acquire);
	return zrndv_shm_has_room(link, lines);
}

/* Frames written one by one would each wait for their line. */
void zrndv_shm_claim_lines(struct zrndv_shm_link *link)
{
	if (!find_room(link, ZRNDV_SHM_CLAIM_EVERY))
		return;
	for (uint32_t i = 0; i < ZRNDV_SHM_CLAIM_EVERY; i++)
		zrndv_claim_line(zrndv_ring_line(link->tx, link->head + i)->bytes);
}

static ssize_t block(struct zrndv_shm_link *link)
{
	if (!link->blocked)
		TAILQ_INSERT_TAIL(&zrndv_shm_of(link->link.nic)->blocked, link, blocked_entry);
	link->blocked = true;
	link->blocked_at = link->tx_tail;
	return -FI_EAGAIN;
}

void zrndv_shm_unblock(struct zrndv_shm_link *link)
{
	if (link->blocked)
		TAILQ_REMOVE(&zrndv_shm_of(link->link.nic)->blocked, link, blocked_entry);
	link->blocked = false;
}

/* The fence makes the clock see the stores that came before it. */
static uint64_t settled_now(void)
{
	atomic_thread_fence(memory_order_seq_cst);
	return zrndv_now();
}

static void learn(struct zrndv_shm_link *link, enum zrndv_load load, uint32_t cost)
{
	uint32_t timed = atomic_load_explicit(&link->tx->timed, memory_order_relaxed);
	uint32_t theirs = (timed >> 16) - 1;

	if (theirs < ZRNDV_LOADS * ZRNDV_WAYS)
		zrndv_fill_note(&link->fill[theirs / ZRNDV_WAYS], theirs % ZRNDV_WAYS, ZRNDV_READER,
				(uint16_t)timed);
	zrndv_fill_note(&link->fill[load], link->fill[load].way, ZRNDV_WRITER, cost);
	zrndv_fill_step(&link->fill[load], load);
}

/* There is room in the ring. Returns the bytes that it took, or 0 if the link may have no chunk. */
static size_t write_chunk(struct zrndv_shm_link *link, const void *header, size_t header_len,
			  struct zrndv_span payload)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);
	size_t end = payload.offset + payload.len;
	enum zrndv_load load = end > ZRNDV_HALF_CHUNK ? ZRNDV_MANY_CHUNKS : ZRNDV_ONE_CHUNK;
	struct zrndv_fill *fill = &link->fill[load];
	bool tight = fill->way == ZRNDV_TIGHT;
	uint32_t lines = zrndv_ring_lines(header_len);
	/* What would fit one chunk goes in halves, so that its two copies overlap. */
	size_t most = end > ZRNDV_CHUNK_SIZE ? ZRNDV_CHUNK_SIZE : ZRNDV_HALF_CHUNK;
	size_t len = zrndv_min(payload.len, most);
	union zrndv_mark mark = { .header_len = (uint16_t)header_len,
				  .len = (uint16_t)len,
				  .place = zrndv_shm_pool_take(link, link->head + lines, len,
							       tight) };
	uint64_t start = 0;
	char *to;

	if (zrndv_unlikely(mark.place == ZRNDV_NO_PLACE))
		return 0;
	to = zrndv_home_place(shm->home, mark.place);
	payload.len = mark.len;
	/* The first chunk of a run may have been claimed, and says little about the others. */
	if ((load == ZRNDV_ONE_CHUNK || payload.offset) && zrndv_unlikely(zrndv_fill_times(fill))) {
		mark.place += ZRNDV_PLACES * (1 + load * ZRNDV_WAYS + fill->way);
		start = settled_now();
	}
	zrndv_copy_in(to, &payload, fill->way == ZRNDV_STREAM);
	zrndv_shm_write_header((char *)zrndv_ring_line(link->tx, link->head) + sizeof(mark), header,
			       header_len);
	zrndv_shm_publish(link, mark, lines);
	shm->pool.claim.len = fill->way == ZRNDV_STREAM ? 0 : zrndv_min(payload.offset + len, most);
	shm->pool.claim.tight = tight;
	if (zrndv_unlikely(start))
		learn(link, load, zrndv_fill_cost(settled_now() - start, mark.len));
	return mark.len;
}

ssize_t zrndv_shm_send(struct zrndv_link *base, const void *header, size_t header_len,
		       const struct zrndv_span *payload, unsigned int flags,
		       struct zrndv_nic_work *work)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct zrndv_span part = *payload;

	if (zrndv_unlikely(base->err))
		return -FI_EAGAIN;
	if (part.len > ZRNDV_SHM_INLINE_MAX) {
		size_t taken;

		if (!find_room(link, zrndv_ring_lines(header_len)))
			return block(link);
		taken = write_chunk(link, header, header_len, part);
		if (zrndv_likely(taken))
			return (ssize_t)taken;
		/* Wait for this peer if it has our chunks, but never for another. */
		if (link->held)
			return block(link);
		part.len = zrndv_min(part.len, ZRNDV_SHORT_MAX);
	}
	if (!find_room(link, zrndv_ring_lines(header_len + part.len)))
		return block(link);
	zrndv_shm_write_inline(link, header, header_len, part);
	return (ssize_t)part.len;
}

static int deliver(struct zrndv_shm_link *link, union zrndv_mark mark, const char *payload)
{
	/* The first lines travel while the host looks for their place. */
	for (size_t at = 0; at < zrndv_min(mark.len, EARLY_BYTES); at += ZRNDV_LINE)
		__builtin_prefetch(payload + at);
	return link->link.nic->env->callbacks->deliver(
		&link->link, zrndv_shm_header(link), mark.header_len, payload, mark.len, mark.len);
}

static int deliver_chunk(struct zrndv_shm_link *link, union zrndv_mark mark)
{
	uint32_t trial = mark.place / ZRNDV_PLACES;
	uint64_t start = trial ? zrndv_now() : 0;
	int err = deliver(link, mark, zrndv_home_place(link->peer_home, mark.place % ZRNDV_PLACES));

	if (zrndv_unlikely(trial) && !err)
		atomic_store_explicit(&link->rx->timed,
				      trial << 16 | zrndv_fill_cost(zrndv_now() - start, mark.len),
				      memory_order_relaxed);
	return err;
}

bool zrndv_shm_take_any(struct zrndv_shm_link *link, union zrndv_mark mark)
{
	bool in_ring = mark.place == ZRNDV_NO_PLACE;
	uint32_t lines = zrndv_ring_lines((size_t)mark.header_len + (in_ring ? mark.len : 0));
	int err;

	if (!zrndv_header_len_is_valid(mark.header_len) ||
	    mark.len > (in_ring ? ZRNDV_SHORT_MAX : zrndv_place_room(mark.place)))
		err = -EPROTO;
	else if (in_ring)
		err = deliver(link, mark, zrndv_shm_header(link) + mark.header_len);
	else
		err = deliver_chunk(link, mark);
	if (!zrndv_shm_is_taken(link, err))
		return false;
	link->rx_tail += lines;
	zrndv_shm_show_tail(link);
	return true;
}

bool zrndv_shm_read_some(struct zrndv_shm_link *link)
{
	union zrndv_mark mark;

	if (!zrndv_shm_peek(link, &mark))
		return true;
	zrndv_shm_read(link, mark, ZRNDV_SHM_READ_QUOTA, link->link.nic->env->callbacks->deliver);
	return !zrndv_shm_peek(link, &mark);
}

bool zrndv_shm_drain(struct zrndv_link *base)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	union zrndv_mark mark;

	if (!link->rx)
		return true;
	base->goodbye = atomic_load_explicit(&link->rx->goodbye, memory_order_acquire);
	/* A ring holds no more frames than this, even if its writer is still at work. */
	for (int i = 0; i < ZRNDV_RING_LINES && zrndv_shm_peek(link, &mark); i++)
		if (!zrndv_shm_take_any(link, mark))
			return link->malformed;
	return true;
}
