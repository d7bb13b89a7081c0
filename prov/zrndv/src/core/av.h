/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An address vector (AV): the table from an fi_addr_t, which is an index, to an endpoint's name,
 * and the search from a name back to its index. It holds no connections: each worker that is bound
 * to it keeps a table of VCs with the same indexes (core/vc.c). api/av.c has libfabric's calls.
 *
 * The table of a named AV is a replay of the log that its processes share (core/av_log.h). It never
 * uses an index twice, since another process may still have a VC under the old one.
 */
#ifndef ZRNDV_CORE_AV_H
#define ZRNDV_CORE_AV_H

#include <rdma/fi_domain.h>

#include "core/av_log.h"

struct zrndv_av_entry {
	struct zrndv_name name;
	fi_addr_t addr;
	fi_addr_t source; /* what completions report for it: `addr`, or the program's user ID */
	bool removed;	  /* a named AV keeps such an entry, since a data call may be reading it */
};

struct zrndv_av {
	struct fid_av fid;
	struct zrndv_domain *domain;
	struct zrndv_av_entry **entry; /* by fi_addr_t; NULL where an address has been removed */
	size_t count;		       /* no index from here upward has ever been used */
	_Atomic size_t capacity;
	/* A min-heap of the removed indexes, since libfabric reuses the lowest first. */
	fi_addr_t *free_addrs;
	size_t free_count;
	/*
	 * Two tsearch(3) trees of all entries, for zrndv_av_find. One is ordered by IP address,
	 * port and index; the other by IP address, port, token and index. A program may insert one
	 * name many times, which in a hash table would make a long chain.
	 */
	void *by_port, *by_token;
	uint64_t version;	      /* see zrndv_av_version */
	size_t users;		      /* the endpoints that are bound to it */
	unsigned int rx_ctx_bits;     /* the top bits of an fi_addr_t that name a receive context */
	bool remote_comm_on_loopback; /* see struct zrndv_domain_record */
	bool has_user_ids;	      /* it was opened with FI_AV_USER_ID */

	/* The rest is for a named AV. A data call may have to replay, so `mutex` guards the table.
	 */
	struct zrndv_av_log *log;
	uint64_t replayed;
	pthread_mutex_t mutex;
	bool read_only;
	fi_addr_t *map; /* what fi_av_attr's map_addr points to */
};

/* Inserts a name at the lowest free index, which it stores in *addr. -FI_ENOMEM or -FI_ENOSPC. */
int zrndv_av_add(struct zrndv_av *av, const struct zrndv_name *name, fi_addr_t *addr);
/* The entry has existed, and every bound worker must have forgotten it (zrndv_vc_forget). */
void zrndv_av_remove(struct zrndv_av *av, fi_addr_t addr);
/* Frees all that the AV holds. No endpoint may be bound to it any more. */
void zrndv_av_clear(struct zrndv_av *av);

/* NULL if there is no such entry. */
const struct zrndv_name *zrndv_av_name(struct zrndv_av *av, fi_addr_t addr);
/* The lowest index of an entry for which zrndv_name_same holds, or FI_ADDR_NOTAVAIL. */
fi_addr_t zrndv_av_find(struct zrndv_av *av, const struct zrndv_name *name);

/* What completions report for this index: its user ID if it has one, and else the index itself. */
fi_addr_t zrndv_av_source(struct zrndv_av *av, fi_addr_t addr);
/* False if there is no such entry. */
bool zrndv_av_set_user_id(struct zrndv_av *av, fi_addr_t addr, fi_addr_t user_id);

/* It grows with every change, by any process, so that look-ups can be cached. */
static inline uint64_t zrndv_av_version(const struct zrndv_av *av)
{
	return av->version + (zrndv_unlikely(av->log) ? zrndv_av_log_length(av->log) : 0);
}

#endif
