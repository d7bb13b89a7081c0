/* SPDX-License-Identifier: BSD-2-Clause */
#include <sys/socket.h>
#include <unistd.h>

#include "nic/shm/state.h"

void zrndv_doorbell_ring(struct zrndv_doorbell *doorbell, uint32_t number)
{
	uint32_t word = number % ZRNDV_DOORBELL_BITS / 64;

	/* In this order, and the reader clears them in the other, so that no ring is lost. */
	atomic_fetch_or(&doorbell->bits[word], UINT64_C(1) << number % 64);
	if (!(atomic_load(&doorbell->summary) & UINT64_C(1) << word))
		atomic_fetch_or(&doorbell->summary, UINT64_C(1) << word);
}

/* If the socket is full or closed, the peer has a reason to wake already. */
static void wake(struct zrndv_shm_link *link)
{
	if (TEMP_FAILURE_RETRY(send(link->sock, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL)) < 0 &&
	    errno != EAGAIN && errno != EPIPE && errno != ECONNRESET)
		zrndv_link_fail(&link->link, -errno, "it cannot be woken");
}

static void wake_if(struct zrndv_shm_link *link, _Atomic uint32_t *flag)
{
	if (atomic_load(flag) && atomic_exchange(flag, 0))
		wake(link);
}

void zrndv_shm_notify_reader(struct zrndv_shm_link *link)
{
	uint32_t notify_mode;

	/* Pairs with the fences in set_notify_mode and arm: they see our frame, or we their store.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	notify_mode = atomic_load(&link->tx->notify_mode);
	if (notify_mode == ZRNDV_NOTIFY_UNSET || notify_mode == ZRNDV_NOTIFY_NONE)
		return;
	if (!link->peer_arena) {
		wake(link);
		return;
	}
	if (notify_mode == ZRNDV_NOTIFY_DOORBELL)
		zrndv_doorbell_ring(&link->peer_arena->doorbell,
				    atomic_load(&link->tx->doorbell_bit));
	wake_if(link, &link->peer_arena->doorbell.asleep);
}

void zrndv_shm_notify_writer(struct zrndv_shm_link *link)
{
	/* Pairs with arm: the writer sees our tail, or we see that it waits. */
	atomic_thread_fence(memory_order_seq_cst);
	wake_if(link, &link->rx->wants_room);
}
