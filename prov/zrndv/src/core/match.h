/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Matching. Both queues keep their order, and look at their oldest entry first, which is
 * usually the one. Only when that fails do they build a hash index, one for each class:
 * a way of asking, which is an ignore mask and whether a source is named. For programs with
 * many classes, queue.c adds one trie that serves them all, and posted.c merges them.
 */
#ifndef ZRNDV_CORE_MATCH_H
#define ZRNDV_CORE_MATCH_H

#include "core/vc.h"

struct zrndv_class {
	LIST_ENTRY(zrndv_class) entry;
	uint64_t ignore;
	bool directed;
	size_t members;
};

struct zrndv_posted {
	struct zrndv_requests order; /* those in the index come first */
	uint64_t seq;
	uint64_t steps; /* classes and receives that indexed searches have looked at */
	size_t indexed, bucket_count;
	struct zrndv_requests *bucket;
	LIST_HEAD(, zrndv_class) classes;
	size_t class_count;

	/* While classes are merged, every receive is hashed as if it ignored these bits too. */
	enum { ZRNDV_CLASSES_APART, ZRNDV_CLASSES_MERGED, ZRNDV_CLASSES_KEPT_APART } merging;
	uint64_t merged_ignore;
	uint64_t merged_searches,
		merged_steps; /* since merging was last reviewed, and their steps */
};

struct zrndv_unexpected {
	struct zrndv_vc *vc; /* with a reference */
	uint64_t tag, data;
	size_t len;
	uint32_t slot;
	bool tagged, has_data, is_long, claimed;
	/* The payload of a short message. proto/unexpected.c says what a long one keeps here. */
	_Alignas(void *) char bytes[];
};

enum {
	ZRNDV_UNEXPECTED_QUEUE_INDEXES = 8,
	/* The most that a queue's slots and indexes cost for each message, beyond a fixed 20 KiB.
	 */
	ZRNDV_UNEXPECTED_QUEUE_BYTES_PER_MESSAGE = 136,
};

/* Chains of slot numbers, counted from 1. Each is a circle, known by its last member. */
struct zrndv_unexpected_queue_index {
	uint64_t ignore;
	bool directed;
	uint32_t covers; /* the slots below this */
	uint32_t chains;
	uint32_t *last, *next;
};

struct zrndv_unexpected_queue {
	size_t live;
	uint32_t first, used, capacity;
	struct zrndv_unexpected **slot; /* in order of arrival; NULL where one has left */
	size_t indexes_made;
	struct zrndv_unexpected_queue_index index[ZRNDV_UNEXPECTED_QUEUE_INDEXES];
	struct zrndv_unexpected_queue_trie *trie; /* for all further classes, or NULL */
	uint64_t steps; /* entries that searches have looked at or indexed */
};

/* A receive context has one of these for tagged messages, and one for the others. */
struct zrndv_match_queues {
	struct zrndv_posted posted;
	struct zrndv_unexpected_queue unexpected;
};

/* `wanted` is NULL for any source. */
ZRNDV_INLINE bool zrndv_matches(const struct zrndv_vc *wanted, uint64_t wanted_tag, uint64_t ignore,
				const struct zrndv_vc *vc, uint64_t tag)
{
	return !((wanted_tag ^ tag) & ~ignore) &&
	       (!wanted || wanted == vc || wanted->peer.canonical == vc->peer.canonical);
}

static inline size_t zrndv_match_hash(uint64_t ignore, const struct zrndv_vc *vc, uint64_t tag)
{
	uint64_t hash = ((tag | ignore) ^ (tag | ignore) >> 32) * UINT64_C(0x9e3779b97f4a7c15);

	hash = (hash ^ hash >> 32 ^ (vc ? (uintptr_t)vc->peer.canonical : 0)) *
	       UINT64_C(0xd6e8feb86659fd93);
	return hash >> 32;
}

void zrndv_posted_init(struct zrndv_posted *posted);
/* Frees the index. It is built again when it is next needed. */
void zrndv_posted_drop_index(struct zrndv_posted *posted);
void zrndv_posted_unindex(struct zrndv_posted *posted, struct zrndv_request *request);
struct zrndv_request *zrndv_posted_search(struct zrndv_posted *posted, const struct zrndv_vc *vc,
					  uint64_t tag);

ZRNDV_INLINE void zrndv_posted_add(struct zrndv_posted *posted, struct zrndv_request *request)
{
	request->recv.class = NULL;
	TAILQ_INSERT_TAIL(&posted->order, request, entry);
}

ZRNDV_INLINE void zrndv_posted_remove(struct zrndv_posted *posted, struct zrndv_request *request)
{
	if (zrndv_unlikely(request->recv.class))
		zrndv_posted_unindex(posted, request);
	TAILQ_REMOVE(&posted->order, request, entry);
}

/* The oldest receive that takes this message. */
ZRNDV_INLINE struct zrndv_request *zrndv_posted_find(struct zrndv_posted *posted,
						     const struct zrndv_vc *vc, uint64_t tag)
{
	struct zrndv_request *first = TAILQ_FIRST(&posted->order);

	if (zrndv_likely(!first || zrndv_matches(first->recv.from, first->recv.tag,
						 first->recv.ignore, vc, tag)))
		return first;
	return zrndv_posted_search(posted, vc, tag);
}

/* Add and find may move messages to other slots. Remove never does. */
int zrndv_unexpected_queue_add(struct zrndv_unexpected_queue *queue,
			       struct zrndv_unexpected *message);
void zrndv_unexpected_queue_remove(struct zrndv_unexpected_queue *queue,
				   struct zrndv_unexpected *message);
/* The oldest message that this receive takes. */
struct zrndv_unexpected *zrndv_unexpected_queue_find(struct zrndv_unexpected_queue *queue,
						     const struct zrndv_vc *wanted, uint64_t tag,
						     uint64_t ignore);
void zrndv_unexpected_queue_drop_indexes(struct zrndv_unexpected_queue *queue);
/* It is empty. */
void zrndv_unexpected_queue_free(struct zrndv_unexpected_queue *queue);

#endif
