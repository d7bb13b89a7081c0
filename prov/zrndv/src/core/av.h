/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An address vector (AV): the table from an fi_addr_t, which is an index, to an endpoint's name,
 * and the search from a name back to its index. It holds no connections: each worker that is bound
 * to it keeps a table of VCs with the same indexes (core/vc.c). api/av.c has libfabric's calls.
 */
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
	struct zrndv_av_entry **entry; /* by fi_addr_t; NULL where an address has been removed */
	size_t count, capacity;	       /* no index from `count` upward has ever been used */
	/* A min-heap of the removed indexes, since libfabric reuses the lowest first. */
	fi_addr_t *free_addrs;
	size_t free_count;
	/*
	 * Two tsearch(3) trees of all entries, for zrndv_av_find. One is ordered by IP address,
	 * port and index; the other by IP address, port, token and index. A program may insert one
	 * name many times, which in a hash table would make a long chain.
	 */
	void *by_port, *by_token;
	uint64_t version;	      /* grows with every change, so that look-ups can be cached */
	size_t users;		      /* the endpoints that are bound to it */
	unsigned int rx_ctx_bits;     /* the top bits of an fi_addr_t that name a receive context */
	bool remote_comm_on_loopback; /* see struct zrndv_domain_record */
};

/* Inserts a name at the lowest free index, which it stores in *addr. 0 or -FI_ENOMEM. */
int zrndv_av_add(struct zrndv_av *av, const struct zrndv_name *name, fi_addr_t *addr);
/* The entry must exist, and every bound worker must have forgotten it (zrndv_vc_forget). */
void zrndv_av_remove(struct zrndv_av *av, fi_addr_t addr);
/* Frees all that the AV holds. No endpoint may be bound to it any more. */
void zrndv_av_clear(struct zrndv_av *av);

/* NULL if there is no such entry. */
const struct zrndv_name *zrndv_av_name(const struct zrndv_av *av, fi_addr_t addr);
/* The lowest index of an entry for which zrndv_name_same holds, or FI_ADDR_NOTAVAIL. */
fi_addr_t zrndv_av_find(const struct zrndv_av *av, const struct zrndv_name *name);

#endif
