/* SPDX-License-Identifier: BSD-2-Clause */
/* The index of posted receives: one table, in which each class hashes its own way. */
#include "core/match.h"

enum { SCAN_MAX = 4, BUCKETS_MIN = 64 };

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

static void free_class(struct zrndv_class *class)
{
	LIST_REMOVE(class, entry);
	free(class);
}

void zrndv_posted_drop_index(struct zrndv_posted *posted)
{
	struct zrndv_request *request;

	TAILQ_FOREACH(request, &posted->order, entry)
		request->class = NULL;
	for (struct zrndv_class *class = LIST_FIRST(&posted->classes), *next; class; class = next) {
		next = LIST_NEXT(class, entry);
		free(class);
	}
	LIST_INIT(&posted->classes);
	free(posted->bucket);
	posted->bucket = NULL;
	posted->indexed = posted->bucket_count = 0;
}

void zrndv_posted_unindex(struct zrndv_posted *posted, struct zrndv_request *request)
{
	TAILQ_REMOVE(bucket_for(posted, request->class, request->vc, request->result.tag), request,
		     second_entry);
	request->class->members--;
	request->class = NULL;
	posted->indexed--;
}

static struct zrndv_class *class_for(struct zrndv_posted *posted,
				     const struct zrndv_request *request)
{
	struct zrndv_class *class;

	LIST_FOREACH(class, &posted->classes, entry)
		if (class->ignore == request->ignore && class->directed == !!request->vc)
			return class;
	class = malloc(sizeof(*class));
	if (!class)
		return NULL;
	*class = (struct zrndv_class){ .ignore = request->ignore, .directed = request->vc };
	LIST_INSERT_HEAD(&posted->classes, class, entry);
	return class;
}

static bool make_table(struct zrndv_posted *posted, size_t members)
{
	size_t count = BUCKETS_MIN;

	while (count < 2 * members)
		count *= 2;
	zrndv_posted_drop_index(posted);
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

	for (request = TAILQ_LAST(&posted->order, zrndv_requests); request && !request->class;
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
		request->class = class_for(posted, request);
		if (!request->class)
			return false;
		request->class->members++;
		request->seq = posted->seq++;
		TAILQ_INSERT_TAIL(
			bucket_for(posted, request->class, request->vc, request->result.tag),
			request, second_entry);
		posted->indexed++;
	}
	return true;
}

static bool takes(const struct zrndv_request *request, const struct zrndv_vc *vc, uint64_t tag)
{
	return zrndv_matches(request->vc, request->result.tag, request->ignore, vc, tag);
}

static struct zrndv_request *look_up(struct zrndv_posted *posted, const struct zrndv_vc *vc,
				     uint64_t tag)
{
	struct zrndv_request *request, *oldest = NULL;

	for (struct zrndv_class *class = LIST_FIRST(&posted->classes), *next; class; class = next) {
		next = LIST_NEXT(class, entry);
		if (!class->members) {
			free_class(class);
			continue;
		}
		TAILQ_FOREACH(request, bucket_for(posted, class, vc, tag), second_entry)
			if (takes(request, vc, tag))
				break;
		if (request && (!oldest || request->seq < oldest->seq))
			oldest = request;
	}
	return oldest;
}

struct zrndv_request *zrndv_posted_search(struct zrndv_posted *posted, const struct zrndv_vc *vc,
					  uint64_t tag)
{
	size_t scan = posted->indexed > SCAN_MAX ? 1 : SCAN_MAX + 1;
	struct zrndv_request *request;

	/* If there is no memory for the index, the scan goes on. */
	TAILQ_FOREACH(request, &posted->order, entry) {
		if (!--scan && update_index(posted))
			return look_up(posted, vc, tag);
		if (takes(request, vc, tag))
			break;
	}
	return request;
}
