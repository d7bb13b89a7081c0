/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds things by name, where a name with a token and the same without one are equal. */
#ifndef ZRNDV_CM_DIRECTORY_H
#define ZRNDV_CM_DIRECTORY_H

#include "base/hash.h"
#include "cm/name.h"

/* Embed one of these. A directory is a pointer to one, NULL at first. */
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
