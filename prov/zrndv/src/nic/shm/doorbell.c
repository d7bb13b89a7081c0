/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Telling a local peer that it has work: ringing its doorbell, and waking it if it sleeps. A peer
 * is woken by one zero byte on the link's Unix socket. polling.c is the other side of this.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "nic/shm/state.h"

void zrndv_doorbell_ring(struct zrndv_doorbell *doorbell, uint32_t bit)
{
	uint32_t word = bit % ZRNDV_DOORBELL_BITS / 64;

	/*
	 * The bit first: a reader that sees the summary must find the bit set. The reader clears
	 * the summary first, so if we find that still set, it has yet to collect our bit.
	 */
	atomic_fetch_or(&doorbell->bits[word], UINT64_C(1) << bit % 64);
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

/* The peer sets `flag` before it sleeps. Only the process that clears it pays for a system call. */
static void wake_if(struct zrndv_shm_link *link, _Atomic uint32_t *flag)
{
	if (atomic_load(flag) && atomic_exchange(flag, 0))
		wake(link);
}

void zrndv_shm_notify_reader(struct zrndv_shm_link *link)
{
	uint32_t notify_mode;

	/*
	 * Pairs with the fences in polling.c's set_notify_mode and zrndv_shm_arm: either the reader
	 * sees our frame, or we see its new mode and its `asleep` flag.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	notify_mode = atomic_load(&link->tx->notify_mode);
	if (notify_mode == ZRNDV_NOTIFY_UNSET || notify_mode == ZRNDV_NOTIFY_NONE)
		return;
	/* The peer has accepted our ring, but we have yet to map its doorbell: use the socket. */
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
	/* Pairs with zrndv_shm_arm: either the writer sees our tail, or we see its wants_room. */
	atomic_thread_fence(memory_order_seq_cst);
	wake_if(link, &link->rx->wants_room);
}
