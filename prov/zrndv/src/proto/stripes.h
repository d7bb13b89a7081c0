/* SPDX-License-Identifier: BSD-2-Clause */
/* What a VC knows of its rails, for all its transfers together: their speeds, and their frames. */
#ifndef ZRNDV_PROTO_STRIPES_H
#define ZRNDV_PROTO_STRIPES_H

#include "core/vc.h"
#include "proto/rail_share.h"

/* The most DATA frames on one rail that may await their RECEIPT. It is part of the wire format. */
enum { ZRNDV_STRIPES_MAX = 32 };

/* A stripe is one such frame. `id` and `peer_id` are those of its transfer, which may have ended.
 */
struct zrndv_stripe {
	uint64_t id, peer_id;
	size_t from, to;
	uint64_t sent_at;
};

/* Oldest first, which is the order in which a rail delivers them. */
struct zrndv_stripe_queue {
	size_t first, count;
	struct zrndv_stripe stripe[ZRNDV_STRIPES_MAX];
};

struct zrndv_stripes {
	struct zrndv_rail_speed pushing[ZRNDV_RAILS_MAX], pulling[ZRNDV_RAILS_MAX];
	struct zrndv_stripe_queue queue[ZRNDV_RAILS_MAX];
};

static inline struct zrndv_stripe *zrndv_stripe_at(struct zrndv_stripe_queue *queue, size_t i)
{
	return &queue->stripe[(queue->first + i) % ZRNDV_STRIPES_MAX];
}

/* Makes vc->stripes if need be. It is NULL if there is no memory. */
static inline struct zrndv_stripes *zrndv_stripes_of(struct zrndv_vc *vc)
{
	if (!vc->stripes)
		vc->stripes = calloc(1, sizeof(*vc->stripes));
	return vc->stripes;
}

/* A bit for each of the peer's rails that is up and has not failed. */
static inline unsigned int zrndv_rails_up(const struct zrndv_peer *peer)
{
	unsigned int rails = 0;

	for (size_t rail = 0; rail < ZRNDV_RAILS_MAX; rail++) {
		const struct zrndv_link *link = zrndv_peer_rail(peer, rail);

		if (link && !link->err)
			rails |= 1U << rail;
	}
	return rails;
}

static inline bool zrndv_has_bulk_rail(const struct zrndv_peer *peer)
{
	return zrndv_rails_up(peer) > 1;
}

/* The speeds that a get or a put bears on. */
static inline struct zrndv_rail_speed *zrndv_speeds_for(struct zrndv_stripes *stripes,
							enum zrndv_segment_kind kind)
{
	return kind == ZRNDV_SEGMENT_GET ? stripes->pulling : stripes->pushing;
}

#endif
