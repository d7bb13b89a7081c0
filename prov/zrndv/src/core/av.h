/* SPDX-License-Identifier: BSD-2-Clause */
/* An address vector: a table of names, which each endpoint mirrors with its connections. */
#ifndef ZRNDV_CORE_AV_H
#define ZRNDV_CORE_AV_H

#include <rdma/fi_domain.h>

#include "cm/directory.h"

struct zrndv_av_entry {
	struct zrndv_named named;
	fi_addr_t addr;
};

struct zrndv_av {
	struct fid_av fid;
	struct zrndv_domain *domain;
	struct zrndv_av_entry **entry;
	size_t count, capacity;
	size_t first_free; /* none lies below it */
	struct zrndv_named *by_name;
	uint64_t version; /* changes with every insertion and removal */
	size_t users;
};

/* Takes the lowest free index. */
int zrndv_av_add(struct zrndv_av *av, const struct zrndv_name *name, fi_addr_t *addr);
int zrndv_av_remove(struct zrndv_av *av, fi_addr_t addr);
void zrndv_av_clear(struct zrndv_av *av);

/* NULL if there is no such entry. */
const struct zrndv_name *zrndv_av_name(const struct zrndv_av *av, fi_addr_t addr);
fi_addr_t zrndv_av_find(const struct zrndv_av *av, const struct zrndv_name *name);

#endif
