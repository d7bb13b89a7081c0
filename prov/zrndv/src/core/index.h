/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An index of requests by a number, such as the program's context. Only cancellation needs one, so
 * nothing is added when an operation is posted: proto/cancel.c brings an index up to date just
 * before it looks in it. Several requests may have the same key.
 */
#ifndef ZRNDV_CORE_INDEX_H
#define ZRNDV_CORE_INDEX_H

#include "core/request.h"

/* Zero is an empty index. It holds memory only while it has requests. */
struct zrndv_index {
	struct zrndv_index_key *keys;
};

/* False if there is no memory. */
bool zrndv_index_add(struct zrndv_index *index, uint64_t key, struct zrndv_request *request);
void zrndv_index_unlink(struct zrndv_request *request);

/* Takes the request out of whichever index has it. */
ZRNDV_INLINE void zrndv_index_remove(struct zrndv_request *request)
{
	if (zrndv_unlikely(request->indexed_under))
		zrndv_index_unlink(request);
}

/* The first request that was added with this key. The others follow through `index_entry`. */
struct zrndv_request *zrndv_index_find(const struct zrndv_index *index, uint64_t key);

#endif
