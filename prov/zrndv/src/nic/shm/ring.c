/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The paths for writing and reading a ring that ring.h does not have inline: a payload in a chunk
 * of the pool, a full ring, a frame of several lines, and the last frames of a peer that has gone.
 *
 * Now and then both sides time their copy of a chunk. tuner.c picks the copy method from that.
 */
#include "nic/shm/ring.h"

#include "base/copy.h"
#include "nic/shm/event.h"

enum { PREFETCH_BYTES = 512 };

static bool find_room(struct zrndv_shm_link *link, uint32_t lines)
{
	if (zrndv_likely(zrndv_shm_has_room(link, lines)))
		return true;
	/* Acquire: the reader's loads from the lines before its tail precede our stores to them. */
	link->tx_tail = atomic_load_explicit(&link->tx->tail, memory_order_acquire);
	return zrndv_shm_has_room(link, lines);
}

/*
 * The lines ahead are in the reader's cache from the last lap. Fetching several for writing at once
 * overlaps the misses that each frame would otherwise wait for.
 */
void zrndv_shm_prefetch_lines(struct zrndv_shm_link *link)
{
	if (!find_room(link, ZRNDV_SHM_PREFETCH_LINES))
		return;
	for (uint32_t i = 0; i < ZRNDV_SHM_PREFETCH_LINES; i++)
		zrndv_prefetch_shared_line(zrndv_ring_line(link->tx, link->head + i)->bytes);
}

static ssize_t block(struct zrndv_shm_link *link)
{
	return zrndv_shm_block(link, link->tx_tail);
}

bool zrndv_shm_write_marker(struct zrndv_shm_link *link)
{
	if (!find_room(link, 1))
		return false;
	zrndv_shm_publish(link, (union zrndv_shm_prefix){ .slot = ZRNDV_MARKER_SLOT }, 1);
	return true;
}

/* The fence waits for our earlier stores, so that a timing includes their cache misses. */
static uint64_t fenced_now(void)
{
	atomic_thread_fence(memory_order_seq_cst);
	return zrndv_now();
}

/*
 * Gives the tuners our cost for the chunk just timed, and the reader's latest report. That report
 * is for an earlier chunk, so its sample id says which size class and method it belongs to.
 */
static void record_sample(struct zrndv_shm_link *link, enum zrndv_size_class size_class,
			  uint32_t cost)
{
	uint32_t reader_sample =
		atomic_load_explicit(&link->tx->reader_sample, memory_order_relaxed);
	uint32_t id = (reader_sample >> 16) - 1;

	if (id < ZRNDV_SIZE_CLASSES * ZRNDV_COPY_METHODS)
		zrndv_tuner_record(&link->tuner[id / ZRNDV_COPY_METHODS], id % ZRNDV_COPY_METHODS,
				   ZRNDV_READER, (uint16_t)reader_sample);
	zrndv_tuner_record(&link->tuner[size_class], link->tuner[size_class].method, ZRNDV_WRITER,
			   cost);
	zrndv_tuner_advance(&link->tuner[size_class], size_class);
}

/*
 * The most to put in one shuttle, for a message that ends at `end`. A shuttle is filled so quickly
 * that fewer frames are mostly worth more than overlapping the two copies. But if the reader is
 * waiting for a message of about a shuttle or two, it had better start on a part.
 */
static size_t shuttle_len_for(const struct zrndv_tuner *tuner, size_t end)
{
	bool in_parts = !tuner->exchanging && end > ZRNDV_SHUTTLE_SIZE / 2 &&
			end <= 2 * (size_t)ZRNDV_SHUTTLE_SIZE;

	return in_parts ? ZRNDV_CHUNK_SIZE : ZRNDV_SHUTTLE_SIZE;
}

/*
 * Sends a frame with as much of the payload as fits one chunk or shuttle, and returns that length.
 * It returns 0 if the link can have neither, or none that takes a payload that must go `whole`. The
 * caller has checked that the ring has room for the header.
 */
static size_t write_chunk(struct zrndv_shm_link *link, const void *header, size_t header_len,
			  struct zrndv_span payload, bool whole)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);
	size_t end = payload.offset + payload.len;
	enum zrndv_size_class size_class =
		end > ZRNDV_SLOT_SIZE ? ZRNDV_MANY_CHUNKS : ZRNDV_ONE_CHUNK;
	struct zrndv_tuner *tuner = &link->tuner[size_class];
	enum zrndv_copy_method method = tuner->method;
	size_t shuttle_len = shuttle_len_for(tuner, end);
	uint32_t lines = zrndv_ring_lines(header_len);
	/* What would fit one chunk is split, so that the two sides' copies overlap. */
	size_t max_len = end > ZRNDV_CHUNK_SIZE ? ZRNDV_CHUNK_SIZE : ZRNDV_SLOT_SIZE;
	union zrndv_shm_prefix prefix = { .header_len = (uint16_t)header_len };
	unsigned int shuttle;
	uint64_t start = 0;
	char *to;

	/* A shuttle that has been taken must be sent. */
	if (whole && payload.len > shuttle_len)
		return 0;
	shuttle = zrndv_shm_take_shuttle(link, method);
	if (shuttle != ZRNDV_NO_SHUTTLE)
		max_len = shuttle_len;
	if (whole && payload.len > max_len)
		return 0;
	prefix.len = payload.len = zrndv_min(payload.len, max_len);
	shm->pool.prefetch.len = 0;
	if (shuttle != ZRNDV_NO_SHUTTLE) {
		method = ZRNDV_COPY_SHUTTLE;
		prefix.slot = (uint16_t)(ZRNDV_IN_SHUTTLE + 2 * shuttle);
		to = zrndv_shm_shuttle_bytes(link, shuttle);
	} else {
		bool lifo = method == ZRNDV_COPY_LIFO || method == ZRNDV_COPY_SHUTTLE;

		prefix.slot = zrndv_shm_pool_alloc(link, link->head + lines, payload.len, lifo);
		if (zrndv_unlikely(prefix.slot == ZRNDV_NO_SLOT))
			return 0;
		to = zrndv_arena_slot(shm->arena, prefix.slot);
		if (method != ZRNDV_COPY_NONTEMPORAL)
			shm->pool.prefetch.len = zrndv_min(payload.offset + payload.len, max_len);
		shm->pool.prefetch.lifo = lifo;
	}
	/* The first of many chunks is not timed: it may have been prefetched, unlike the others. */
	if (method == tuner->method &&
	    (size_class == ZRNDV_ONE_CHUNK || payload.offset || shuttle != ZRNDV_NO_SHUTTLE) &&
	    zrndv_unlikely(zrndv_tuner_should_time(tuner))) {
		prefix.slot += ZRNDV_SLOTS * (1 + size_class * ZRNDV_COPY_METHODS + method);
		start = fenced_now();
	}
	/* A shuttle is in our own cache, where prefetching would only get in the way. */
	if (shuttle != ZRNDV_NO_SHUTTLE)
		zrndv_span_gather(to, payload);
	else
		zrndv_copy_in(to, &payload, method == ZRNDV_COPY_NONTEMPORAL);
	zrndv_shm_write_header((char *)zrndv_ring_line(link->tx, link->head) + sizeof(prefix),
			       header, header_len);
	zrndv_shm_publish(link, prefix, lines);
	link->chunks_end = link->head;
	if (zrndv_unlikely(start))
		record_sample(link, size_class, zrndv_tuner_cost(fenced_now() - start, prefix.len));
	return prefix.len;
}

ssize_t zrndv_shm_send(struct zrndv_link *base, const void *header, size_t header_len,
		       const struct zrndv_span *payload, unsigned int flags,
		       struct zrndv_nic_work *work)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct zrndv_span part = *payload;

	assert(zrndv_header_len_is_valid(header_len) && !link->closed);
	if (zrndv_unlikely(base->err))
		return -FI_EAGAIN;
	if (flags & ZRNDV_SEND_WHOLE) {
		/* Until the link is accepted the frame might be resent by TCP, which could split
		 * it. */
		if (!zrndv_shm_is_accepted(link) ||
		    !find_room(link, zrndv_ring_lines(header_len)) ||
		    !write_chunk(link, header, header_len, part, true))
			return -FI_EAGAIN;
		return (ssize_t)part.len;
	}
	if (part.len > ZRNDV_SHM_INLINE_MAX) {
		size_t taken;

		if (!find_room(link, zrndv_ring_lines(header_len)))
			return block(link);
		taken = write_chunk(link, header, header_len, part, false);
		if (zrndv_likely(taken))
			return (ssize_t)taken;
		/*
		 * A peer that holds chunks will free them as it reads. If other peers hold them
		 * all, we must not wait for those, so the payload goes through the ring in short
		 * pieces.
		 */
		if (link->held)
			return block(link);
		part.len = zrndv_min(part.len, ZRNDV_SHORT_MAX);
	}
	if (!find_room(link, zrndv_ring_lines(header_len + part.len)))
		return block(link);
	zrndv_shm_write_inline(link, header, header_len, part);
	return (ssize_t)part.len;
}

static int deliver(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix, const char *payload)
{
	/* Start fetching the payload while the callback is still matching the header. */
	for (size_t at = 0; at < zrndv_min(prefix.len, PREFETCH_BYTES); at += ZRNDV_LINE)
		__builtin_prefetch(payload + at);
	return link->link.nic->env->callbacks->deliver(&link->link, zrndv_shm_header(link),
						       prefix.header_len, payload, prefix.len,
						       prefix.len);
}

static int deliver_shuttle(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix)
{
	unsigned int number =
		zrndv_shuttles_from_peer(&link->shuttles, prefix.slot % ZRNDV_SLOTS / 2);
	int err;

	if (number == ZRNDV_NO_SHUTTLE)
		return -EPROTO;
	err = deliver(link, prefix, zrndv_shm_shuttle_bytes(link, number));
	if (err)
		return err;
	zrndv_shuttles_put(&link->shuttles, number);
	link->link.nic->env->stats->nic_event[ZRNDV_SHM][ZRNDV_SHM_EV_SHUTTLE]++;
	return 0;
}

/*
 * A chunk has come. If the peer has yet to read our last one, the two have crossed, as they do in
 * an exchange. Looking costs a cache miss, so it is done for one chunk in a few. That number is
 * odd, so that the looks do not keep to the same chunk of each message.
 */
static void look_for_crossing(struct zrndv_shm_link *link)
{
	enum { LOOK_EVERY = 15 };
	bool crossed;

	if (++link->chunks_read % LOOK_EVERY || link->ring_state != ZRNDV_RING_IN_USE)
		return;
	crossed = link->chunks_end - atomic_load(&link->tx->tail) - 1 < ZRNDV_RING_LINES;
	link->crossings = (uint8_t)(link->crossings << 1 | crossed);
	link->tuner[ZRNDV_MANY_CHUNKS].exchanging = link->crossings;
}

static int deliver_chunk(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix)
{
	uint32_t sample_id = prefix.slot % ZRNDV_IN_SHUTTLE / ZRNDV_SLOTS;
	uint64_t start;
	int err;

	if (prefix.len >= ZRNDV_SLOT_SIZE)
		look_for_crossing(link);
	start = sample_id ? zrndv_now() : 0;
	err = prefix.slot & ZRNDV_IN_SHUTTLE ?
		      deliver_shuttle(link, prefix) :
		      deliver(link, prefix,
			      zrndv_arena_slot(link->peer_arena, prefix.slot % ZRNDV_SLOTS));
	link->may_launch = true;
	if (zrndv_unlikely(sample_id) && !err)
		atomic_store_explicit(&link->rx->reader_sample,
				      sample_id << 16 |
					      zrndv_tuner_cost(zrndv_now() - start, prefix.len),
				      memory_order_relaxed);
	return err;
}

/*
 * A frame that we cannot deliver may be a marker. A poll may be walking the polling set just now,
 * so leave the marker to polling.c, which our own doorbell brings to it.
 */
static ZRNDV_NOINLINE bool refuse(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix)
{
	if (!zrndv_shm_is_marker(prefix))
		return zrndv_shm_was_delivered(link, -EPROTO);
	link->rx_leaving = true;
	zrndv_doorbell_ring(&zrndv_shm_of(link->link.nic)->arena->porch.doorbell, link->number);
	return false;
}

bool zrndv_shm_consume_slow(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix)
{
	bool in_ring = prefix.slot == ZRNDV_NO_SLOT;
	uint32_t lines = zrndv_ring_lines((size_t)prefix.header_len + (in_ring ? prefix.len : 0));
	int err;

	if (!zrndv_header_len_is_valid(prefix.header_len) ||
	    prefix.len > zrndv_slot_capacity(prefix.slot))
		return refuse(link, prefix);
	if (in_ring)
		err = deliver(link, prefix, zrndv_shm_header(link) + prefix.header_len);
	else
		err = deliver_chunk(link, prefix);
	if (!zrndv_shm_was_delivered(link, err))
		return false;
	link->rx_tail += lines;
	zrndv_shm_publish_tail(link);
	/* A writer waits either for a chunk, or with far more than ZRNDV_SHM_TAIL_EVERY lines
	 * unread. */
	if (link->peer_sleeps && (!in_ring || link->rx_tail % ZRNDV_SHM_TAIL_EVERY < lines))
		zrndv_shm_notify_writer(link);
	return true;
}

bool zrndv_shm_try_to_empty(struct zrndv_shm_link *link)
{
	union zrndv_shm_prefix prefix;

	if (!zrndv_shm_peek(link, &prefix))
		return true;
	zrndv_shm_read(link, prefix, ZRNDV_SHM_READ_QUOTA, link->link.nic->env->callbacks->deliver);
	return !zrndv_shm_peek(link, &prefix);
}

bool zrndv_shm_drain_ring(struct zrndv_shm_link *link)
{
	union zrndv_shm_prefix prefix;
	bool consumed = true;

	/* A ring holds no more frames than this, even if its writer is still at work. */
	for (int i = 0; consumed && i < ZRNDV_RING_LINES && zrndv_shm_peek(link, &prefix); i++)
		consumed = zrndv_shm_consume_slow(link, prefix);
	zrndv_shm_end_batch(link);
	return consumed || link->malformed || link->rx_leaving;
}
