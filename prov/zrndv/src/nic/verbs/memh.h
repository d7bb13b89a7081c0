/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The verbs NIC's memory handle, which zrndv_memh.handle points to. It describes a transfer's
 * buffer to the device as a run of extents. An extent is either one IOV, registered through the
 * cache, or several small IOVs that are copied to or from a pack buffer.
 */
#ifndef ZRNDV_NIC_VERBS_MEMH_H
#define ZRNDV_NIC_VERBS_MEMH_H

#include "base/hash.h"
#include "nic/verbs/port.h"

/* In a buffer of several IOVs, those up to this size are packed rather than registered. */
enum { ZRNDV_PACK_IOV_MAX = 1024, ZRNDV_PACK_SIZE = ZRNDV_IOV_MAX * ZRNDV_PACK_IOV_MAX };

/* An access bit: register the buffer even if a copy would be faster, since there is no other way.
 */
enum { ZRNDV_VERBS_ALWAYS = 1 << 16 };

/* `key` is an lkey. What an RC peer is told of an extent is a zrndv_rc_extent. */
struct zrndv_verbs_extent {
	uint64_t address, len;
	uint32_t key, unused;
};

_Static_assert(sizeof(struct zrndv_verbs_extent[ZRNDV_IOV_MAX]) == 192, "part of the wire format");

struct zrndv_verbs_memh {
	struct zrndv_verbs_link *link;
	struct zrndv_span span;
	unsigned int access; /* enum zrndv_access */
	size_t count;	     /* of extents */
	struct zrndv_verbs_extent extent[ZRNDV_IOV_MAX];
	struct zrndv_mr_entry *mr_entry[ZRNDV_IOV_MAX]; /* NULL for an extent in `pack` */
	struct zrndv_verbs_buf *pack;			/* NULL if no IOV is packed */

	/* Only for a buffer that a UD peer may get. */
	uint64_t rkey;	    /* its key in zrndv_ud.exposed; 0 if it is not there */
	uint32_t last_send; /* the number of the last work request that reads it */
	UT_hash_handle hh;
};

/* A link's rendezvous threshold: `usual`, or more if registrations cannot be cached. */
size_t zrndv_verbs_threshold(const struct zrndv_verbs_port *port, size_t usual);

/*
 * Makes a memh and sets nic_memh->handle. With `remote_keys` (RC), the peer's device may read or
 * write the buffer as `access` says. If zrndv chooses the mover, it declines a buffer that is
 * short and whose registration could not be cached.
 */
int zrndv_verbs_mem_reg(struct zrndv_verbs_link *link, const struct zrndv_span *span,
			unsigned int access, bool remote_keys, struct zrndv_memh *nic_memh);
/* Frees the memh. Without `may_keep`, its registrations also leave the cache. */
void zrndv_verbs_mem_dereg(struct zrndv_verbs_memh *memh, bool may_keep);

/*
 * Fills in at most `max` SGEs for *len bytes from `offset`, and returns how many. If they cannot
 * hold all those bytes, it lowers *len.
 */
int zrndv_verbs_memh_sges(const struct zrndv_verbs_memh *memh, size_t offset, size_t *len,
			  struct ibv_sge *sge, int max);
/* After the device has written these bytes, copies those in the pack buffer to their IOVs. */
void zrndv_verbs_memh_unpack(const struct zrndv_verbs_memh *memh, size_t offset, size_t len);

#endif
