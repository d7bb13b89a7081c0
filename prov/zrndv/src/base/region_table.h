/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The region table: a domain's keys, in a form that a local peer can search while we run, or while
 * we are stopped in the middle of a change. Its layout is part of the wire format.
 *
 * The table lies in private memory, and a peer reads it by single copy. So it takes no descriptor
 * and no mapping, and shows nothing to a process that could not read all our memory anyway.
 */
#ifndef ZRNDV_BASE_REGION_TABLE_H
#define ZRNDV_BASE_REGION_TABLE_H

#include <stdatomic.h>

#include "base/base.h"

enum zrndv_region_flag {
	ZRNDV_REGION_READABLE = 1,
	ZRNDV_REGION_WRITABLE = 2,
	ZRNDV_REGION_COUNTED = 4,    /* a counter counts its writes, so they need the target */
	ZRNDV_REGION_BY_ADDRESS = 8, /* peers name its bytes by address, and not by offset */
};

struct zrndv_region_entry {
	uint64_t key, base, len;
	/* 0 if the entry is empty. Else the flags, below a checksum that exposes a torn read. */
	uint64_t seal;
};

/* What a peer reads first. */
struct zrndv_region_root {
	uint64_t array;	  /* its address, plus the logarithm of its length; or 0 */
	uint64_t changes; /* odd during a change */
};

/* All zero when empty. */
struct zrndv_region_table {
	struct zrndv_region_root root;
	size_t count;
	/* By logarithm. None is unmapped before the end, since XPMEM would fault in the peer. */
	struct zrndv_region_entry *arrays[32];
};

/* Adds the key, or changes its entry. Only adding can fail, with -FI_ENOMEM. */
int zrndv_region_table_set(struct zrndv_region_table *table, uint64_t key, uintptr_t base,
			   size_t len, unsigned int flags);
void zrndv_region_table_remove(struct zrndv_region_table *table, uint64_t key);
void zrndv_region_table_destroy(struct zrndv_region_table *table);

/* Copies `len` bytes from an address of the table's owner. */
typedef int zrndv_peek_fn(void *arg, void *to, uint64_t address, size_t len);

/*
 * Searches another process's table, at `address`. -FI_EKEYREJECTED if the key is surely not there,
 * and -FI_EBUSY if a change may have hidden it.
 */
int zrndv_region_table_find(zrndv_peek_fn *peek, void *arg, uint64_t address, uint64_t key,
			    struct zrndv_region_entry *found);

/* The top `bits` bits of a key's hash. */
static inline uint64_t zrndv_key_hash(uint64_t key, unsigned int bits)
{
	return key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
}

/* Whether `len` bytes at `addr` lie within the `size` bytes that peers address from `first`. */
static inline bool zrndv_range_is_within(uint64_t addr, uint64_t len, uint64_t first, uint64_t size)
{
	return addr >= first && addr - first <= size && len <= size - (addr - first);
}

#endif
