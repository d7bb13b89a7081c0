/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages that have no receive yet. A long one is a sink, with a buffer of ours for its head. */
#ifndef ZRNDV_PROTO_UNEXPECTED_H
#define ZRNDV_PROTO_UNEXPECTED_H

#include "proto/receive.h"

/* Each returns -FI_ENOMEM if there is no memory. */
int zrndv_unexpected_keep_short(struct zrndv_vc *vc, const struct zrndv_frame *frame,
				const struct zrndv_envelope *envelope);
int zrndv_unexpected_keep_long(struct zrndv_vc *vc, const struct zrndv_frame *frame,
			       const struct zrndv_envelope *envelope,
			       const struct zrndv_wire_long *source);

static inline struct zrndv_envelope
zrndv_unexpected_envelope(const struct zrndv_unexpected *message)
{
	return (struct zrndv_envelope){ message->tag, message->data, message->has_data,
					message->len };
}

/* These two take a message that has left the backlog, and free it. */
void zrndv_unexpected_hand_over(struct zrndv_ep *ep, struct zrndv_unexpected *message,
				struct zrndv_request *receive);
void zrndv_unexpected_discard(struct zrndv_ep *ep, struct zrndv_unexpected *message);

/* Takes a message out of the backlog, and discards it. */
void zrndv_unexpected_withdraw(struct zrndv_ep *ep, struct zrndv_unexpected *message);

/*
 * A message whose sink has failed stays, and fails its receive, which would otherwise get a later
 * message in its place. This drops those of a lost peer that no whole message follows.
 */
void zrndv_unexpected_drop_broken(struct zrndv_vc *vc);

/* For closing, once no transfer is left. */
void zrndv_unexpected_drop_all(struct zrndv_ep *ep);

#endif
