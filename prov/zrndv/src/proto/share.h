/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shares. Two cores often move a long read or write faster than one. So while the target polls, the
 * initiator may offer it the last bytes, its share, and move as many of the first itself. A
 * selector learns whether that pays. The offer is a short frame with a remote key, which the target
 * serves at once or not at all. It can therefore be recalled, like any short read or write.
 *
 * The request is in flight until the share has ended, which it learns as if from its NIC.
 */
#ifndef ZRNDV_PROTO_SHARE_H
#define ZRNDV_PROTO_SHARE_H

#include "core/context.h"
#include "proto/wire.h"

struct zrndv_share {
	uint64_t number; /* of the frame */
	size_t len;
	struct iovec iov[ZRNDV_IOV_MAX];
	struct zrndv_memh memh;
};

/* ---- At the initiator ---- */

/* For a shorter operation, the offer and the trials cost more than the target could save. */
#define ZRNDV_SHARED_FROM (128 * ZRNDV_KIB)

static inline bool zrndv_share_is_possible(struct zrndv_vc *vc, size_t len)
{
	struct zrndv_link *link = vc->peer.tx;

	return len >= ZRNDV_SHARED_FROM && link->direct == ZRNDV_DIRECT_BY_TABLE && link->can_get &&
	       !vc->direct.shares_fail && link->ops->peer_polls && link->ops->peer_polls(link);
}

/* Whether the first operation of the send queue, which is going directly, should offer a share. */
bool zrndv_share_is_due(struct zrndv_request *request);
/* Offers its last bytes, and sets op.direct.share. If that fails, it leaves no trace. */
void zrndv_share_offer(struct zrndv_request *request);
/* Ends the target's access to our buffer, and frees the share. */
void zrndv_share_free(struct zrndv_request *request);
/* The offer of this number has been recalled. */
void zrndv_share_recalled(struct zrndv_vc *vc, uint64_t number);
int zrndv_share_on_done(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* ---- At the target ---- */

/* Moves the share from or to `span`, unless there is a `refusal`, and answers. */
void zrndv_share_serve(struct zrndv_vc *vc, const struct zrndv_frame *frame,
		       const struct zrndv_span *span, int refusal);

#endif
