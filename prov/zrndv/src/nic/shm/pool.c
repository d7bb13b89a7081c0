/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The pool of chunks in which a NIC sends its longer payloads to all its local peers.
 *
 * A link holds a chunk until the peer's tail passes the frame that names it; no message gives it
 * back.
 *
 * The pool is larger than a core's L2 cache. Reusing chunks in FIFO order goes round all of it, and
 * in LIFO order keeps to a few. tuner.h says why either may be the faster. On a full node the
 * pool is a quarter of that size, since so many whole ones would outgrow every cache, and it has no
 * pages while no link is hot.
 */
#include <sys/mman.h>

#include "base/copy.h"
#include "nic/shm/state.h"

/*
 * In LIFO order, chunks are reclaimed after this many bytes or chunks. Loading the reader's tail is
 * a cache miss, so we do not do it for each chunk. But the more chunks are in use, the more of the
 * program's data they push out of the caches.
 */
enum { BATCH_BYTES = 65536, BATCH_CHUNKS = 16 };

enum { CHUNKS_ON_A_FULL_NODE = ZRNDV_CHUNKS / 4 };

void zrndv_shm_pool_init(struct zrndv_shm_pool *pool)
{
	TAILQ_INIT(&pool->holders);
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
static void allocate_pages(struct zrndv_shm *shm)
{
	struct zrndv_shm_pool *pool = &shm->pool;
	size_t size = zrndv_shm_is_full(shm) ? CHUNKS_ON_A_FULL_NODE : ZRNDV_CHUNKS;

	if (zrndv_memfd_back(shm->arena_fd, offsetof(struct zrndv_arena, pool),
			     size * ZRNDV_CHUNK_SIZE))
		return;
	/* One call costs less than a fault for each page, which is what an older kernel gets. */
	madvise(shm->arena->pool, size * ZRNDV_CHUNK_SIZE, MADV_POPULATE_WRITE);
	for (size_t i = 0; i < size; i++)
		pool->free[i] = (uint16_t)i;
	pool->first_free = 0;
	pool->free_count = pool->size = (uint32_t)size;
}

static void reclaim_all(struct zrndv_shm_pool *pool)
{
	struct zrndv_shm_link *holder;

	ZRNDV_FOREACH_SAFE(holder, &pool->holders, holder_entry)
		reclaim(pool, holder);
}

/* The pool grows again only once half the links have gone, so a few may come and go freely. */
static bool size_suits(const struct zrndv_shm *shm)
{
	if (shm->pool.size == ZRNDV_CHUNKS)
		return !zrndv_shm_is_full(shm);
	return zrndv_shm_is_full(shm) ? shm->hot_count : shm->link_count > shm->hot_max / 2;
}

void zrndv_shm_pool_resize(struct zrndv_shm *shm)
{
	struct zrndv_shm_pool *pool = &shm->pool;

	if (zrndv_likely(!pool->size || size_suits(shm)))
		return;
	reclaim_all(pool);
	if (!TAILQ_EMPTY(&pool->holders))
		return;
	madvise(shm->arena->pool, sizeof(shm->arena->pool), MADV_REMOVE);
	pool->size = pool->free_count = 0;
}

/* Reclaims what all peers have read, and says whether `link` may now have a chunk. */
static ZRNDV_NOINLINE bool replenish(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	if (!shm->pool.size)
		allocate_pages(shm);
	reclaim_all(&shm->pool);
	return within_share(&shm->pool, link);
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

	if (zrndv_unlikely(!within_share(pool, link)) && !replenish(shm, link))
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

void zrndv_shm_pool_reclaim(struct zrndv_shm_link *link)
{
	if (link->held)
		reclaim(&zrndv_shm_of(link->link.nic)->pool, link);
}

void zrndv_shm_pool_release(struct zrndv_shm_link *link)
{
	while (link->held)
		free_oldest_chunk(&zrndv_shm_of(link->link.nic)->pool, link);
}
