/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Answers to short operations. Operations are numbered in each direction, and every header's `ack`
 * says how many its sender has taken in, so an acknowledgement needs a frame of its own only if no
 * other is going. A read, a fetching atomic or a refused operation is answered by a RESULT instead.
 */
#ifndef ZRNDV_PROTO_ACK_H
#define ZRNDV_PROTO_ACK_H

#include "core/worker.h"
#include "proto/wire.h"

/* Counts one of the peer's operations as taken in. Any RESULT for it has been made already. */
ZRNDV_INLINE void zrndv_ack_count_received(struct zrndv_vc *vc, bool wants_ack)
{
	if (wants_ack) {
		vc->streams.ack_due = true;
		zrndv_vc_schedule(vc);
	}
	/* Release: a local peer that reads this count may then write to the same bytes directly. */
	__atomic_store_n(&vc->streams.received, vc->streams.received + 1, __ATOMIC_RELEASE);
}

/* Sends the ACK or the CREDIT that is due, if any. False if the link is full. */
bool zrndv_ack_send_due(struct zrndv_vc *vc);

/* Completes the unacked operations that a header's `ack` covers. -EPROTO if one needed a RESULT. */
int zrndv_ack_on_header(struct zrndv_vc *vc, uint32_t ack);
int zrndv_ack_on_result(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* Ends every unacked operation with `err`. */
void zrndv_ack_fail_all(struct zrndv_vc *vc, int err);

#endif
