/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The pool of chunks in which a NIC sends its longer payloads to all its local peers.
 *
 * A link holds a chunk until the peer's tail passes the frame that names it; no message gives it
 * back. So a closed link that still holds chunks lives on here until the peer has read them or
 * gone.
 *
 * The pool is larger than a core's L2 cache. Reusing chunks in FIFO order goes round all of it, and
 * in LIFO order keeps to a few. tuner.h says why either may be the faster.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/copy.h"
#include "base/fd.h"
#include "nic/shm/state.h"

/*
 * In LIFO order, chunks are reclaimed after this many bytes or chunks. Loading the reader's tail is
 * a cache miss, so we do not do it for each chunk. But the more chunks are in use, the more of the
 * program's data they push out of the caches.
 */
enum { BATCH_BYTES = 65536, BATCH_CHUNKS = 16 };

void zrndv_shm_pool_init(struct zrndv_shm_pool *pool)
{
	for (size_t i = 0; i < ZRNDV_CHUNKS; i++)
		pool->free[i] = (uint16_t)i;
	pool->free_count = ZRNDV_CHUNKS;
	TAILQ_INIT(&pool->holders);
}

static void free_link(struct zrndv_shm_link *link)
{
	assert(link->closed && !link->blocked && !link->polled);
	zrndv_memfd_unmap(link->tx, sizeof(struct zrndv_ring_file));
	zrndv_fd_close(&link->sock);
	free(link);
}

void zrndv_shm_pool_destroy(struct zrndv_shm_pool *pool)
{
	struct zrndv_shm_link *link;

	ZRNDV_FOREACH_SAFE(link, &pool->holders, holder_entry) {
		assert(link->closed);
		free_link(link);
	}
}

static void free_oldest_chunk(struct zrndv_shm_pool *pool, struct zrndv_shm_link *link)
{
	assert(link->held && pool->free_count < ZRNDV_CHUNKS);
	pool->free[(pool->first_free + pool->free_count++) % ZRNDV_CHUNKS] = link->first_held;
	link->first_held = pool->next_held[link->first_held];
	if (!--link->held)
		TAILQ_REMOVE(&pool->holders, link, holder_entry);
}

static void reclaim(struct zrndv_shm_pool *pool, struct zrndv_shm_link *link)
{
	/*
	 * Acquire: the reader's loads from the chunks before its tail precede our stores to them.
	 */
	link->tx_tail = atomic_load_explicit(&link->tx->tail, memory_order_acquire);
	link->batch_bytes = 0;
	while (link->held && (int32_t)(link->tx_tail - pool->read_at[link->first_held]) >= 0)
		free_oldest_chunk(pool, link);
}

/* A peer gets at most half of what the others leave, so a stalled one starves nobody. */
static bool within_share(const struct zrndv_shm_pool *pool, const struct zrndv_shm_link *link)
{
	return link->held < pool->free_count;
}

/* Allocates the pages now, when failure can be handled. In a page fault it would be a SIGBUS. */
static bool allocate_pages(struct zrndv_shm *shm)
{
	if (fallocate(shm->arena_fd, 0, ZRNDV_POOL_OFFSET, sizeof(shm->arena->pool)))
		return false;
	/* One call costs less than a fault for each page, which is what an older kernel gets. */
	madvise(shm->arena->pool, sizeof(shm->arena->pool), MADV_POPULATE_WRITE);
	return true;
}

/* Reclaims what all peers have read, and says whether `link` may now have a chunk. */
static ZRNDV_NOINLINE bool replenish(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	struct zrndv_shm_pool *pool = &shm->pool;
	struct zrndv_shm_link *holder;

	if (!pool->backed)
		pool->backed = allocate_pages(shm);
	ZRNDV_FOREACH_SAFE(holder, &pool->holders, holder_entry) {
		reclaim(pool, holder);
		if (holder->closed && !holder->held)
			free_link(holder);
	}
	return pool->backed && within_share(pool, link);
}

/*
 * The slot of the next allocation. In FIFO order, short payloads use the chunks' first and second
 * halves on alternate rounds: otherwise they would touch so little that it all stayed in L2.
 */
static uint16_t next_slot(const struct zrndv_shm_pool *pool, size_t len, bool lifo)
{
	uint32_t at = pool->first_free + (lifo ? pool->free_count - 1 : 0);
	bool second_half = !lifo && len <= ZRNDV_SLOT_SIZE && at / ZRNDV_CHUNKS % 2;

	assert(pool->free_count);
	return (uint16_t)(2 * pool->free[at % ZRNDV_CHUNKS] + second_half);
}

void zrndv_shm_pool_prefetch(struct zrndv_shm *shm)
{
	struct zrndv_shm_pool *pool = &shm->pool;
	size_t len = pool->prefetch.len;

	pool->prefetch.len = 0;
	if (pool->free_count)
		zrndv_prefetch_shared(
			zrndv_arena_slot(shm->arena, next_slot(pool, len, pool->prefetch.lifo)),
			len);
}

uint16_t zrndv_shm_pool_alloc(struct zrndv_shm_link *link, uint32_t read_at, size_t len, bool lifo)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);
	struct zrndv_shm_pool *pool = &shm->pool;
	uint16_t slot, chunk;

	if (zrndv_unlikely(!pool->backed || !within_share(pool, link)) && !replenish(shm, link))
		return ZRNDV_NO_SLOT;
	slot = next_slot(pool, len, lifo);
	chunk = slot / 2;
	assert(len <= zrndv_slot_capacity(slot));
	pool->first_free += !lifo;
	pool->free_count--;
	pool->read_at[chunk] = read_at;
	if (link->held++) {
		pool->next_held[link->last_held] = chunk;
	} else {
		link->first_held = chunk;
		TAILQ_INSERT_TAIL(&pool->holders, link, holder_entry);
	}
	link->last_held = chunk;
	link->batch_bytes += zrndv_max(len, BATCH_BYTES / BATCH_CHUNKS);
	if (lifo && link->batch_bytes >= BATCH_BYTES)
		reclaim(pool, link);
	return slot;
}

void zrndv_shm_pool_release_link(struct zrndv_shm_link *link, bool still_read)
{
	struct zrndv_shm_pool *pool = &zrndv_shm_of(link->link.nic)->pool;

	link->closed = true;
	while (link->held && !still_read)
		free_oldest_chunk(pool, link);
	if (link->held)
		reclaim(pool, link);
	if (!link->held)
		free_link(link);
}
