/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An index of objects by a number, such as the program's context. Only cancellation needs one, so
 * nothing is added when an operation is posted: proto/cancel.c brings an index up to date just
 * before it looks in it. Several objects may have the same key.
 */
#ifndef ZRNDV_CORE_INDEX_H
#define ZRNDV_CORE_INDEX_H

#include "base/base.h"

/* Embed one in each object that may be indexed. */
struct zrndv_index_entry {
	struct zrndv_index_key *key; /* NULL while the object is in no index */
	TAILQ_ENTRY(zrndv_index_entry) same_key;
};

/* Zero is an empty index. It holds memory only while it has entries. */
struct zrndv_index {
	struct zrndv_index_key *keys;
};

/* False if there is no memory. */
bool zrndv_index_add(struct zrndv_index *index, uint64_t key, struct zrndv_index_entry *entry);
/* The out-of-line part of zrndv_index_remove. */
void zrndv_index_unlink(struct zrndv_index_entry *entry);

/* Takes the entry out of whichever index has it, if any does. */
ZRNDV_INLINE void zrndv_index_remove(struct zrndv_index_entry *entry)
{
	if (zrndv_unlikely(entry->key))
		zrndv_index_unlink(entry);
}

/* The first entry that was added with this key, or NULL. The others follow through `same_key`. */
struct zrndv_index_entry *zrndv_index_find(const struct zrndv_index *index, uint64_t key);

#endif
