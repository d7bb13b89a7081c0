/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * uthash, for tables off the hot path, set up to survive a failed allocation:
 * after HASH_ADD, zrndv_hash_added() says whether the item went in.
 */
#ifndef ZRNDV_BASE_HASH_H
#define ZRNDV_BASE_HASH_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#define zrndv_hash_added(item) ((item)->hh.tbl != NULL)

#endif
