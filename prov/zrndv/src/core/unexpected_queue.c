/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The unexpected queue: the messages that have no receive yet, and the search for the oldest one
 * that a new receive takes. core/match.h has the structures, and defines a class. In this file
 * `wanted` is the source that a receive names, or NULL for any.
 *
 * There may be millions of messages, so they carry no list links. The queue is an array of pointers
 * in order of arrival, and indexes refer to a message by its slot. A message that leaves makes a
 * hole. Holes are closed only when the array is resized, which drops all indexes.
 *
 *	slot    0     1     2     3     4     5
 *	      NULL   m1    m2   NULL   m4     .   ...
 *	            first                   used        capacity
 *
 * The first ZRNDV_UNEXPECTED_HASHES_MAX classes that need an index get a hash table each. All
 * others share the trie of unexpected_trie.c. An index takes in new messages only when it is
 * searched. A table's chains are circular lists of slots, each stored plus 1 so that 0 can mean
 * an empty chain. `last` names a chain's newest member, whose `next` is the oldest, so one word
 * gives both ends. If m1 and m4 above have the hash h:
 *
 *	last[h] = 4+1      next[4+1] = 1+1 (m1, the oldest)      next[1+1] = 4+1 (m4, the newest)
 *
 * Removing a message touches no hash table: a search that meets its empty slot unchains it.
 */
#include "core/match.h"
#include "core/unexpected_trie.h"

enum {
	SCAN_MAX = 16, /* up to this many slots are quicker to scan than to index */
	SLOTS_MIN = 64,
	SLOTS_SPARE = 256, /* this many unused slots are no reason to shrink the array */
	SLOTS_MAX = 1 << 30,
	/* The first hash table has a chain for each slot. To save memory, later ones have fewer. */
	SLOTS_PER_LATER_CHAIN = 4,
};

/* What one slot costs in each kind of table: a word of `next`, and its share of `last`. */
enum {
	FIRST_HASH_BYTES = 2 * sizeof(uint32_t),
	LATER_HASH_BYTES = sizeof(uint32_t) + sizeof(uint32_t) / SLOTS_PER_LATER_CHAIN,
};

_Static_assert(2 * (sizeof(void *) + ZRNDV_UNEXPECTED_TRIE_BYTES_PER_SLOT + FIRST_HASH_BYTES +
		    (ZRNDV_UNEXPECTED_HASHES_MAX - 1) * (size_t)LATER_HASH_BYTES) <=
		       ZRNDV_UNEXPECTED_QUEUE_BYTES_PER_MESSAGE,
	       "what the budget counts for a message covers the two slots that it may take");

void zrndv_unexpected_queue_drop_indexes(struct zrndv_unexpected_queue *queue)
{
	while (queue->hash_count)
		free(queue->hash[--queue->hash_count].last);
	if (zrndv_unlikely(queue->trie)) {
		free(queue->trie);
		queue->trie = NULL;
	}
}

void zrndv_unexpected_queue_free(struct zrndv_unexpected_queue *queue)
{
	assert(!queue->live);
	zrndv_unexpected_queue_drop_indexes(queue);
	free(queue->slot);
	queue->slot = NULL;
	queue->capacity = 0;
}

static void close_holes(struct zrndv_unexpected_queue *queue)
{
	uint32_t used = 0;

	for (uint32_t i = queue->first; i < queue->used; i++) {
		if (queue->slot[i]) {
			queue->slot[i]->slot = used;
			queue->slot[used++] = queue->slot[i];
		}
	}
	assert(used == queue->live);
	queue->first = 0;
	queue->used = used;
}

/*
 * Closes the holes, and sizes the array for a third more messages than it has. If there is no
 * memory to grow it, it keeps its size.
 */
static void resize(struct zrndv_unexpected_queue *queue)
{
	size_t capacity = zrndv_min(queue->live + queue->live / 3 + SLOTS_MIN, SLOTS_MAX);
	struct zrndv_unexpected **slot;

	zrndv_unexpected_queue_drop_indexes(queue);
	if (queue->live < queue->used)
		close_holes(queue);
	slot = reallocarray(queue->slot, capacity, sizeof(struct zrndv_unexpected *));
	if (slot)
		queue->slot = slot;
	/* An array that could not shrink is used as if it had, or every search would try again. */
	if (slot || capacity < queue->capacity)
		queue->capacity = (uint32_t)capacity;
}

int zrndv_unexpected_queue_add(struct zrndv_unexpected_queue *queue,
			       struct zrndv_unexpected *message)
{
	if (queue->used == queue->capacity)
		resize(queue);
	if (queue->used == queue->capacity)
		return -FI_ENOMEM;
	message->slot = queue->used++;
	queue->slot[message->slot] = message;
	queue->live++;
	return 0;
}

void zrndv_unexpected_queue_remove(struct zrndv_unexpected_queue *queue,
				   struct zrndv_unexpected *message)
{
	assert(message->slot < queue->used && queue->slot[message->slot] == message);
	if (zrndv_unlikely(queue->trie))
		zrndv_unexpected_trie_remove(queue, message->slot);
	queue->slot[message->slot] = NULL;
	if (--queue->live) {
		while (!queue->slot[queue->first])
			queue->first++;
		return;
	}
	queue->first = queue->used = 0;
	if (queue->capacity > SLOTS_SPARE)
		zrndv_unexpected_queue_free(queue);
	else
		zrndv_unexpected_queue_drop_indexes(queue);
}

/* The element of `last` for this source and tag. */
static uint32_t *chain_for(struct zrndv_unexpected_hash *hash, const struct zrndv_vc *vc,
			   uint64_t tag)
{
	size_t value = zrndv_match_hash(hash->ignore, hash->directed ? vc : NULL, tag);

	/* This scales 32 bits to the number of chains, which is no power of 2, with no division. */
	return &hash->last[(uint64_t)value * hash->chains >> 32];
}

/* Finds or makes the table of a class. NULL if other classes have them all, or memory is short. */
static struct zrndv_unexpected_hash *hash_for(struct zrndv_unexpected_queue *queue, uint64_t ignore,
					      bool directed)
{
	uint32_t chains = queue->capacity / (queue->hash_count ? SLOTS_PER_LATER_CHAIN : 1), *last;
	struct zrndv_unexpected_hash *hash = queue->hash;

	for (; hash < queue->hash + queue->hash_count; hash++)
		if (hash->ignore == ignore && hash->directed == directed)
			return hash;
	if (queue->hash_count == ZRNDV_UNEXPECTED_HASHES_MAX)
		return NULL;
	last = calloc((size_t)chains + queue->capacity + 1, sizeof(uint32_t));
	if (!last)
		return NULL;
	*hash = (struct zrndv_unexpected_hash){ .ignore = ignore,
						.directed = directed,
						.indexed_end = queue->first,
						.chains = chains,
						.last = last,
						.next = last + chains };
	queue->hash_count++;
	return hash;
}

/* Appends the messages that have arrived since this table was last searched to their chains. */
static void update_hash(struct zrndv_unexpected_queue *queue, struct zrndv_unexpected_hash *hash)
{
	queue->steps += queue->used - hash->indexed_end;
	while (hash->indexed_end < queue->used) {
		const struct zrndv_unexpected *message = queue->slot[hash->indexed_end];
		uint32_t number = ++hash->indexed_end, *last;

		if (!message)
			continue;
		last = chain_for(hash, message->vc, message->tag);
		hash->next[number] = *last ? hash->next[*last] : number;
		if (*last)
			hash->next[*last] = number;
		*last = number;
	}
}

/*
 * Walks one chain from its oldest member to the first match, and unchains the holes that it meets.
 */
static struct zrndv_unexpected *search_hash(struct zrndv_unexpected_queue *queue,
					    struct zrndv_unexpected_hash *hash,
					    const struct zrndv_vc *wanted, uint64_t tag)
{
	uint32_t *last = chain_for(hash, wanted, tag);
	uint32_t before = *last;

	for (bool more = before != 0; more; queue->steps++) {
		uint32_t number = hash->next[before];
		struct zrndv_unexpected *message = queue->slot[number - 1];

		more = number != *last;
		if (!message) {
			hash->next[before] = hash->next[number];
			if (!more)
				*last = before == number ? 0 : before;
		} else if (zrndv_matches(wanted, tag, hash->ignore, message->vc, message->tag)) {
			return message;
		} else {
			before = number;
		}
	}
	return NULL;
}

/* Sets *found to the oldest match, or to NULL. False if there is no memory for an index. */
static bool find_by_index(struct zrndv_unexpected_queue *queue, const struct zrndv_vc *wanted,
			  uint64_t tag, uint64_t ignore, struct zrndv_unexpected **found)
{
	struct zrndv_unexpected_hash *hash = hash_for(queue, ignore, wanted != NULL);

	if (!hash)
		return zrndv_unexpected_trie_find(queue, wanted, tag, ignore, found);
	update_hash(queue, hash);
	*found = search_hash(queue, hash, wanted, tag);
	return true;
}

struct zrndv_unexpected *zrndv_unexpected_queue_find(struct zrndv_unexpected_queue *queue,
						     const struct zrndv_vc *wanted, uint64_t tag,
						     uint64_t ignore)
{
	/* Shrinking here keeps the array and its indexes at about two slots for each message. */
	if (zrndv_unlikely(queue->capacity > 2 * queue->live + SLOTS_SPARE))
		resize(queue);
	for (uint32_t i = queue->first; i < queue->used; i++, queue->steps++) {
		struct zrndv_unexpected *message = queue->slot[i];

		if (message && zrndv_matches(wanted, tag, ignore, message->vc, message->tag))
			return message;
		/*
		 * The oldest message does not match, so an index takes over. The scan goes on only
		 * if the queue is short, or there is no memory for an index.
		 */
		if (i == queue->first && queue->used - i > SCAN_MAX &&
		    find_by_index(queue, wanted, tag, ignore, &message))
			return message;
	}
	return NULL;
}
