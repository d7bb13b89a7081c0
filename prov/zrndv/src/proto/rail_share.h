/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How fast each of a peer's rails has been, and from that each rail's share of a transfer.
 *
 * A rail's backlog is the bytes that it has been given and is not known to have delivered. Its
 * share of the bytes that are left is what would let all rails finish at the same moment. So a slow
 * rail gets less, and nothing at all once the others would be done before it.
 */
#ifndef ZRNDV_PROTO_RAIL_SHARE_H
#define ZRNDV_PROTO_RAIL_SHARE_H

#include "cm/peer.h"

/* One direction of one rail. All zero is a rail of which nothing is known. */
struct zrndv_rail_speed {
	size_t backlog;
	uint64_t bytes, time; /* what it has lately delivered, and for how long that kept it busy */
	uint64_t delivered_at;
	uint64_t jumped_at;	    /* when the estimate last doubled or halved at a stroke */
	unsigned int confirmations; /* the deliveries that began since */
};

/* The fewest bytes that are worth giving to a rail, unless they are a transfer's last. */
static inline size_t zrndv_share_min(const struct zrndv_link *link)
{
	return zrndv_min(link->segment, 64 * ZRNDV_KIB);
}

/* Whether so many bytes are worth spreading over several rails. */
static inline bool zrndv_share_is_worthwhile(const struct zrndv_link *link, size_t len)
{
	return len >= 4 * zrndv_share_min(link);
}

/* The rail has delivered `len` bytes of its backlog, which it was given at the time `given_at`. */
void zrndv_rail_delivered(struct zrndv_rail_speed *speed, size_t len, uint64_t given_at,
			  uint64_t now);

/* The part of `len` that `rail` would move while it and `other` moved all of it. */
size_t zrndv_rail_part(const struct zrndv_rail_speed speed[ZRNDV_RAILS_MAX], size_t rail,
		       size_t other, size_t len);

/*
 * How many of the `left` bytes the rail may be given now: none, all, or at least `least`. `rails`
 * has a bit for each rail that could take them. One of those always gets some, once its backlog
 * has fallen.
 */
size_t zrndv_rail_share(const struct zrndv_rail_speed speed[ZRNDV_RAILS_MAX], unsigned int rails,
			size_t rail, size_t left, size_t least, uint64_t now);

#endif
