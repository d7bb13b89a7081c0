/* SPDX-License-Identifier: BSD-2-Clause */
/* uthash, instantiated for names. These two macros must be defined before it is included. */
#define HASH_KEYCMP(a, b, len) (!zrndv_name_same(a, b))
#define HASH_FUNCTION(key, len, hash) ((hash) = hash_name(key))

#include "cm/directory.h"

/* Hashes only the IP address, port and context, since equal names may differ in the rest. */
static unsigned int hash_name(const struct zrndv_name *name)
{
	struct zrndv_name key = zrndv_name_make(&name->ip, name->port);
	unsigned int hash;

	key.host = name->context;
	HASH_JEN(&key, offsetof(struct zrndv_name, token), hash);
	return hash;
}

int zrndv_directory_add(struct zrndv_named **directory, struct zrndv_named *item)
{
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
	struct zrndv_named *item;

	HASH_FIND(hh, directory, name, sizeof(*name), item);
	return item;
}
