/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Searching the posted queue for the oldest receive that takes an arriving message, once the first
 * receive has failed to. core/match.h has the queue, and defines a class.
 *
 * Posting a receive only appends it to `order`. A search that has to go further than a few receives
 * first puts all new ones into the index: one hash table, in which each receive is hashed by the
 * bits that its class does not ignore. The message is then hashed once for each class. The first
 * match in a bucket is the oldest there, and `posted_order` decides among the buckets:
 *
 *	message 0x1234 from A -+- class {ignore 0x00, directed}:   hash(0x1234, A) -> #7, #9
 *	                       `- class {ignore 0xff, any source}: hash(0x12**)    -> #4   wins
 *
 * So a search costs a probe for each class, and would be linear if every receive had a mask of its
 * own. Above CLASSES_MAX, classes are therefore merged: every receive is hashed as if it also
 * ignored the bits of `merged_ignore`, a union of the masks, which leaves few distinct classes:
 *
 *	masks 0x01, 0x02, 0x0c  -- merged_ignore = 0x0f -->  one class, which ignores 0x0f
 *
 * Results do not change, since each receive in a bucket is still tested with its own mask. But if
 * the remaining bits tell too few receives apart, the buckets grow long, and the merge is undone:
 *
 *	APART -- too many classes --> MERGED -- slower than a probe for each mask --> KEPT_APART
 *
 * Both of the later states return to APART when the index becomes empty or is dropped.
 *
 * A peer's death needs the receives that name it, whatever their tags. Only then are the indexed
 * receives put into a second index, by source. They leave it when they leave the first.
 */
#include "core/match.h"

enum {
	SCAN_MAX = 4, /* so many receives are quicker to scan than to index */
	BUCKETS_MIN = 64,
	BUCKETS_KEPT = 4096, /* a table of up to this size is kept when it becomes empty */
	CLASSES_MAX = 32,
};

void zrndv_posted_init(struct zrndv_posted_queue *posted)
{
	*posted = (struct zrndv_posted_queue){ 0 };
	TAILQ_INIT(&posted->order);
}

static struct zrndv_requests *bucket_for(const struct zrndv_posted_queue *posted,
					 const struct zrndv_class *class, const struct zrndv_vc *vc,
					 uint64_t tag)
{
	size_t hash = zrndv_match_hash(class->ignore, class->directed ? vc : NULL, tag);

	return &posted->bucket[hash & (posted->bucket_count - 1)];
}

static void free_class(struct zrndv_posted_queue *posted, struct zrndv_class *class)
{
	posted->class_count--;
	LIST_REMOVE(class, entry);
	free(class);
}

static bool is_in_by_source(const struct zrndv_posted_queue *posted,
			    const struct zrndv_request *indexed)
{
	return indexed->recv.posted_order < posted->by_source_end;
}

/* Frees the buckets and the classes, but keeps the state of merging. */
static void drop_table(struct zrndv_posted_queue *posted)
{
	struct zrndv_request *request;

	for (request = TAILQ_FIRST(&posted->order); request && posted->indexed;
	     request = TAILQ_NEXT(request, entry)) {
		if (request->recv.class && is_in_by_source(posted, request))
			zrndv_index_unlink(&request->recv.by_source);
		posted->indexed -= request->recv.class != NULL;
		request->recv.class = NULL;
	}
	assert(!posted->indexed);
	for (struct zrndv_class *class = LIST_FIRST(&posted->classes), *next; class; class = next) {
		next = LIST_NEXT(class, entry);
		free(class);
	}
	LIST_INIT(&posted->classes);
	free(posted->bucket);
	posted->bucket = NULL;
	posted->bucket_count = posted->class_count = 0;
}

void zrndv_posted_drop_index(struct zrndv_posted_queue *posted)
{
	drop_table(posted);
	posted->merging = ZRNDV_CLASSES_APART;
	posted->merged_ignore = 0;
}

void zrndv_posted_unindex(struct zrndv_posted_queue *posted, struct zrndv_request *request)
{
	assert(posted->indexed && request->recv.class->receives);
	TAILQ_REMOVE(bucket_for(posted, request->recv.class, request->recv.from, request->recv.tag),
		     request, recv.bucket_entry);
	if (zrndv_unlikely(is_in_by_source(posted, request)))
		zrndv_index_unlink(&request->recv.by_source);
	request->recv.class->receives--;
	request->recv.class = NULL;
	if (!--posted->indexed &&
	    (posted->bucket_count > BUCKETS_KEPT || posted->merging != ZRNDV_CLASSES_APART))
		zrndv_posted_drop_index(posted);
}

/* Finds or makes the class of a receive. NULL if there is no memory. */
static struct zrndv_class *class_for(struct zrndv_posted_queue *posted,
				     const struct zrndv_request *request)
{
	uint64_t ignore = request->recv.ignore | posted->merged_ignore;
	struct zrndv_class *class;

	LIST_FOREACH(class, &posted->classes, entry) {
		posted->steps++;
		if (class->ignore == ignore && class->directed == !!request->recv.from)
			return class;
	}
	class = malloc(sizeof(*class));
	if (!class)
		return NULL;
	*class = (struct zrndv_class){ .ignore = ignore, .directed = request->recv.from };
	LIST_INSERT_HEAD(&posted->classes, class, entry);
	posted->class_count++;
	return class;
}

/*
 * Widens `merged_ignore`. A mask that ignores most bits, as that of a receive for any tag does,
 * would leave nothing to hash. So the narrow masks are merged first, and the wide ones only if
 * there are still too many classes.
 */
static void merge_classes(struct zrndv_posted_queue *posted)
{
	uint64_t all = posted->merged_ignore, narrow = all;
	struct zrndv_request *request;

	TAILQ_FOREACH(request, &posted->order, entry) {
		all |= request->recv.ignore;
		narrow |=
			__builtin_popcountll(request->recv.ignore) <= 32 ? request->recv.ignore : 0;
	}
	posted->merged_ignore = narrow == posted->merged_ignore ? all : narrow;
	posted->merging = ZRNDV_CLASSES_MERGED;
	posted->merged_steps = 0;
}

/* Replaces the index with an empty one that has room for twice so many receives. */
static bool make_table(struct zrndv_posted_queue *posted, size_t receives)
{
	size_t count = BUCKETS_MIN;

	while (count < 2 * receives)
		count *= 2;
	drop_table(posted);
	posted->bucket = reallocarray(NULL, count, sizeof(*posted->bucket));
	if (!posted->bucket)
		return false;
	for (size_t i = 0; i < count; i++)
		TAILQ_INIT(&posted->bucket[i]);
	posted->bucket_count = count;
	return true;
}

/* Indexes the receives that were posted since the last search. False if there is no memory. */
static bool update_index(struct zrndv_posted_queue *posted)
{
	struct zrndv_request *request, *first_new = NULL;
	size_t receives = posted->indexed;

	for (request = TAILQ_LAST(&posted->order, zrndv_requests); request && !request->recv.class;
	     request = TAILQ_PREV(request, zrndv_requests, entry)) {
		first_new = request;
		receives++;
	}
	if (receives > posted->bucket_count) {
		if (!make_table(posted, receives))
			return false;
		first_new = TAILQ_FIRST(&posted->order);
	}
	for (request = first_new; request; request = TAILQ_NEXT(request, entry)) {
		/* Each merge ignores more bits than the last, so there are at most 64. */
		if (posted->class_count > CLASSES_MAX &&
		    posted->merging != ZRNDV_CLASSES_KEPT_APART) {
			merge_classes(posted);
			if (!make_table(posted, receives))
				return false;
			request = TAILQ_FIRST(&posted->order);
		}
		request->recv.class = class_for(posted, request);
		if (!request->recv.class)
			return false;
		request->recv.class->receives++;
		request->recv.posted_order = posted->seq++;
		TAILQ_INSERT_TAIL(bucket_for(posted, request->recv.class, request->recv.from,
					     request->recv.tag),
				  request, recv.bucket_entry);
		posted->indexed++;
	}
	return true;
}

static bool takes(const struct zrndv_request *request, const struct zrndv_vc *vc, uint64_t tag)
{
	return zrndv_matches(request->recv.from, request->recv.tag, request->recv.ignore, vc, tag);
}

/*
 * The oldest match in the index. Classes that have become empty are freed here, and not at once,
 * because a program usually posts another receive of the same class before the next search.
 */
static struct zrndv_request *probe_classes(struct zrndv_posted_queue *posted,
					   const struct zrndv_vc *vc, uint64_t tag)
{
	struct zrndv_request *request, *oldest = NULL;

	for (struct zrndv_class *class = LIST_FIRST(&posted->classes), *next; class; class = next) {
		next = LIST_NEXT(class, entry);
		if (!class->receives) {
			free_class(posted, class);
			continue;
		}
		posted->steps++;
		TAILQ_FOREACH(request, bucket_for(posted, class, vc, tag), recv.bucket_entry) {
			posted->steps++;
			if (takes(request, vc, tag))
				break;
		}
		if (request && (!oldest || request->recv.posted_order < oldest->recv.posted_order))
			oldest = request;
	}
	return oldest;
}

static int compare_masks(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(uint64_t));
}

/*
 * The number of distinct ignore masks among the indexed receives, which is about how many classes
 * there would be without merging. 0 if there is no memory.
 */
static size_t count_masks(const struct zrndv_posted_queue *posted)
{
	uint64_t *mask = reallocarray(NULL, posted->indexed, sizeof(*mask));
	const struct zrndv_request *request = TAILQ_FIRST(&posted->order);
	size_t count = 0;

	if (!mask)
		return 0;
	for (size_t i = 0; i < posted->indexed; i++, request = TAILQ_NEXT(request, entry))
		mask[i] = request->recv.ignore;
	qsort(mask, posted->indexed, sizeof(*mask), compare_masks);
	for (size_t i = 0; i < posted->indexed; i++)
		count += !i || mask[i] != mask[i - 1];
	free(mask);
	return count;
}

/*
 * Accounts for a search of `steps` steps while classes are merged. Without merging, a search takes
 * about two steps for each mask. If the average search now takes more, the merge is undone.
 */
static void review_merging(struct zrndv_posted_queue *posted, uint64_t steps)
{
	if (!posted->merged_steps)
		posted->merged_searches = 0;
	posted->merged_steps += steps;
	posted->merged_searches++;
	/* count_masks has to sort, so wait until the searches have cost more than that will. */
	if (posted->merged_steps < posted->indexed * 2 * CLASSES_MAX)
		return;
	if (posted->merged_steps / posted->merged_searches > 2 * count_masks(posted)) {
		zrndv_posted_drop_index(posted);
		posted->merging = ZRNDV_CLASSES_KEPT_APART;
	}
	posted->merged_steps = 0;
}

static struct zrndv_request *search_index(struct zrndv_posted_queue *posted,
					  const struct zrndv_vc *vc, uint64_t tag)
{
	uint64_t before = posted->steps;
	struct zrndv_request *request = probe_classes(posted, vc, tag);

	if (zrndv_unlikely(posted->merging == ZRNDV_CLASSES_MERGED))
		review_merging(posted, posted->steps - before);
	return request;
}

struct zrndv_request *zrndv_posted_search(struct zrndv_posted_queue *posted,
					  const struct zrndv_vc *vc, uint64_t tag)
{
	size_t scan = posted->indexed > SCAN_MAX ? 1 : SCAN_MAX + 1;
	struct zrndv_request *request;

	/*
	 * Try the oldest SCAN_MAX receives one by one, unless the index holds more than that
	 * already. Then turn to the index. If there is no memory for it, scan to the end.
	 */
	TAILQ_FOREACH(request, &posted->order, entry) {
		if (!--scan && update_index(posted))
			return search_index(posted, vc, tag);
		if (takes(request, vc, tag))
			break;
	}
	return request;
}

/* Every receive is in the hash index. False if there is no memory. */
static bool update_by_source(struct zrndv_posted_queue *posted)
{
	struct zrndv_request *request, *first_new = NULL;

	for (request = TAILQ_LAST(&posted->order, zrndv_requests);
	     request && !is_in_by_source(posted, request);
	     request = TAILQ_PREV(request, zrndv_requests, entry))
		first_new = request;
	for (request = first_new; request; request = TAILQ_NEXT(request, entry)) {
		posted->steps++;
		request->recv.by_source.key = NULL;
		if (!zrndv_index_add(&posted->by_source, (uintptr_t)request->recv.from,
				     &request->recv.by_source))
			return false;
		posted->by_source_end = request->recv.posted_order + 1;
	}
	return true;
}

struct zrndv_request *zrndv_posted_first_from(struct zrndv_posted_queue *posted,
					      const struct zrndv_vc *from)
{
	size_t scan = SCAN_MAX + 1;
	struct zrndv_request *request;

	/* As in zrndv_posted_search, the scan goes on to the end if there is no memory. */
	TAILQ_FOREACH(request, &posted->order, entry) {
		if (!--scan && update_index(posted) && update_by_source(posted)) {
			struct zrndv_index_entry *entry =
				zrndv_index_find(&posted->by_source, (uintptr_t)from);

			return entry ? zrndv_container(entry, struct zrndv_request,
						       recv.by_source) :
				       NULL;
		}
		posted->steps++;
		if (request->recv.from == from)
			break;
	}
	return request;
}
