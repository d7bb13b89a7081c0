/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The state machine of a transfer's receiver: a long message that arrives, a peer's long write, or
 * our own long read. Once it has a buffer it chooses the mover, and it ends when no byte is
 * missing. proto/transfer.h has the diagram, and payload.c stores the bytes that frames bring.
 */
#ifndef ZRNDV_PROTO_RECEIVER_H
#define ZRNDV_PROTO_RECEIVER_H

#include "proto/transfer.h"

/* Begins a transfer for the peer's long SEND or WRITE, in ZRNDV_RECV_UNMATCHED. */
void zrndv_receiver_begin(struct zrndv_transfer *transfer, struct zrndv_vc *vc,
			  const struct zrndv_frame *frame);

/*
 * The transfer has its final buffer, and any eager bytes that came before are in it. This chooses
 * and starts the mover for the rest. The transfer may end at once.
 */
void zrndv_receiver_start(struct zrndv_transfer *transfer);

/* Makes whatever transition is due, after bytes have come or a segment has been retired. */
void zrndv_receiver_advance(struct zrndv_transfer *transfer);
/* The same for a retired segment, after which there is room for another get. */
void zrndv_receiver_resume(struct zrndv_transfer *transfer);

/* The turn of a VC's runnable receivers. */
enum zrndv_status zrndv_receivers_serve(struct zrndv_vc *vc, ssize_t *quota);

int zrndv_receiver_on_read_rts(struct zrndv_vc *vc, const struct zrndv_frame *frame);

#endif
