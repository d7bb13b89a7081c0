/* SPDX-License-Identifier: BSD-2-Clause */
/* An AV's entries: the array by index, the heap of free indexes, and the two trees by name. */
#include "core/av.h"

#include <search.h>
#include <stdlib.h>

static void push_free_addr(struct zrndv_av *av, fi_addr_t addr)
{
	size_t at = av->free_count++;

	for (; at && av->free_addrs[(at - 1) / 2] > addr; at = (at - 1) / 2)
		av->free_addrs[at] = av->free_addrs[(at - 1) / 2];
	av->free_addrs[at] = addr;
}

/* Removes the lowest free index, which is `free_addrs[0]`, from the heap. */
static void pop_free_addr(struct zrndv_av *av)
{
	fi_addr_t last = av->free_addrs[--av->free_count];
	size_t at = 0;

	for (size_t child = 1; child < av->free_count; at = child, child = 2 * child + 1) {
		child += child + 1 < av->free_count &&
			 av->free_addrs[child + 1] < av->free_addrs[child];
		if (last < av->free_addrs[child])
			break;
		av->free_addrs[at] = av->free_addrs[child];
	}
	av->free_addrs[at] = last;
}

/* The heap grows with the table, so that zrndv_av_remove never needs memory. */
static bool grow(struct zrndv_av *av)
{
	size_t capacity = 2 * av->capacity + 1;
	fi_addr_t *free_addrs = reallocarray(av->free_addrs, capacity, sizeof(*free_addrs));
	struct zrndv_av_entry **entry;

	if (!free_addrs)
		return false;
	av->free_addrs = free_addrs;
	entry = reallocarray(av->entry, capacity, sizeof(struct zrndv_av_entry *));
	if (!entry)
		return false;
	av->entry = entry;
	av->capacity = capacity;
	return true;
}

static int compare_names(const struct zrndv_name *a, const struct zrndv_name *b, bool with_token)
{
	int order = a->port != b->port ? a->port - b->port : memcmp(&a->ip, &b->ip, sizeof(a->ip));

	return order || !with_token ? order : memcmp(a->token, b->token, sizeof(a->token));
}

static int compare_entries(const struct zrndv_av_entry *a, const struct zrndv_av_entry *b,
			   bool with_token)
{
	int order = compare_names(&a->name, &b->name, with_token);

	return order ? order : (a->addr > b->addr) - (a->addr < b->addr);
}

static int port_order(const void *a, const void *b)
{
	return compare_entries(a, b, false);
}

static int token_order(const void *a, const void *b)
{
	return compare_entries(a, b, true);
}

static void free_entry(struct zrndv_av *av, struct zrndv_av_entry *entry)
{
	tdelete(entry, &av->by_port, port_order);
	tdelete(entry, &av->by_token, token_order);
	free(entry);
}

int zrndv_av_add(struct zrndv_av *av, const struct zrndv_name *name, fi_addr_t *addr)
{
	fi_addr_t lowest = av->free_count ? av->free_addrs[0] : av->count;
	struct zrndv_av_entry *entry;

	if (lowest == av->capacity && !grow(av))
		return -FI_ENOMEM;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return -FI_ENOMEM;
	*entry = (struct zrndv_av_entry){ *name, lowest };
	if (!tsearch(entry, &av->by_port, port_order) ||
	    !tsearch(entry, &av->by_token, token_order)) {
		free_entry(av, entry);
		return -FI_ENOMEM;
	}
	assert(lowest == av->count || !av->entry[lowest]);
	av->entry[lowest] = entry;
	if (av->free_count)
		pop_free_addr(av);
	else
		av->count++;
	av->version++;
	*addr = lowest;
	return 0;
}

void zrndv_av_remove(struct zrndv_av *av, fi_addr_t addr)
{
	assert(zrndv_av_name(av, addr));
	free_entry(av, av->entry[addr]);
	av->entry[addr] = NULL;
	push_free_addr(av, addr);
	av->version++;
}

static void free_nothing(void *entry)
{
}

void zrndv_av_clear(struct zrndv_av *av)
{
	assert(!av->users);
	/* Both trees hold the same entries, so only one of them may free those. */
	tdestroy(av->by_port, free_nothing);
	tdestroy(av->by_token, free);
	free(av->free_addrs);
	free(av->entry);
}

const struct zrndv_name *zrndv_av_name(const struct zrndv_av *av, fi_addr_t addr)
{
	return addr < av->count && av->entry[addr] ? &av->entry[addr]->name : NULL;
}

struct search {
	const struct zrndv_name *name;
	bool with_token;
	fi_addr_t *lowest;
};

/*
 * A comparison for tfind that finds the lowest index among the entries with a name. tfind would
 * stop at any one of them. So this notes each match and answers "less", which leads the search on
 * towards the first match, where the index is lowest.
 */
static int note_match(const void *key, const void *item)
{
	const struct search *search = key;
	const struct zrndv_av_entry *entry = item;
	int order = compare_names(search->name, &entry->name, search->with_token);

	if (order)
		return order;
	*search->lowest = zrndv_min(*search->lowest, entry->addr);
	return -1;
}

fi_addr_t zrndv_av_find(const struct zrndv_av *av, const struct zrndv_name *name)
{
	struct zrndv_name bare = zrndv_name_make(&name->ip, name->port);
	fi_addr_t lowest = FI_ADDR_NOTAVAIL;

	/*
	 * A name with a token equals the entries with that token, and those with none. A name
	 * without one equals every entry with its IP address and port.
	 */
	if (zrndv_name_has_token(name)) {
		tfind(&(struct search){ name, true, &lowest }, &av->by_token, note_match);
		tfind(&(struct search){ &bare, true, &lowest }, &av->by_token, note_match);
	} else {
		tfind(&(struct search){ name, false, &lowest }, &av->by_port, note_match);
	}
	return lowest;
}
