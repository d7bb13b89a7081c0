/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Where every incoming frame enters the protocols. Nothing that a peer sends is trusted: the
 * frame's form is checked here, and its meaning by the handler. Any fault ends the connection with
 * EPROTO.
 */
#ifndef ZRNDV_PROTO_DISPATCH_H
#define ZRNDV_PROTO_DISPATCH_H

#include "proto/message.h"
#include "proto/shortage.h"

/* zrndv_dispatch, for every frame but a well-formed short message. */
int zrndv_dispatch_other(struct zrndv_link *link, const void *header, size_t header_len,
			 const void *payload, size_t have, size_t len);

/* The `deliver` of zrndv_nic_callbacks. It is inline for the sake of the inline NIC's poll. */
ZRNDV_INLINE int zrndv_dispatch(struct zrndv_link *link, const void *header, size_t header_len,
				const void *payload, size_t have, size_t len)
{
	/* The first word of a short SEND has an opcode and an `arg` of 0, and only these flags. */
	const uint32_t may_be_set = (ZRNDV_TAGGED | ZRNDV_CQ_DATA | ZRNDV_WANT_ACK) << 8;
	struct zrndv_vc *vc = zrndv_vc_of(link->owner);
	uint64_t word;
	int err;

	_Static_assert(ZRNDV_FRAME_SEND == 0, "the test below depends on it");
	memcpy(&word, header, sizeof(word));
	if ((uint32_t)word & ~may_be_set ||
	    zrndv_unlikely(header_len != sizeof(struct zrndv_wire_send) || len > ZRNDV_SHORT_MAX ||
			   vc->streams.eager_left || vc->worker->closing))
		return zrndv_dispatch_other(link, header, header_len, payload, have, len);
	if (zrndv_unlikely(!TAILQ_EMPTY(&vc->unacked)) && zrndv_ack_on_header(vc, word >> 32))
		return -EPROTO;
	err = zrndv_message_on_short(link, vc, (uint8_t)(word >> 8), header, payload, len);
	return zrndv_unlikely(err == -FI_ENOMEM) ? zrndv_shortage_defer_frame(vc) : err;
}

#endif
