/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/av.h"

#include <search.h>

#include "core/worker.h"

static void push_hole(struct zrndv_av *av, fi_addr_t addr)
{
	size_t at = av->hole_count++;

	for (; at && av->holes[(at - 1) / 2] > addr; at = (at - 1) / 2)
		av->holes[at] = av->holes[(at - 1) / 2];
	av->holes[at] = addr;
}

static void pop_hole(struct zrndv_av *av)
{
	fi_addr_t last = av->holes[--av->hole_count];
	size_t at = 0;

	for (size_t child = 1; child < av->hole_count; at = child, child = 2 * child + 1) {
		child += child + 1 < av->hole_count && av->holes[child + 1] < av->holes[child];
		if (last < av->holes[child])
			break;
		av->holes[at] = av->holes[child];
	}
	av->holes[at] = last;
}

/* The heap grows with the table, so that a removal cannot fail. */
static bool grow(struct zrndv_av *av)
{
	size_t capacity = 2 * av->capacity + 1;
	fi_addr_t *holes = reallocarray(av->holes, capacity, sizeof(*holes));
	struct zrndv_av_entry **entry;

	if (!holes)
		return false;
	av->holes = holes;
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
	fi_addr_t lowest = av->hole_count ? av->holes[0] : av->count;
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
	av->entry[lowest] = entry;
	if (av->hole_count)
		pop_hole(av);
	else
		av->count++;
	av->version++;
	*addr = lowest;
	return 0;
}

int zrndv_av_remove(struct zrndv_av *av, fi_addr_t addr)
{
	struct zrndv_worker *worker;

	if (!zrndv_av_name(av, addr))
		return -FI_EINVAL;
	TAILQ_FOREACH(worker, &av->domain->workers, entry)
		if (worker->av == av)
			zrndv_vc_forget(worker, addr);
	free_entry(av, av->entry[addr]);
	av->entry[addr] = NULL;
	push_hole(av, addr);
	av->version++;
	return 0;
}

static void keep_entry(void *entry)
{
}

void zrndv_av_clear(struct zrndv_av *av)
{
	tdestroy(av->by_port, keep_entry);
	tdestroy(av->by_token, free);
	free(av->holes);
	free(av->entry);
}

const struct zrndv_name *zrndv_av_name(const struct zrndv_av *av, fi_addr_t addr)
{
	return addr < av->count && av->entry[addr] ? &av->entry[addr]->name : NULL;
}

struct descent {
	const struct zrndv_name *name;
	bool with_token;
	fi_addr_t *lowest;
};

/* tfind has no lower bound. Turning left at every match leads it past the first of them. */
static int note_match(const void *key, const void *item)
{
	const struct descent *descent = key;
	const struct zrndv_av_entry *entry = item;
	int order = compare_names(descent->name, &entry->name, descent->with_token);

	if (order)
		return order;
	*descent->lowest = zrndv_min(*descent->lowest, entry->addr);
	return -1;
}

fi_addr_t zrndv_av_find(const struct zrndv_av *av, const struct zrndv_name *name)
{
	struct zrndv_name bare = zrndv_name_make(&name->ip, name->port);
	fi_addr_t lowest = FI_ADDR_NOTAVAIL;

	if (zrndv_name_has_token(name)) {
		tfind(&(struct descent){ name, true, &lowest }, &av->by_token, note_match);
		tfind(&(struct descent){ &bare, true, &lowest }, &av->by_token, note_match);
	} else {
		tfind(&(struct descent){ name, false, &lowest }, &av->by_port, note_match);
	}
	return lowest;
}
