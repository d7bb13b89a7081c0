/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The one seam at which the protocols call a NIC directly, and not through zrndv_nic_ops.
 *
 * An indirect call would be a noticeable part of the cost of a short message in shared memory. So
 * one transport, the inline NIC, also offers its send and its poll as inline functions. They behave
 * as the operations of the same names in nic/nic.h do. No file outside nic/ includes anything else
 * of that NIC, or knows which it is.
 */
#ifndef ZRNDV_NIC_INLINE_H
#define ZRNDV_NIC_INLINE_H

#include "nic/shm/polling.h"

#define ZRNDV_INLINE_TRANSPORT ZRNDV_SHM

/* As zrndv_nic_ops.send, but it may give -FI_EAGAIN for a frame that only that would take. */
ZRNDV_INLINE ssize_t zrndv_inline_nic_send(struct zrndv_link *link, const void *header,
					   size_t header_len, const struct zrndv_span *payload,
					   unsigned int flags, struct zrndv_nic_work *work)
{
	return zrndv_shm_send_inline(link, header, header_len, payload, flags, work);
}

/* A hint that the program may be about to send on this link. */
ZRNDV_INLINE void zrndv_inline_nic_expect_send(struct zrndv_link *link)
{
	zrndv_shm_expect_send(link);
}

/* Whether a poll would find anything. It makes no call and no store. */
ZRNDV_INLINE bool zrndv_inline_nic_has_input(struct zrndv_nic *nic)
{
	return zrndv_shm_has_input(nic);
}

/* As zrndv_nic_ops.poll, but the commonest frames go to `deliver`, which can be inlined too. */
ZRNDV_INLINE bool zrndv_inline_nic_poll(struct zrndv_nic *nic, zrndv_deliver_fn *deliver)
{
	return zrndv_shm_poll(nic, deliver);
}

/* A progress call has found nothing to do. The NIC may use the time to get ready for more. */
ZRNDV_INLINE void zrndv_inline_nic_idle(struct zrndv_nic *nic)
{
	zrndv_shm_idle(nic);
}

#endif
