/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Credit: the flow control that bounds what a peer can make this endpoint hold.
 *
 * Every operation has a charge, which is no less than the memory that it may occupy at its
 * receiver: as an unexpected message, a queued reply, an RMA in progress or a completion. Both
 * sides add up the charges since the connection began. A CREDIT frame gives the sender two limits
 * on that sum:
 *
 *	limit        an operation may start while the sum is below it
 *	eager limit  a medium message, or the eager part of a long one, must fit below it; else the
 *	             message goes by rendezvous. So this one saves memory, and holds no message back
 *
 * The receiver keeps the limit one window ahead of the sum. While its memory budget is spent
 * (core/budget.h), it takes from a peer's window whatever that peer has added since. So a peer
 * that floods runs out of credit, and one whose operations leave nothing behind never does.
 */
#ifndef ZRNDV_PROTO_CREDIT_H
#define ZRNDV_PROTO_CREDIT_H

#include "core/context.h"
#include "proto/wire.h"

/* For a new connection, and for one that has ended. */
void zrndv_credit_reset(struct zrndv_vc *vc);

/* ---- The sender's side ---- */

/* The most bytes of a medium or long message that may go now without waiting for a CTS. */
size_t zrndv_credit_eager_room(const struct zrndv_vc *vc);

int zrndv_credit_on_frame(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* ---- The receiver's side ---- */

/* Whether the peer had credit for a medium or long message with so many eager bytes. */
bool zrndv_credit_allows_eager(const struct zrndv_vc *vc, size_t bytes);

/* Grants more credit if that is due. -EPROTO if the last operation, of this charge, had none. */
int zrndv_credit_review(struct zrndv_vc *vc, size_t charge);

/* Counts an operation that has been taken in. */
ZRNDV_INLINE int zrndv_credit_charge(struct zrndv_vc *vc, size_t charge)
{
	struct zrndv_credit *credit = &vc->credit;

	credit->received += charge;
	return zrndv_likely(credit->received < credit->review_at) ? 0 :
								    zrndv_credit_review(vc, charge);
}

/* A long message has come: the next review considers its sender for a larger window. */
void zrndv_credit_note_long_message(struct zrndv_vc *vc, size_t eager_bytes);

/*
 * Gives back memory that was taken by zrndv_budget_hold, and credit with it if the peer lacks it.
 */
void zrndv_credit_release(struct zrndv_vc *vc, size_t bytes);

/*
 * For a closing endpoint, which drops what comes. A peer that is closing too may be waiting for
 * credit for its last injected messages, so it gets all that it could want.
 */
void zrndv_credit_waive(struct zrndv_vc *vc);

/* Grants credit to each throttled peer for which there is room again. */
void zrndv_credit_resume(struct zrndv_rx_ctx *rx);

#endif
