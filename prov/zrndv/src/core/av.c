/* SPDX-License-Identifier: BSD-2-Clause */
/* An AV's entries: the array by index, the heap of free indexes, the two trees by name, and a named
 * AV's replay. */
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

static void unindex(struct zrndv_av *av, struct zrndv_av_entry *entry)
{
	tdelete(entry, &av->by_port, port_order);
	tdelete(entry, &av->by_token, token_order);
}

static struct zrndv_av_entry *entry_at(const struct zrndv_av *av, fi_addr_t addr)
{
	struct zrndv_av_entry *entry = addr < av->count ? av->entry[addr] : NULL;

	return entry && !entry->removed ? entry : NULL;
}

static int add_entry(struct zrndv_av *av, const struct zrndv_name *name, fi_addr_t *addr)
{
	fi_addr_t lowest = av->free_count ? av->free_addrs[0] : av->count;
	struct zrndv_av_entry *entry;

	if (lowest == av->capacity && !grow(av))
		return -FI_ENOMEM;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return -FI_ENOMEM;
	*entry = (struct zrndv_av_entry){ *name, lowest,
					  av->has_user_ids ? FI_ADDR_NOTAVAIL : lowest, false };
	if (!tsearch(entry, &av->by_port, port_order) ||
	    !tsearch(entry, &av->by_token, token_order)) {
		unindex(av, entry);
		free(entry);
		return -FI_ENOMEM;
	}
	assert(lowest == av->count || !av->entry[lowest]);
	av->entry[lowest] = entry;
	if (av->free_count)
		pop_free_addr(av);
	else
		av->count++;
	*addr = lowest;
	return 0;
}

static bool replay(struct zrndv_av *av, const struct zrndv_av_record *record)
{
	struct zrndv_av_entry *entry = entry_at(av, record->removed);
	fi_addr_t addr;

	if (record->removed == FI_ADDR_NOTAVAIL)
		return !add_entry(av, &record->name, &addr);
	if (entry) {
		unindex(av, entry);
		entry->removed = true;
	}
	return true;
}

/* False if memory ran out before the table had all that the log has. */
static bool catch_up(struct zrndv_av *av)
{
	for (; av->replayed < zrndv_av_log_length(av->log); av->replayed++)
		if (!replay(av, &av->log->record[av->replayed]))
			return false;
	return true;
}

/* Around each use of the table. An unnamed AV needs no more than the caller's lock. */
static bool enter(struct zrndv_av *av)
{
	if (!av->log)
		return true;
	pthread_mutex_lock(&av->mutex);
	return catch_up(av);
}

static void leave(struct zrndv_av *av)
{
	if (av->log)
		pthread_mutex_unlock(&av->mutex);
}

static int log_insertion(struct zrndv_av *av, const struct zrndv_name *name, fi_addr_t *addr)
{
	int err = 0;

	zrndv_av_log_lock(av->log);
	if (!enter(av))
		err = -FI_ENOMEM;
	else if (av->count >= ZRNDV_AV_INSERTIONS_MAX ||
		 !zrndv_av_log_append(av->log,
				      &(struct zrndv_av_record){ *name, FI_ADDR_NOTAVAIL }))
		err = -FI_ENOSPC;
	else
		*addr = av->count;
	leave(av);
	zrndv_av_log_unlock(av->log);
	return err;
}

/* Another process may have been first. One removal for each insertion always fits in the log. */
static void log_removal(struct zrndv_av *av, fi_addr_t addr)
{
	zrndv_av_log_lock(av->log);
	if (zrndv_av_name(av, addr))
		zrndv_av_log_append(av->log, &(struct zrndv_av_record){ .removed = addr });
	zrndv_av_log_unlock(av->log);
}

int zrndv_av_add(struct zrndv_av *av, const struct zrndv_name *name, fi_addr_t *addr)
{
	av->version++;
	return av->log ? log_insertion(av, name, addr) : add_entry(av, name, addr);
}

void zrndv_av_remove(struct zrndv_av *av, fi_addr_t addr)
{
	if (av->log) {
		log_removal(av, addr);
		return;
	}
	unindex(av, av->entry[addr]);
	free(av->entry[addr]);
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
	tdestroy(av->by_port, free_nothing);
	tdestroy(av->by_token, free_nothing);
	for (size_t i = 0; i < av->count; i++)
		free(av->entry[i]);
	if (av->log)
		zrndv_av_log_close(av->log);
	free(av->map);
	free(av->free_addrs);
	free(av->entry);
}

static struct zrndv_av_entry *look_up(struct zrndv_av *av, fi_addr_t addr)
{
	struct zrndv_av_entry *entry;

	enter(av);
	entry = entry_at(av, addr);
	leave(av);
	return entry;
}

const struct zrndv_name *zrndv_av_name(struct zrndv_av *av, fi_addr_t addr)
{
	struct zrndv_av_entry *entry = look_up(av, addr);

	return entry ? &entry->name : NULL;
}

fi_addr_t zrndv_av_source(struct zrndv_av *av, fi_addr_t addr)
{
	struct zrndv_av_entry *entry = look_up(av, addr);

	return entry ? entry->source : FI_ADDR_NOTAVAIL;
}

bool zrndv_av_set_user_id(struct zrndv_av *av, fi_addr_t addr, fi_addr_t user_id)
{
	struct zrndv_av_entry *entry = look_up(av, addr);

	if (entry)
		entry->source = user_id;
	av->version++;
	return entry;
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

fi_addr_t zrndv_av_find(struct zrndv_av *av, const struct zrndv_name *name)
{
	struct zrndv_name bare = zrndv_name_make(&name->ip, name->port);
	fi_addr_t lowest = FI_ADDR_NOTAVAIL;

	enter(av);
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
	leave(av);
	return lowest;
}
