/* SPDX-License-Identifier: BSD-2-Clause */
/* The ring's paths that are not inline: chunks, a full ring, and readers that are not hot. */
#include "nic/shm/ring.h"

static bool find_room(struct zrndv_shm_link *link, uint32_t lines)
{
	if (zrndv_likely(zrndv_shm_has_room(link, lines)))
		return true;
	/* Acquire: the reader has finished with what lies before its tail. */
	link->tx_tail = atomic_load_explicit(&link->tx->tail, memory_order_acquire);
	return zrndv_shm_has_room(link, lines);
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

static void write_chunk(struct zrndv_shm_link *link, const void *header, size_t header_len,
			const struct zrndv_span *payload, uint16_t chunk)
{
	union zrndv_mark mark = { .header_len = (uint16_t)header_len,
				  .len = (uint16_t)payload->len,
				  .chunk = chunk };

	zrndv_fill_chunk(&link->fill, zrndv_shm_of(link->link.nic)->home->chunk[chunk], payload);
	zrndv_copy((char *)zrndv_ring_line(link->tx, link->head) + sizeof(mark), header, header_len);
	zrndv_shm_publish(link, mark, zrndv_ring_lines(header_len));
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
		uint32_t lines = zrndv_ring_lines(header_len);
		uint16_t chunk;

		if (!find_room(link, lines))
			return block(link);
		chunk = zrndv_pool_take(link, link->head + lines);
		if (zrndv_likely(chunk != ZRNDV_NO_CHUNK)) {
			part.len = zrndv_min(part.len, ZRNDV_CHUNK_SIZE);
			write_chunk(link, header, header_len, &part, chunk);
			return (ssize_t)part.len;
		}
		/* Wait for this peer if it has our chunks, but never for another. */
		if (link->held)
			return block(link);
		part.len = zrndv_min(part.len, ZRNDV_WHOLE_MAX);
	}
	if (!find_room(link, zrndv_ring_lines(header_len + part.len)))
		return block(link);
	zrndv_shm_write_inline(link, header, header_len, part);
	return (ssize_t)part.len;
}

bool zrndv_shm_read_some(struct zrndv_shm_link *link)
{
	union zrndv_mark mark;

	return !zrndv_shm_peek(link, &mark) ||
	       zrndv_shm_read(link, mark, link->link.nic->env->host->deliver);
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
		if (!zrndv_shm_take(link, mark, base->nic->env->host->deliver))
			return link->malformed;
	return true;
}
