/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The region table is an array with linear probing, at most half full. Changes are ordered so that
 * at every instant each other key has an intact entry, with no empty one before it in its run.
 */
#include "base/region_table.h"

#include <string.h>
#include <sys/mman.h>

enum {
	ORDER_MIN = 7, /* an array's order is the logarithm of its length */
	ORDER_MASK = 63,
	FLAG_BITS = 8,
	IN_USE = 1 << (FLAG_BITS - 1),
	ENTRIES_PER_PEEK = 8,
	PEEKS_MAX = 64, /* so that a broken table cannot hold up the search */
};

static uint64_t seal_of(const struct zrndv_region_entry *entry, uint64_t flags)
{
	const uint64_t words[] = { entry->key, entry->base, entry->len, flags };
	uint64_t sum = 0;

	for (size_t i = 0; i < ZRNDV_COUNT(words); i++) {
		sum = zrndv_key_hash(sum ^ words[i], 64);
		sum ^= sum >> 32;
	}
	return sum << FLAG_BITS | flags;
}

static void store(uint64_t *word, uint64_t value)
{
	__atomic_store_n(word, value, __ATOMIC_RELEASE);
}

/* An entry that was in use does not look empty meanwhile. */
static void write_entry(struct zrndv_region_entry *to, const struct zrndv_region_entry *from)
{
	store(&to->key, from->key);
	store(&to->base, from->base);
	store(&to->len, from->len);
	store(&to->seal, from->seal);
}

static void count_change(struct zrndv_region_table *table)
{
	store(&table->root.changes, table->root.changes + 1);
}

static unsigned int order_of(const struct zrndv_region_table *table)
{
	return table->root.array & ORDER_MASK;
}

static size_t bytes_of(unsigned int order)
{
	return sizeof(struct zrndv_region_entry) << order;
}

/* The index of the key's entry, or of the empty one where it belongs. */
static size_t place_of(const struct zrndv_region_entry *array, unsigned int order, uint64_t key)
{
	size_t i = zrndv_key_hash(key, order);

	while (array[i].seal && array[i].key != key)
		i = (i + 1) % ((size_t)1 << order);
	return i;
}

static int resize(struct zrndv_region_table *table, unsigned int order)
{
	unsigned int old_order = order_of(table);
	struct zrndv_region_entry *old = table->arrays[old_order], *array;

	if (order == ZRNDV_COUNT(table->arrays))
		return -FI_ENOMEM;
	array = table->arrays[order];
	if (!array)
		array = mmap(NULL, bytes_of(order), PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (array == MAP_FAILED)
		return -FI_ENOMEM;
	table->arrays[order] = array;
	for (size_t i = 0; old && i < (size_t)1 << old_order; i++)
		if (old[i].seal)
			write_entry(&array[place_of(array, order, old[i].key)], &old[i]);
	store(&table->root.array, (uintptr_t)array | order);
	/* The kernel does not take back pages that the program has locked. */
	if (old && madvise(old, bytes_of(old_order), MADV_DONTNEED))
		memset(old, 0, bytes_of(old_order));
	return 0;
}

int zrndv_region_table_set(struct zrndv_region_table *table, uint64_t key, uintptr_t base,
			   size_t len, unsigned int flags)
{
	struct zrndv_region_entry entry = { key, base, len, 0 };
	unsigned int order = order_of(table);
	struct zrndv_region_entry *array = table->arrays[order];
	bool is_new = !array || !array[place_of(array, order, key)].seal;
	int err = 0;

	entry.seal = seal_of(&entry, flags | IN_USE);
	count_change(table);
	if (is_new && 2 * (table->count + 1) > (size_t)1 << order) {
		order = array ? order + 1 : ORDER_MIN;
		err = resize(table, order);
	}
	if (!err) {
		array = table->arrays[order];
		write_entry(&array[place_of(array, order, key)], &entry);
		table->count += is_new;
	}
	count_change(table);
	return err;
}

void zrndv_region_table_remove(struct zrndv_region_table *table, uint64_t key)
{
	unsigned int order = order_of(table);
	struct zrndv_region_entry *array = table->arrays[order];
	size_t mask = ((size_t)1 << order) - 1, hole = place_of(array, order, key);

	assert(array[hole].seal);
	count_change(table);
	/* Each later entry of the run moves into the hole, unless that is before its own place. */
	for (size_t i = (hole + 1) & mask; array[i].seal; i = (i + 1) & mask) {
		if (((i - zrndv_key_hash(array[i].key, order)) & mask) >= ((i - hole) & mask)) {
			write_entry(&array[hole], &array[i]);
			hole = i;
		}
	}
	store(&array[hole].seal, 0);
	if (--table->count < mask / 16 && order > ORDER_MIN)
		resize(table, order - 1);
	count_change(table);
}

void zrndv_region_table_destroy(struct zrndv_region_table *table)
{
	for (unsigned int order = 0; order < ZRNDV_COUNT(table->arrays); order++)
		if (table->arrays[order])
			munmap(table->arrays[order], bytes_of(order));
}

static int search(zrndv_peek_fn *peek, void *arg, uint64_t array, uint64_t key,
		  struct zrndv_region_entry *found)
{
	struct zrndv_region_entry entries[ENTRIES_PER_PEEK];
	unsigned int order = array & ORDER_MASK;
	uint64_t length = UINT64_C(1) << order, at;

	if (!order)
		return -FI_EKEYREJECTED;
	at = zrndv_key_hash(key, order);
	for (int peeks = 0; peeks < PEEKS_MAX; peeks++) {
		size_t count = zrndv_min(ENTRIES_PER_PEEK, length - at);
		int err = peek(arg, entries, array - order + at * sizeof(*entries),
			       count * sizeof(*entries));

		if (err)
			return err;
		for (size_t i = 0; i < count; i++) {
			*found = entries[i];
			if (!found->seal)
				return -FI_EKEYREJECTED;
			if (found->key == key &&
			    found->seal == seal_of(found, (uint8_t)found->seal))
				return 0;
		}
		at = (at + count) % length;
	}
	return -FI_EBUSY;
}

int zrndv_region_table_find(zrndv_peek_fn *peek, void *arg, uint64_t address, uint64_t key,
			    struct zrndv_region_entry *found)
{
	struct zrndv_region_root before, after;
	int err = peek(arg, &before, address, sizeof(before));

	atomic_thread_fence(memory_order_acquire);
	err = err ? err : search(peek, arg, before.array, key, found);
	if (err != -FI_EKEYREJECTED)
		return err;
	atomic_thread_fence(memory_order_acquire);
	err = peek(arg, &after, address, sizeof(after));
	if (err)
		return err;
	return before.changes % 2 || memcmp(&before, &after, sizeof(after)) ? -FI_EBUSY :
									      -FI_EKEYREJECTED;
}
