/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The index of posted receives: one table, in which each class hashes its own way.
 *
 * A search probes every class. So where there are many, they are merged: receives are hashed
 * by the bits that none of them ignores. If those bits tell too few apart, the classes part again.
 */
#include "core/match.h"

enum { SCAN_MAX = 4, BUCKETS_MIN = 64, BUCKETS_KEPT = 4096, CLASSES_MAX = 32 };

void zrndv_posted_init(struct zrndv_posted *posted)
{
	*posted = (struct zrndv_posted){ 0 };
	TAILQ_INIT(&posted->order);
}

static struct zrndv_requests *bucket_for(const struct zrndv_posted *posted,
					 const struct zrndv_class *class, const struct zrndv_vc *vc,
					 uint64_t tag)
{
	size_t hash = zrndv_match_hash(class->ignore, class->directed ? vc : NULL, tag);

	return &posted->bucket[hash & (posted->bucket_count - 1)];
}

static void free_class(struct zrndv_posted *posted, struct zrndv_class *class)
{
	posted->class_count--;
	LIST_REMOVE(class, entry);
	free(class);
}

static void drop_table(struct zrndv_posted *posted)
{
	struct zrndv_request *request;

	for (request = TAILQ_FIRST(&posted->order); request && posted->indexed;
	     request = TAILQ_NEXT(request, entry)) {
		posted->indexed -= request->recv.class != NULL;
		request->recv.class = NULL;
	}
	for (struct zrndv_class *class = LIST_FIRST(&posted->classes), *next; class; class = next) {
		next = LIST_NEXT(class, entry);
		free(class);
	}
	LIST_INIT(&posted->classes);
	free(posted->bucket);
	posted->bucket = NULL;
	posted->bucket_count = posted->class_count = 0;
}

void zrndv_posted_drop_index(struct zrndv_posted *posted)
{
	drop_table(posted);
	posted->merging = ZRNDV_CLASSES_APART;
	posted->merged_ignore = 0;
}

void zrndv_posted_unindex(struct zrndv_posted *posted, struct zrndv_request *request)
{
	TAILQ_REMOVE(bucket_for(posted, request->recv.class, request->recv.from, request->recv.tag),
		     request, recv.bucket_entry);
	request->recv.class->members--;
	request->recv.class = NULL;
	if (!--posted->indexed &&
	    (posted->bucket_count > BUCKETS_KEPT || posted->merging != ZRNDV_CLASSES_APART))
		zrndv_posted_drop_index(posted);
}

static struct zrndv_class *class_for(struct zrndv_posted *posted,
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

/* A receive that ignores most bits, as one for any tag does, would spoil the others' hash. */
static void merge_classes(struct zrndv_posted *posted)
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

static bool make_table(struct zrndv_posted *posted, size_t members)
{
	size_t count = BUCKETS_MIN;

	while (count < 2 * members)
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

/* Adds the receives that were posted since the last search. */
static bool update_index(struct zrndv_posted *posted)
{
	struct zrndv_request *request, *first_new = NULL;
	size_t members = posted->indexed;

	for (request = TAILQ_LAST(&posted->order, zrndv_requests); request && !request->recv.class;
	     request = TAILQ_PREV(request, zrndv_requests, entry)) {
		first_new = request;
		members++;
	}
	if (members > posted->bucket_count) {
		if (!make_table(posted, members))
			return false;
		first_new = TAILQ_FIRST(&posted->order);
	}
	for (request = first_new; request; request = TAILQ_NEXT(request, entry)) {
		/* Each merge ignores more bits than the last, so there are at most 64. */
		if (posted->class_count > CLASSES_MAX &&
		    posted->merging != ZRNDV_CLASSES_KEPT_APART) {
			merge_classes(posted);
			if (!make_table(posted, members))
				return false;
			request = TAILQ_FIRST(&posted->order);
		}
		request->recv.class = class_for(posted, request);
		if (!request->recv.class)
			return false;
		request->recv.class->members++;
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

static struct zrndv_request *look_up(struct zrndv_posted *posted, const struct zrndv_vc *vc,
				     uint64_t tag)
{
	struct zrndv_request *request, *oldest = NULL;

	for (struct zrndv_class *class = LIST_FIRST(&posted->classes), *next; class; class = next) {
		next = LIST_NEXT(class, entry);
		if (!class->members) {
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

/* How many classes there would be without merging, near enough; 0 if memory is short. */
static size_t count_masks(const struct zrndv_posted *posted)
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

/* Parts the classes for as long as the index lasts, if probing each would be the cheaper way. */
static void review_merging(struct zrndv_posted *posted, uint64_t steps)
{
	if (!posted->merged_steps)
		posted->merged_searches = 0;
	posted->merged_steps += steps;
	posted->merged_searches++;
	/* Counting costs a sort, so wait until the searches have cost more than that. */
	if (posted->merged_steps < posted->indexed * 2 * CLASSES_MAX)
		return;
	if (posted->merged_steps / posted->merged_searches > 2 * count_masks(posted)) {
		zrndv_posted_drop_index(posted);
		posted->merging = ZRNDV_CLASSES_KEPT_APART;
	}
	posted->merged_steps = 0;
}

static struct zrndv_request *search_index(struct zrndv_posted *posted, const struct zrndv_vc *vc,
					  uint64_t tag)
{
	uint64_t before = posted->steps;
	struct zrndv_request *request = look_up(posted, vc, tag);

	if (zrndv_unlikely(posted->merging == ZRNDV_CLASSES_MERGED))
		review_merging(posted, posted->steps - before);
	return request;
}

struct zrndv_request *zrndv_posted_search(struct zrndv_posted *posted, const struct zrndv_vc *vc,
					  uint64_t tag)
{
	size_t scan = posted->indexed > SCAN_MAX ? 1 : SCAN_MAX + 1;
	struct zrndv_request *request;

	/* If there is no memory for the index, the scan goes on. */
	TAILQ_FOREACH(request, &posted->order, entry) {
		if (!--scan && update_index(posted))
			return search_index(posted, vc, tag);
		if (takes(request, vc, tag))
			break;
	}
	return request;
}
