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

/* If the socket is full, the peer has a reason to wake already. */
static void wake(struct zrndv_shm_link *link)
{
	zrndv_control_fn *control = zrndv_shm_of(link->link.nic)->control;

	if (link->sock >= 0 &&
	    (TEMP_FAILURE_RETRY(send(link->sock, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL)) >= 0 ||
	     errno == EAGAIN))
		return;
	if (link->sock >= 0 && errno != EPIPE && errno != ECONNRESET)
		zrndv_link_fail(&link->link, -errno, "it cannot be woken");
	else if (control)
		control(&link->link, NULL, 0);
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
	if (!link->rx) {
		wake(link);
		return;
	}
	if (notify_mode == ZRNDV_NOTIFY_DOORBELL)
		zrndv_doorbell_ring(&link->peer_porch->doorbell, link->peer_number);
	wake_if(link, &link->peer_porch->doorbell.asleep);
}

void zrndv_shm_notify_writer(struct zrndv_shm_link *link)
{
	/* Pairs with zrndv_shm_arm: either the writer sees our tail, or we see its wants_room. */
	atomic_thread_fence(memory_order_seq_cst);
	wake_if(link, &link->rx->wants_room);
}

void zrndv_lane_notify_reader(struct zrndv_shm_link *link)
{
	/* Ringing is a seq_cst operation, so either the reader sees it or we see `asleep`. */
	if (zrndv_likely(link->rx)) {
		zrndv_doorbell_ring(&link->peer_porch->doorbell, link->peer_number);
		wake_if(link, &link->peer_porch->doorbell.asleep);
		return;
	}
	/* Pairs with zrndv_shm_add_reader: either it sees our entry, or we see the acceptance. */
	atomic_thread_fence(memory_order_seq_cst);
	if (zrndv_shm_is_accepted(link))
		wake(link);
}

/* We cannot clear a flag in the peer's lane, so it counts its sleeps, and we answer each once. */
void zrndv_lane_notify_writer(struct zrndv_shm_link *link)
{
	uint32_t wants_room;

	/* Pairs with zrndv_shm_arm: either the writer sees our tail, or we see its wants_room. */
	atomic_thread_fence(memory_order_seq_cst);
	wants_room = atomic_load(&link->peer_lane->wants_room);
	if (wants_room != link->woken_for)
		wake(link);
	link->woken_for = wants_room;
}
