/* SPDX-License-Identifier: BSD-2-Clause */
/* A user's buffer as the device sees it: a run of registered pieces. */
#ifndef ZRNDV_NIC_VERBS_MEMH_H
#define ZRNDV_NIC_VERBS_MEMH_H

#include "base/hash.h"
#include "nic/verbs/port.h"

/* Among several IOVs, those up to this size share one pack buffer and are not registered. */
enum { ZRNDV_PACK_IOV_MAX = 1024, ZRNDV_PACK_SIZE = ZRNDV_IOV_MAX * ZRNDV_PACK_IOV_MAX };

/* RC sends these to the peer, with a remote key. */
struct zrndv_verbs_extent {
	uint64_t address, len;
	uint32_t key, unused;
};

_Static_assert(sizeof(struct zrndv_verbs_extent[ZRNDV_IOV_MAX]) == 192, "part of the wire format");

struct zrndv_verbs_memh {
	struct zrndv_verbs_link *link;
	struct zrndv_span span;
	unsigned int access; /* enum zrndv_access */
	size_t count;
	struct zrndv_verbs_extent extent[ZRNDV_IOV_MAX];
	struct zrndv_mr_entry *mr_entry[ZRNDV_IOV_MAX]; /* NULL for a piece of `pack` */
	struct zrndv_verbs_buf *pack;

	/* UD */
	uint64_t rkey;
	uint32_t last_send; /* the number of the last work request that reads it */
	UT_hash_handle hh;
};

/* Sets common->handle. With `remote_keys`, the device lets the peer at it as `access` says. */
int zrndv_verbs_mem_reg(struct zrndv_verbs_link *link, const struct zrndv_span *span,
			unsigned int access, bool remote_keys, struct zrndv_memh *common);
void zrndv_verbs_mem_dereg(struct zrndv_verbs_memh *memh, bool may_keep);

/* Describes *len bytes from `offset`, or fewer if they need more than `max` entries. */
int zrndv_verbs_memh_sges(const struct zrndv_verbs_memh *memh, size_t offset, size_t *len,
			  struct ibv_sge *sge, int max);
/* The device has written these bytes: copies those in the pack buffer to their places. */
void zrndv_verbs_memh_unpack(const struct zrndv_verbs_memh *memh, size_t offset, size_t len);

#endif
