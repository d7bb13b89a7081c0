/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes stripes, segments and registrations back from a rail that has failed. */
#include "proto/rail_loss.h"

#include "proto/receiver.h"
#include "proto/segment.h"
#include "proto/sender.h"
#include "proto/stripe.h"
#include "proto/stripes.h"

static void leave_rail(struct zrndv_transfer *transfer, struct zrndv_link *link)
{
	struct zrndv_registration *registration = zrndv_transfer_registration(transfer, link->rail);

	/* If the rail comes back, the peer's rkey for it will be one of the old link's. */
	transfer->failed_rails |= 1U << link->rail;
	for (size_t i = 0; i < zrndv_transfer_segments(transfer); i++) {
		struct zrndv_segment *segment = zrndv_transfer_segment(transfer, i);

		if (!segment->work.pending || segment->link != link)
			continue;
		link->ops->abort(link, &segment->work);
		zrndv_segment_retire(segment, link->err);
	}
	if (registration) {
		link->ops->mem_dereg(link, &registration->memh);
		registration->link = NULL;
	}
	if (zrndv_transfer_is_sender(transfer)) {
		transfer->send.run_at[link->rail] = SIZE_MAX;
		zrndv_sender_advance(transfer);
	} else if (transfer->state > ZRNDV_RECV_UNMATCHED) {
		zrndv_receiver_resume(transfer);
	}
}

void zrndv_rail_lost(struct zrndv_peer *peer, struct zrndv_link *link)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);
	const struct zrndv_pool *pool = &vc->worker->transfers;

	assert(link->rail && link->err && !zrndv_peer_rail(peer, link->rail));
	if (vc->stripes)
		zrndv_stripe_take_back(vc, link->rail);
	/* A VC has no one list of its transfers, and rails fail too seldom to be worth one. */
	for (uint32_t i = 0; i < pool->table_size * ZRNDV_SLAB_ITEMS; i++) {
		struct zrndv_transfer *transfer = zrndv_pool_at(pool, i);

		if (transfer && transfer->id && transfer->vc == vc)
			leave_rail(transfer, link);
	}
	if (vc->stripes)
		vc->stripes->pushing[link->rail] = vc->stripes->pulling[link->rail] =
			(struct zrndv_rail_speed){ 0 };
}
