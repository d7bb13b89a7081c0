/* SPDX-License-Identifier: BSD-2-Clause */
#define HASH_KEYCMP(a, b, len) (!zrndv_name_same(a, b))
#define HASH_FUNCTION(key, len, hash) ((hash) = hash_name(key))

#include "cm/directory.h"

static unsigned int hash_name(const struct zrndv_name *name)
{
	unsigned int hash;

	HASH_JEN(name, offsetof(struct zrndv_name, token), hash);
	return hash;
}

int zrndv_directory_add(struct zrndv_named **directory, struct zrndv_named *item)
{
	item->name.reserved = 0;
	HASH_ADD(hh, *directory, name, sizeof(item->name), item);
	return zrndv_hash_added(item) ? 0 : -FI_ENOMEM;
}

void zrndv_directory_remove(struct zrndv_named **directory, struct zrndv_named *item)
{
	if (zrndv_hash_added(item))
		HASH_DELETE(hh, *directory, item);
}

struct zrndv_named *zrndv_directory_find(struct zrndv_named *directory,
					 const struct zrndv_name *name)
{
	struct zrndv_name key = zrndv_name_make(&name->ip, name->port);
	struct zrndv_named *item;

	memcpy(key.token, name->token, sizeof(key.token));
	HASH_FIND(hh, directory, &key, sizeof(key), item);
	return item;
}

struct zrndv_named *zrndv_directory_next(struct zrndv_named *item, const struct zrndv_name *name)
{
	for (UT_hash_handle *hh = item->hh.hh_next; hh; hh = hh->hh_next)
		if (zrndv_name_same(hh->key, name))
			return zrndv_container(hh, struct zrndv_named, hh);
	return NULL;
}
