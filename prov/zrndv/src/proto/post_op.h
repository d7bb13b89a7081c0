/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posting a send, an RMA or an atomic: by the short cut if it is open, and else by the send queue.
 */
#ifndef ZRNDV_PROTO_POST_OP_H
#define ZRNDV_PROTO_POST_OP_H

#include "nic/inline.h"
#include "proto/short.h"

/* Posts any operation. -FI_EAGAIN, like any other error, leaves no trace. */
int zrndv_post_op(struct zrndv_tx_ctx *tx, const struct zrndv_op *op);

/* Sends the frames that FI_MORE has held back. */
void zrndv_post_op_end_batch(struct zrndv_tx_ctx *tx);

/* The short cut over the inline NIC. False, with no trace, if the operation needs zrndv_post_op. */
ZRNDV_INLINE bool zrndv_post_op_inline(struct zrndv_worker *worker, struct zrndv_tx_ctx *tx,
				       const struct zrndv_op *op)
{
	struct zrndv_vc *vc = zrndv_vc_known(worker, op->dest);

	assert(zrndv_worker_is_locked(worker));
	return zrndv_likely(vc && zrndv_short_cut_is_open(tx, vc, op) &&
			    (!(op->kind & FI_RMA) || vc->direct.inline_open) &&
			    vc->peer.tx->transport == ZRNDV_INLINE_TRANSPORT &&
			    zrndv_short_cut(worker, tx, vc, op, zrndv_inline_nic_send, 0));
}

#endif
