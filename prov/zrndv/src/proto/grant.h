/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Grants: how a peer comes by the right to read and write our regions directly, and loses it.
 *
 * A link that works by table needs no frame: its NIC is told where the region table is. On one that
 * works by grant, the first read or write with a key has ZRNDV_WANT_GRANT. The target sends a GRANT
 * ahead of its answer, or nothing if it cannot. When the region closes it sends a GRANT with
 * ZRNDV_REVOKED. That only spares the peer a failure, since the NIC has ended the access already.
 */
#ifndef ZRNDV_PROTO_GRANT_H
#define ZRNDV_PROTO_GRANT_H

#include "core/context.h"
#include "proto/wire.h"

/* What we know of one of the peer's regions. */
struct zrndv_grant {
	uint64_t key;
	uint64_t first, len;
	unsigned int access; /* ZRNDV_PEER_GETS and ZRNDV_PEER_PUTS; 0 if we have only asked */
	enum zrndv_transport transport;
	struct zrndv_rkey rkey;
	/* A refusal may not last. So we ask again after `pause` operations, and double that. */
	uint64_t asked_at, pause;
	UT_hash_handle hh;
};

/* A user who names a mover gets that mover, for RMA too. */
static inline bool zrndv_direct_is_allowed(const struct zrndv_worker *worker)
{
	return worker->params.mover == ZRNDV_MOVER_AUTO;
}

/* ---- At the initiator ---- */

/* Whether an error of a direct operation is the target's refusal, which frames would only repeat.
 */
static inline bool zrndv_is_verdict(int err)
{
	return err == -FI_EKEYREJECTED || err == -FI_EACCES;
}

/* The `direct` of the VC's link, once *io has been told where the range is. */
int zrndv_grant_direct(struct zrndv_vc *vc, const struct fi_rma_iov *range,
		       struct zrndv_direct_io *io, struct zrndv_nic_work *work);
/* If one of several ranges is refused no byte may move, so this checks them all beforehand. */
int zrndv_grant_check(struct zrndv_vc *vc, const struct fi_rma_iov *range, size_t ranges,
		      bool write);

/* The grant that allows this on the VC's present link, or NULL. */
const struct zrndv_grant *zrndv_grant_find(struct zrndv_vc *vc, const struct fi_rma_iov *range,
					   bool write);
/* Whether a read or a write that goes in frames is to have ZRNDV_WANT_GRANT. */
bool zrndv_grant_is_wanted(struct zrndv_vc *vc, const struct zrndv_op *op);
/* It has been sent with that flag. */
void zrndv_grant_expect(struct zrndv_vc *vc, const struct zrndv_op *op);
void zrndv_grant_drop(struct zrndv_vc *vc, uint64_t key);
int zrndv_grant_on_frame(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* ---- At the target ---- */

/* Tells the VC's link what the peer may do directly. Call it when the link or that changes. */
void zrndv_grant_publish(struct zrndv_vc *vc);
/* Answers ZRNDV_WANT_GRANT. */
void zrndv_grant_answer(struct zrndv_vc *vc, const struct zrndv_frame *frame);
/* Ends direct access to the region through this worker, as far as the region table says. */
void zrndv_grant_withdraw(struct zrndv_worker *worker, struct zrndv_region *region);
/* A counter has been bound to a receive context of the worker, and must see every operation. */
void zrndv_grant_review(struct zrndv_worker *worker);

/* The connection has ended: forgets the grants of both directions. */
void zrndv_grant_reset(struct zrndv_vc *vc);

#endif
