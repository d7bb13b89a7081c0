/* SPDX-License-Identifier: BSD-2-Clause */
/* The end of a reader's hold, which is inline for the poll. hold.c has the rest. */
#ifndef ZRNDV_NIC_SHM_HOLD_H
#define ZRNDV_NIC_SHM_HOLD_H

#include "nic/shm/state.h"

/* The low bit of `hold`. Above it is the reader's count, as of the end of its last hold. */
enum { ZRNDV_HOLDING = 1 };

/* Release: a writer that sees this count sees what those operations did. */
ZRNDV_INLINE void zrndv_shm_release(struct zrndv_shm_link *link)
{
	uint64_t received = link->direct.received ? *link->direct.received : 0;

	atomic_store_explicit(&link->peer_words->hold, received << 1, memory_order_release);
	link->direct.holding = false;
	link->link.needs_hold = true;
}

/* Whoever has delivered frames from the link calls this. */
ZRNDV_INLINE void zrndv_shm_end_batch(struct zrndv_shm_link *link)
{
	if (zrndv_unlikely(link->direct.holding))
		zrndv_shm_release(link);
}

#endif
