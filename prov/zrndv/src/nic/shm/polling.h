/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shared-memory NIC's poll, inline for the short cut. It looks at the rings in the polling set
 * and at the doorbell. polling.c decides which rings are in the set.
 */
#ifndef ZRNDV_NIC_SHM_POLLING_H
#define ZRNDV_NIC_SHM_POLLING_H

#include "nic/shm/ring.h"

/* Starts and stops reading the peer's frames. */
void zrndv_shm_add_reader(struct zrndv_shm_link *link);
void zrndv_shm_remove_reader(struct zrndv_shm_link *link);
/* Makes sure that the next poll looks at the link, by ringing our own doorbell for it. */
void zrndv_shm_schedule_poll(struct zrndv_link *link);
/* zrndv_nic_ops.drain. */
bool zrndv_shm_drain(struct zrndv_link *link);
/* Reads the rings and lanes whose doorbell bits are set. */
void zrndv_shm_poll_doorbell(struct zrndv_shm *shm);
void zrndv_shm_polling_tick(struct zrndv_nic *nic, uint64_t now);
bool zrndv_shm_arm(struct zrndv_nic *nic, uint64_t *wake_at);
void zrndv_shm_disarm(struct zrndv_nic *nic);

/* Whether a poll would find anything. */
ZRNDV_INLINE bool zrndv_shm_has_input(struct zrndv_nic *nic)
{
	const struct zrndv_shm *shm = zrndv_shm_of(nic);
	union zrndv_shm_prefix prefix;

	for (size_t i = 0; i < shm->polled_count; i++)
		if (zrndv_shm_peek(shm->polled[i], &prefix))
			return true;
	return atomic_load_explicit(&shm->arena->porch.doorbell.summary, memory_order_relaxed);
}

/* A poll has found nothing. Uses the time to prefetch the chunk that the next send will need. */
ZRNDV_INLINE void zrndv_shm_idle(struct zrndv_nic *nic)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);

	shm->was_idle = true;
	if (zrndv_unlikely(shm->pool.prefetch.len))
		zrndv_shm_pool_prefetch(shm);
}

/* zrndv_nic_ops.poll. `deliver` is the deliver callback, passed so that it can be inlined. */
ZRNDV_INLINE bool zrndv_shm_poll(struct zrndv_nic *nic, zrndv_deliver_fn *deliver)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);
	/*
	 * If we were idle, the program is probably waiting for just this frame. Looking for a
	 * second one would add a cache miss to its latency, so leave that to the next poll.
	 */
	int quota = shm->was_idle ? 1 : ZRNDV_SHM_READ_QUOTA;
	union zrndv_shm_prefix prefix;
	bool any = false;

	shm->was_idle = false;
	for (size_t i = 0; i < shm->polled_count; i++) {
		if (zrndv_shm_peek(shm->polled[i], &prefix)) {
			zrndv_shm_read(shm->polled[i], prefix, quota, deliver);
			any = true;
		}
	}
	if (zrndv_unlikely(atomic_load_explicit(&shm->arena->porch.doorbell.summary,
						memory_order_relaxed))) {
		zrndv_shm_poll_doorbell(shm);
		any = true;
	}
	return any;
}

#endif
