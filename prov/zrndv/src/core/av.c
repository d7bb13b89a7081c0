/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/av.h"

#include "core/ep.h"

int zrndv_av_add(struct zrndv_av *av, const struct zrndv_name *name, fi_addr_t *addr)
{
	struct zrndv_av_entry *entry;

	while (av->first_free < av->count && av->entry[av->first_free])
		av->first_free++;
	if (av->first_free == av->capacity) {
		struct zrndv_av_entry **grown = reallocarray(av->entry, 2 * av->capacity + 1,
							     sizeof(struct zrndv_av_entry *));

		if (!grown)
			return -FI_ENOMEM;
		av->entry = grown;
		av->capacity = 2 * av->capacity + 1;
	}
	entry = malloc(sizeof(*entry));
	if (!entry)
		return -FI_ENOMEM;
	*entry = (struct zrndv_av_entry){ .named.name = *name, .addr = av->first_free };
	if (zrndv_directory_add(&av->by_name, &entry->named)) {
		free(entry);
		return -FI_ENOMEM;
	}
	av->entry[entry->addr] = entry;
	av->count = zrndv_max(av->count, entry->addr + 1);
	av->version++;
	*addr = entry->addr;
	return 0;
}

int zrndv_av_remove(struct zrndv_av *av, fi_addr_t addr)
{
	struct zrndv_ep *ep;

	if (!zrndv_av_name(av, addr))
		return -FI_EINVAL;
	TAILQ_FOREACH(ep, &av->domain->endpoints, entry)
		if (ep->av == av)
			zrndv_vc_forget(ep, addr);
	zrndv_directory_remove(&av->by_name, &av->entry[addr]->named);
	free(av->entry[addr]);
	av->entry[addr] = NULL;
	av->first_free = zrndv_min(av->first_free, addr);
	av->version++;
	return 0;
}

void zrndv_av_clear(struct zrndv_av *av)
{
	for (fi_addr_t addr = 0; addr < av->count; addr++)
		zrndv_av_remove(av, addr);
	free(av->entry);
}

const struct zrndv_name *zrndv_av_name(const struct zrndv_av *av, fi_addr_t addr)
{
	return addr < av->count && av->entry[addr] ? &av->entry[addr]->named.name : NULL;
}

fi_addr_t zrndv_av_find(const struct zrndv_av *av, const struct zrndv_name *name)
{
	fi_addr_t lowest = FI_ADDR_NOTAVAIL;

	/* A name that is inserted again keeps the address by which the program knows it. */
	for (struct zrndv_named *named = zrndv_directory_find(av->by_name, name); named;
	     named = zrndv_directory_next(named, name))
		lowest = zrndv_min(lowest,
				   zrndv_container(named, struct zrndv_av_entry, named)->addr);
	return lowest;
}
