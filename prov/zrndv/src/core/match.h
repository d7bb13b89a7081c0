/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tag matching: a receive context's two queues, and the rule by which a receive takes a message.
 *
 * The posted queue (posted_queue.c) holds receives that have no message yet, and the unexpected
 * queue (unexpected_queue.c) messages that have no receive yet. A search of either must find the
 * oldest entry that matches. That is usually the first entry, so both try it first, and build a
 * hash index only when a search has to go further. An index is only a cache: it may be dropped at
 * any time, and without memory for one a search scans the queue.
 *
 * A receive may ignore any bits of the tag, and may or may not name a source, so no single hash
 * function serves all receives. A class is the set of receives that have the same ignore mask, and
 * that either all name a source or all do not. Within a class, a receive and the messages that it
 * matches agree in everything that is not ignored, so each class can be hashed. An MPI library uses
 * a handful of classes. Each queue has a remedy for programs that use very many.
 */
#ifndef ZRNDV_CORE_MATCH_H
#define ZRNDV_CORE_MATCH_H

#include "core/vc.h"

/* A class of the receives in a posted queue's index. */
struct zrndv_class {
	LIST_ENTRY(zrndv_class) entry;
	uint64_t ignore;
	bool directed;	 /* its receives name a source */
	size_t receives; /* how many of the indexed receives belong to it */
};

/* posted_queue.c explains these states. */
enum zrndv_class_merging {
	ZRNDV_CLASSES_APART,
	ZRNDV_CLASSES_MERGED,
	ZRNDV_CLASSES_KEPT_APART,
};

struct zrndv_posted_queue {
	struct zrndv_requests order; /* every receive, oldest first */
	uint64_t seq;		     /* the `posted_order` of the next receive to be indexed */
	uint64_t steps;		     /* the classes and receives that the index has looked at */

	/* The hash index. It holds the first `indexed` receives of `order`. */
	size_t indexed, bucket_count;
	struct zrndv_requests *bucket;
	LIST_HEAD(, zrndv_class) classes;
	size_t class_count;

	/* Holds those of the indexed receives whose `posted_order` is below `by_source_end`. */
	struct zrndv_index by_source;
	uint64_t by_source_end;

	enum zrndv_class_merging merging;
	/* While classes are merged, every receive is hashed as if it ignored these bits too. */
	uint64_t merged_ignore;
	/* The searches since the merge was last reviewed, and the steps that they took. */
	uint64_t merged_searches, merged_steps;
};

/* A message that has arrived before its receive. proto/unexpected.c makes and frees these. */
struct zrndv_unexpected {
	struct zrndv_vc *vc; /* the sender; the message holds a reference to it */
	uint64_t tag, data;
	size_t len;
	uint32_t slot; /* its position in the queue's `slot` array */
	bool tagged, has_data, is_long;
	bool claimed; /* FI_CLAIM has reserved it, and taken it out of the queue */
	/* The payload, if it came in one frame. proto/unexpected.c says what a long one keeps here.
	 */
	_Alignas(void *) char bytes[];
};

enum {
	/* So many classes get a hash table each. All further ones share the trie. */
	ZRNDV_UNEXPECTED_HASHES_MAX = 8,
	/* The most that slots and indexes cost for each message, beyond a fixed 20 KiB. */
	ZRNDV_UNEXPECTED_QUEUE_BYTES_PER_MESSAGE = 136,
};

/* One class's hash table of unexpected messages. unexpected_queue.c draws it. */
struct zrndv_unexpected_hash {
	uint64_t ignore;
	bool directed;
	uint32_t indexed_end; /* the slots below this one have been put into the table */
	uint32_t chains;      /* the length of `last` */
	uint32_t *last, *next;
};

/* All zero is an empty queue. */
struct zrndv_unexpected_queue {
	size_t live;			/* the number of messages */
	uint32_t first, used, capacity; /* the oldest message is at `first`, all are below `used` */
	struct zrndv_unexpected **slot; /* in order of arrival; NULL where a message has left */
	size_t hash_count;
	struct zrndv_unexpected_hash hash[ZRNDV_UNEXPECTED_HASHES_MAX];
	struct zrndv_unexpected_trie *trie; /* see core/unexpected_trie.h; usually NULL */
	uint64_t steps; /* for tests: the entries that searches have looked at or indexed */
};

/* A receive context has one of these for tagged messages, and one for the others. */
struct zrndv_match_queues {
	struct zrndv_posted_queue posted;
	struct zrndv_unexpected_queue unexpected;
};

/*
 * Whether a receive for `wanted_tag` from `wanted`, which is NULL for any source, takes a message
 * with `tag` from `vc`. One endpoint may be known by several addresses, each with a VC of its own;
 * those VCs have the same `canonical` peer.
 */
ZRNDV_INLINE bool zrndv_matches(const struct zrndv_vc *wanted, uint64_t wanted_tag, uint64_t ignore,
				const struct zrndv_vc *vc, uint64_t tag)
{
	return !((wanted_tag ^ tag) & ~ignore) &&
	       (!wanted || wanted == vc || wanted->peer.canonical == vc->peer.canonical);
}

/*
 * 32 bits of hash for the bits of `tag` that are not ignored, and for the source unless `vc` is
 * NULL. It depends on `canonical`, so all indexes must be dropped when that changes for a peer.
 */
static inline size_t zrndv_match_hash(uint64_t ignore, const struct zrndv_vc *vc, uint64_t tag)
{
	uint64_t hash = ((tag | ignore) ^ (tag | ignore) >> 32) * UINT64_C(0x9e3779b97f4a7c15);

	hash = (hash ^ hash >> 32 ^ (vc ? (uintptr_t)vc->peer.canonical : 0)) *
	       UINT64_C(0xd6e8feb86659fd93);
	return hash >> 32;
}

void zrndv_posted_init(struct zrndv_posted_queue *posted);
/* Frees the index. It is built again when it is next needed. */
void zrndv_posted_drop_index(struct zrndv_posted_queue *posted);
/* The out-of-line parts of zrndv_posted_remove and zrndv_posted_find. */
void zrndv_posted_unindex(struct zrndv_posted_queue *posted, struct zrndv_request *request);
struct zrndv_request *zrndv_posted_search(struct zrndv_posted_queue *posted,
					  const struct zrndv_vc *vc, uint64_t tag);

/* The oldest receive whose `from` is this, which may be NULL. NULL if there is none. */
struct zrndv_request *zrndv_posted_first_from(struct zrndv_posted_queue *posted,
					      const struct zrndv_vc *from);

ZRNDV_INLINE void zrndv_posted_add(struct zrndv_posted_queue *posted, struct zrndv_request *request)
{
	request->recv.class = NULL;
	TAILQ_INSERT_TAIL(&posted->order, request, entry);
}

ZRNDV_INLINE void zrndv_posted_remove(struct zrndv_posted_queue *posted,
				      struct zrndv_request *request)
{
	if (zrndv_unlikely(request->recv.class))
		zrndv_posted_unindex(posted, request);
	TAILQ_REMOVE(&posted->order, request, entry);
}

/* The oldest receive that takes a message with `tag` from `vc`, or NULL. It stays in the queue. */
ZRNDV_INLINE struct zrndv_request *zrndv_posted_find(struct zrndv_posted_queue *posted,
						     const struct zrndv_vc *vc, uint64_t tag)
{
	struct zrndv_request *first = TAILQ_FIRST(&posted->order);

	if (zrndv_likely(!first || zrndv_matches(first->recv.from, first->recv.tag,
						 first->recv.ignore, vc, tag)))
		return first;
	return zrndv_posted_search(posted, vc, tag);
}

/*
 * Appends a message, or returns -FI_ENOMEM. Adding and finding may move messages to other slots.
 * Removing never does, so a caller may remove messages while it walks the `slot` array.
 */
int zrndv_unexpected_queue_add(struct zrndv_unexpected_queue *queue,
			       struct zrndv_unexpected *message);
void zrndv_unexpected_queue_remove(struct zrndv_unexpected_queue *queue,
				   struct zrndv_unexpected *message);
/* The oldest message that such a receive takes (see zrndv_matches), or NULL. It stays queued. */
struct zrndv_unexpected *zrndv_unexpected_queue_find(struct zrndv_unexpected_queue *queue,
						     const struct zrndv_vc *wanted, uint64_t tag,
						     uint64_t ignore);
/* Frees the hash tables and the trie. They are built again when they are next needed. */
void zrndv_unexpected_queue_drop_indexes(struct zrndv_unexpected_queue *queue);
/* Frees the memory of a queue that has no messages. The queue may be used again. */
void zrndv_unexpected_queue_free(struct zrndv_unexpected_queue *queue);

#endif
