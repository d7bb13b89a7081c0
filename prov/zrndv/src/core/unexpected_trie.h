/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An index of the unexpected queue that can be searched with any ignore mask. It is slower than a
 * hash table, and serves the classes that have none. Only unexpected_queue.c uses it.
 */
#ifndef ZRNDV_CORE_UNEXPECTED_TRIE_H
#define ZRNDV_CORE_UNEXPECTED_TRIE_H

#include "core/match.h"

enum { ZRNDV_UNEXPECTED_TRIE_BYTES_PER_SLOT = 16 };

/*
 * Sets *found to the oldest message that such a receive takes, or to NULL. The queue must not be
 * empty. The first call allocates `queue->trie`, and returns false if there is no memory for it.
 * The queue drops the trie with free(), as it must before it moves messages or changes capacity.
 */
bool zrndv_unexpected_trie_find(struct zrndv_unexpected_queue *queue, const struct zrndv_vc *wanted,
				uint64_t tag, uint64_t ignore, struct zrndv_unexpected **found);

/* Takes the message in `slot` out of the trie, if it is there. Call it before clearing the slot. */
void zrndv_unexpected_trie_remove(struct zrndv_unexpected_queue *queue, uint32_t slot);

#endif
