/* SPDX-License-Identifier: BSD-2-Clause */
/* The numbering of operations, and the acknowledgements and results that refer to it. */
#ifndef ZRNDV_PROTO_FLOW_H
#define ZRNDV_PROTO_FLOW_H

#include "proto/credit.h"

void zrndv_flow_reset(struct zrndv_vc *vc);

ZRNDV_INLINE struct zrndv_header zrndv_header(const struct zrndv_vc *vc, enum zrndv_opcode opcode,
					      unsigned int flags, unsigned int arg)
{
	return (struct zrndv_header){ opcode, (uint8_t)flags, (uint16_t)arg,
				      (uint32_t)vc->flow.received };
}

/* An operation has been taken in, and any reply to it has been stamped. */
ZRNDV_INLINE void zrndv_flow_received(struct zrndv_vc *vc, bool wants_ack)
{
	if (wants_ack) {
		vc->flow.ack_due = true;
		zrndv_arbiter_add(&vc->ep->arbiter, vc);
	}
	vc->flow.received++;
}

/* Sends the ACK or CREDIT that is due. False if the link is full. */
bool zrndv_flow_send(struct zrndv_vc *vc);

/* Something that the ordered queue may have waited for has come about. */
void zrndv_flow_resume(struct zrndv_vc *vc);

/* What comes from the peer. */
int zrndv_flow_on_ack(struct zrndv_vc *vc, uint32_t ack);
int zrndv_flow_on_result(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* The error that a DONE or a RESULT carries. */
static inline int zrndv_header_error(const struct zrndv_header *header)
{
	return header->arg < FI_ERRNO_MAX ? -header->arg : -FI_EIO;
}

#endif
