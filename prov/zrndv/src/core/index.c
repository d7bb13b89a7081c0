/* SPDX-License-Identifier: BSD-2-Clause */
/* An index is a hash table of keys, each with the list of its entries. */
#include "core/index.h"

#include "base/hash.h"

struct zrndv_index_key {
	uint64_t value;
	struct zrndv_index *index;
	TAILQ_HEAD(, zrndv_index_entry) entries;
	UT_hash_handle hh;
};

static struct zrndv_index_key *find_key(const struct zrndv_index *index, uint64_t value)
{
	struct zrndv_index_key *key;

	HASH_FIND(hh, index->keys, &value, sizeof(value), key);
	return key;
}

static struct zrndv_index_key *add_key(struct zrndv_index *index, uint64_t value)
{
	struct zrndv_index_key *key = malloc(sizeof(*key));

	if (!key)
		return NULL;
	key->value = value;
	key->index = index;
	TAILQ_INIT(&key->entries);
	HASH_ADD(hh, index->keys, value, sizeof(value), key);
	if (zrndv_hash_added(key))
		return key;
	free(key);
	return NULL;
}

bool zrndv_index_add(struct zrndv_index *index, uint64_t key, struct zrndv_index_entry *entry)
{
	assert(!entry->key);
	entry->key = find_key(index, key);
	if (!entry->key)
		entry->key = add_key(index, key);
	if (entry->key)
		TAILQ_INSERT_TAIL(&entry->key->entries, entry, same_key);
	return entry->key;
}

void zrndv_index_unlink(struct zrndv_index_entry *entry)
{
	struct zrndv_index_key *key = entry->key;

	entry->key = NULL;
	TAILQ_REMOVE(&key->entries, entry, same_key);
	if (TAILQ_EMPTY(&key->entries)) {
		HASH_DELETE(hh, key->index->keys, key);
		free(key);
	}
}

struct zrndv_index_entry *zrndv_index_find(const struct zrndv_index *index, uint64_t key)
{
	struct zrndv_index_key *found = find_key(index, key);

	return found ? TAILQ_FIRST(&found->entries) : NULL;
}
