/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Acknowledgements and credit. Credit for operations stops only when the unexpected messages
 * pass FI_ZRNDV_UNEXPECTED_LIMIT. Credit for bytes stops much sooner, but holds nobody back:
 * without it, a long message goes by rendezvous.
 */
#ifndef ZRNDV_PROTO_FLOW_H
#define ZRNDV_PROTO_FLOW_H

#include "core/ep.h"
#include "proto/wire.h"

enum { ZRNDV_WINDOW = 16384, ZRNDV_GRANT_EVERY = ZRNDV_WINDOW / 4 };

void zrndv_flow_reset(struct zrndv_vc *vc);

ZRNDV_INLINE struct zrndv_header zrndv_header(const struct zrndv_vc *vc, enum zrndv_opcode opcode,
					      unsigned int flags, unsigned int arg)
{
	return (struct zrndv_header){ opcode, (uint8_t)flags, (uint16_t)arg,
				      (uint32_t)vc->flow.received };
}

int zrndv_flow_grant(struct zrndv_vc *vc);

/* An operation has been taken in, and any reply to it has been stamped. */
ZRNDV_INLINE int zrndv_flow_received(struct zrndv_vc *vc, bool wants_ack)
{
	if (wants_ack) {
		vc->flow.ack_due = true;
		zrndv_arbiter_add(&vc->ep->arbiter, vc);
	}
	return zrndv_likely(++vc->flow.received % ZRNDV_GRANT_EVERY) ? 0 : zrndv_flow_grant(vc);
}

/* Whether the peer had credit for such a head of a long message; and taking it in. */
static inline bool zrndv_flow_allows_bytes(const struct zrndv_vc *vc, size_t head)
{
	return head <= vc->flow.bytes_receive_limit - vc->flow.bytes_received;
}

void zrndv_flow_received_bytes(struct zrndv_vc *vc, size_t head);

/* How long the head of our next message may be. */
static inline size_t zrndv_flow_byte_credit(const struct zrndv_vc *vc)
{
	return vc->flow.bytes_send_limit - vc->flow.bytes_sent;
}

/* Unexpected messages now take so much less memory. */
void zrndv_flow_freed(struct zrndv_ep *ep, size_t bytes);

/* Sends the ACK or CREDIT that is due. False if the link is full. */
bool zrndv_flow_send(struct zrndv_vc *vc);

/* Something that the ordered queue may have waited for has come about. */
void zrndv_flow_resume(struct zrndv_vc *vc);

/* What comes from the peer. */
int zrndv_flow_on_ack(struct zrndv_vc *vc, uint32_t ack);
int zrndv_flow_on_result(struct zrndv_vc *vc, const struct zrndv_frame *frame);
int zrndv_flow_on_credit(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* The error that a DONE or a RESULT carries. */
static inline int zrndv_header_error(const struct zrndv_header *header)
{
	return header->arg < FI_ERRNO_MAX ? -header->arg : -FI_EIO;
}

#endif
