/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The queue of unexpected messages. There may be millions, so each costs a slot in an array
 * and a few bytes in each index. One that leaves is unchained when a search next meets it.
 */
#include "core/match.h"

enum { SCAN_MAX = 16, SLOTS_MIN = 64 };

static void drop_index(struct zrndv_backlog_index *index)
{
	free(index->last);
	index->last = NULL;
}

void zrndv_backlog_drop_indexes(struct zrndv_backlog *backlog)
{
	for (size_t i = 0; i < zrndv_min(backlog->indexes_made, ZRNDV_BACKLOG_INDEXES); i++)
		drop_index(&backlog->index[i]);
	backlog->indexes_made = 0;
}

void zrndv_backlog_free(struct zrndv_backlog *backlog)
{
	zrndv_backlog_drop_indexes(backlog);
	free(backlog->slot);
	backlog->slot = NULL;
	backlog->capacity = 0;
}

static void close_gaps(struct zrndv_backlog *backlog)
{
	uint32_t used = 0;

	for (uint32_t i = backlog->first; i < backlog->used; i++) {
		if (backlog->slot[i]) {
			backlog->slot[i]->slot = used;
			backlog->slot[used++] = backlog->slot[i];
		}
	}
	backlog->first = 0;
	backlog->used = used;
}

static int make_room(struct zrndv_backlog *backlog)
{
	uint32_t capacity = backlog->capacity ? 2 * backlog->capacity : SLOTS_MIN;
	struct zrndv_unexpected **grown;

	zrndv_backlog_drop_indexes(backlog);
	if (backlog->live < backlog->capacity / 2) {
		close_gaps(backlog);
		return 0;
	}
	grown = capacity ?
			reallocarray(backlog->slot, capacity, sizeof(struct zrndv_unexpected *)) :
			NULL;
	if (!grown)
		return -FI_ENOMEM;
	backlog->slot = grown;
	backlog->capacity = capacity;
	return 0;
}

int zrndv_backlog_add(struct zrndv_backlog *backlog, struct zrndv_unexpected *message)
{
	if (backlog->used == backlog->capacity && make_room(backlog))
		return -FI_ENOMEM;
	message->slot = backlog->used++;
	backlog->slot[message->slot] = message;
	backlog->live++;
	return 0;
}

void zrndv_backlog_remove(struct zrndv_backlog *backlog, struct zrndv_unexpected *message)
{
	backlog->slot[message->slot] = NULL;
	if (--backlog->live) {
		while (!backlog->slot[backlog->first])
			backlog->first++;
		return;
	}
	backlog->first = backlog->used = 0;
	if (backlog->capacity > SLOTS_MIN)
		zrndv_backlog_free(backlog);
	else
		zrndv_backlog_drop_indexes(backlog);
}

static uint32_t *chain_for(const struct zrndv_backlog *backlog, struct zrndv_backlog_index *index,
			   const struct zrndv_vc *vc, uint64_t tag)
{
	size_t hash = zrndv_match_hash(index->ignore, index->directed ? vc : NULL, tag);

	return &index->last[hash & (backlog->capacity - 1)];
}

/* When all are in use, the oldest gives way. */
static struct zrndv_backlog_index *index_for(struct zrndv_backlog *backlog, uint64_t ignore,
					     bool directed)
{
	struct zrndv_backlog_index *index;

	for (size_t i = 0; i < ZRNDV_BACKLOG_INDEXES; i++) {
		index = &backlog->index[i];
		if (index->last && index->ignore == ignore && index->directed == directed)
			return index;
	}
	index = &backlog->index[backlog->indexes_made++ % ZRNDV_BACKLOG_INDEXES];
	drop_index(index);
	*index = (struct zrndv_backlog_index){ ignore, directed, backlog->first, NULL, NULL };
	index->last = calloc(2 * (size_t)backlog->capacity + 1, sizeof(uint32_t));
	if (!index->last)
		return NULL;
	index->next = index->last + backlog->capacity;
	return index;
}

static void update_index(const struct zrndv_backlog *backlog, struct zrndv_backlog_index *index)
{
	while (index->covers < backlog->used) {
		const struct zrndv_unexpected *message = backlog->slot[index->covers];
		uint32_t number = ++index->covers, *last;

		if (!message)
			continue;
		last = chain_for(backlog, index, message->vc, message->tag);
		index->next[number] = *last ? index->next[*last] : number;
		if (*last)
			index->next[*last] = number;
		*last = number;
	}
}

static struct zrndv_unexpected *look_up(const struct zrndv_backlog *backlog,
					struct zrndv_backlog_index *index,
					const struct zrndv_vc *wanted, uint64_t tag)
{
	uint32_t *last = chain_for(backlog, index, wanted, tag);
	uint32_t before = *last;

	for (bool more = before; more;) {
		uint32_t number = index->next[before];
		struct zrndv_unexpected *message = backlog->slot[number - 1];

		more = number != *last;
		if (!message) {
			index->next[before] = index->next[number];
			if (!more)
				*last = before == number ? 0 : before;
		} else if (zrndv_matches(wanted, tag, index->ignore, message->vc, message->tag)) {
			return message;
		} else {
			before = number;
		}
	}
	return NULL;
}

struct zrndv_unexpected *zrndv_backlog_find(struct zrndv_backlog *backlog,
					    const struct zrndv_vc *wanted, uint64_t tag,
					    uint64_t ignore)
{
	for (uint32_t i = backlog->first; i < backlog->used; i++) {
		struct zrndv_unexpected *message = backlog->slot[i];
		struct zrndv_backlog_index *index;

		if (message && zrndv_matches(wanted, tag, ignore, message->vc, message->tag))
			return message;
		/* If there is no memory for the index, the scan goes on. */
		if (i == backlog->first && backlog->used - i > SCAN_MAX) {
			index = index_for(backlog, ignore, wanted);
			if (index) {
				update_index(backlog, index);
				return look_up(backlog, index, wanted, tag);
			}
		}
	}
	return NULL;
}
