/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/index.h"

#include "base/hash.h"

struct zrndv_index_key {
	uint64_t key;
	struct zrndv_index *index;
	struct zrndv_requests requests;
	UT_hash_handle hh;
};

static struct zrndv_index_key *find_key(const struct zrndv_index *index, uint64_t key)
{
	struct zrndv_index_key *found;

	HASH_FIND(hh, index->keys, &key, sizeof(key), found);
	return found;
}

static struct zrndv_index_key *add_key(struct zrndv_index *index, uint64_t key)
{
	struct zrndv_index_key *added = malloc(sizeof(*added));

	if (!added)
		return NULL;
	added->key = key;
	added->index = index;
	TAILQ_INIT(&added->requests);
	HASH_ADD(hh, index->keys, key, sizeof(key), added);
	if (zrndv_hash_added(added))
		return added;
	free(added);
	return NULL;
}

bool zrndv_index_add(struct zrndv_index *index, uint64_t key, struct zrndv_request *request)
{
	struct zrndv_index_key *under = find_key(index, key);

	under = under ? under : add_key(index, key);
	if (under)
		TAILQ_INSERT_TAIL(&under->requests, request, index_entry);
	request->indexed_under = under;
	return under;
}

void zrndv_index_unlink(struct zrndv_request *request)
{
	struct zrndv_index_key *under = request->indexed_under;

	request->indexed_under = NULL;
	TAILQ_REMOVE(&under->requests, request, index_entry);
	if (TAILQ_EMPTY(&under->requests)) {
		HASH_DELETE(hh, under->index->keys, under);
		free(under);
	}
}

struct zrndv_request *zrndv_index_find(const struct zrndv_index *index, uint64_t key)
{
	struct zrndv_index_key *found = find_key(index, key);

	return found ? TAILQ_FIRST(&found->requests) : NULL;
}
