/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Unexpected messages: those that arrive before their receive. A short one is kept whole. A long
 * one keeps its transfer, in ZRNDV_RECV_UNMATCHED, with a buffer of ours for its eager bytes.
 */
#ifndef ZRNDV_PROTO_UNEXPECTED_H
#define ZRNDV_PROTO_UNEXPECTED_H

#include "proto/receive.h"
#include "proto/wire.h"

/* Each adds a message to the unexpected queue, or returns -FI_ENOMEM and changes nothing. */
int zrndv_unexpected_add_short(struct zrndv_vc *vc, const struct zrndv_envelope *envelope,
			       const void *payload);
/* This one begins the `transfer`. */
int zrndv_unexpected_add_long(struct zrndv_vc *vc, const struct zrndv_envelope *envelope,
			      const struct zrndv_frame *frame, struct zrndv_transfer *transfer);

static inline struct zrndv_envelope
zrndv_unexpected_envelope(const struct zrndv_unexpected *message)
{
	return (struct zrndv_envelope){ message->tag, message->data, message->len, message->tagged,
					message->has_data };
}

/* These two take a message that has left the queue, and free it. The receive has been matched. */
void zrndv_unexpected_deliver(struct zrndv_unexpected *message, struct zrndv_request *receive);
void zrndv_unexpected_discard(struct zrndv_unexpected *message);

/* Takes a message out of the queue, and discards it. */
void zrndv_unexpected_withdraw(struct zrndv_unexpected *message);

/* The message's sender is lost, but all its bytes have come. It no longer needs its transfer. */
void zrndv_unexpected_keep_whole(struct zrndv_transfer *transfer);

/*
 * A message whose transfer has failed stays in the queue and fails its receive, which would
 * otherwise get a later message in its place. This drops those of a lost peer that no whole message
 * follows.
 */
void zrndv_unexpected_drop_broken(struct zrndv_vc *vc);

/* For closing, once no transfer is left. */
void zrndv_unexpected_drop_all(struct zrndv_rx_ctx *rx);

#endif
