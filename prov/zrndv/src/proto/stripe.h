/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Striping a transfer's DATA frames over several rails. (proto/segment.c spreads gets and puts.)
 *
 * The receiver answers each frame with a RECEIPT, by rail 0. From the receipts the sender learns
 * how fast each rail is, and which bytes a rail that fails may have lost. It sends those again, and
 * the receiver stores only what it still misses. So the sender keeps its buffer until the FIN.
 */
#ifndef ZRNDV_PROTO_STRIPE_H
#define ZRNDV_PROTO_STRIPE_H

#include "proto/transfer.h"

/* At the receiver: whether to let the sender stripe the bytes that a CTS is about to ask for. */
bool zrndv_stripe_is_wanted(const struct zrndv_transfer *transfer);
/* At either end: the CTS has said so. */
void zrndv_stripe_begin(struct zrndv_transfer *transfer);

/* The `push` of the copy mover, for a striped transfer whose VC has `stripes`. */
enum zrndv_status zrndv_stripe_push(struct zrndv_transfer *transfer, ssize_t *quota);

/* Whether a frame with this header is a stripe, which is all that a bulk rail may carry. */
static inline bool zrndv_stripe_is_header(const struct zrndv_header *header)
{
	return header->opcode == ZRNDV_FRAME_DATA && header->flags & ZRNDV_WANT_RECEIPT;
}

/* The frame that the link is delivering has come whole. */
void zrndv_stripe_send_receipt(struct zrndv_link *link);
int zrndv_stripe_on_receipt(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* A rail has failed: puts the bytes that have no receipt back into their transfers' `to_push`. */
void zrndv_stripe_take_back(struct zrndv_vc *vc, size_t rail);

#endif
