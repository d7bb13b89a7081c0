/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A directory is a hash table of objects by endpoint name; the CM keeps its peers in one. Names are
 * compared by zrndv_name_same, so a name without a token finds the same name with one.
 */
#ifndef ZRNDV_CM_DIRECTORY_H
#define ZRNDV_CM_DIRECTORY_H

#include "base/hash.h"
#include "cm/name.h"

/* Embed one in each object. A directory is a pointer to one of these, and NULL while empty. */
struct zrndv_named {
	struct zrndv_name name;
	UT_hash_handle hh;
};

int zrndv_directory_add(struct zrndv_named **directory, struct zrndv_named *item);
/* Does nothing if the item was never added. */
void zrndv_directory_remove(struct zrndv_named **directory, struct zrndv_named *item);
struct zrndv_named *zrndv_directory_find(struct zrndv_named *directory,
					 const struct zrndv_name *name);

#endif
