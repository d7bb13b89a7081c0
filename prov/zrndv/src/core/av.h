/* SPDX-License-Identifier: BSD-2-Clause */
/* An address vector: a table of names, which each endpoint mirrors with its connections. */
#ifndef ZRNDV_CORE_AV_H
#define ZRNDV_CORE_AV_H

#include <rdma/fi_domain.h>

#include "cm/name.h"

struct zrndv_av_entry {
	struct zrndv_name name;
	fi_addr_t addr;
};

struct zrndv_av {
	struct fid_av fid;
	struct zrndv_domain *domain;
	struct zrndv_av_entry **entry;
	size_t count, capacity;
	fi_addr_t
		*holes; /* a min-heap of the free indices below `count`, with room for `capacity` */
	size_t hole_count;
	/*
	 * Two tsearch(3) trees of all entries, ordered by address, port and index, and by address,
	 * port, token and index. In a hash table, the copies of one name would form a long chain.
	 */
	void *by_port, *by_token;
	uint64_t version; /* changes with every insertion and removal */
	size_t users;
	bool confined; /* see struct zrndv_domain_record */
};

/* Takes the lowest free index. */
int zrndv_av_add(struct zrndv_av *av, const struct zrndv_name *name, fi_addr_t *addr);
int zrndv_av_remove(struct zrndv_av *av, fi_addr_t addr);
/* Frees all that the AV holds. No endpoint is bound to it any more. */
void zrndv_av_clear(struct zrndv_av *av);

/* NULL if there is no such entry. */
const struct zrndv_name *zrndv_av_name(const struct zrndv_av *av, fi_addr_t addr);
/* The lowest index of an entry for which zrndv_name_same holds, or FI_ADDR_NOTAVAIL. */
fi_addr_t zrndv_av_find(const struct zrndv_av *av, const struct zrndv_name *name);

#endif
