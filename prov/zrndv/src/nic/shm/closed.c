/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Links that we have closed, but whose peers may still read our frames or write our words. Such a
 * link keeps its number, its cells and its unread chunks until the peer's lease ends (lease.c).
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "nic/shm/state.h"

static void unmap_ring(struct zrndv_shm_link *link)
{
	zrndv_memfd_unmap(link->tx, sizeof(struct zrndv_ring_file));
	link->tx = NULL;
}

static void free_link(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	assert(link->closed && !link->blocked && !link->polled);
	zrndv_shm_pool_release(link);
	zrndv_bank_free_lane(shm, link);
	unmap_ring(link);
	zrndv_fd_close(&link->sock);
	free(link);
}

/* Frees the link, or else what it can of it. We need the ring only for the tail. */
static void review(struct zrndv_shm *shm, struct zrndv_shm_link *link, bool in_use)
{
	if (!in_use) {
		free_link(shm, link);
		return;
	}
	zrndv_shm_pool_reclaim(link);
	if (!link->held)
		unmap_ring(link);
	TAILQ_INSERT_TAIL(&shm->closed, link, entry);
}

/* Stops the peer from accepting our lane, which may then go to another link. False if it has. */
static bool withdraw_lane(struct zrndv_shm_link *link)
{
	return atomic_compare_exchange_strong(&link->lane->serial, &(uint32_t){ 2 * link->serial },
					      0);
}

void zrndv_closed_add(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	bool has_sent = link->lane_head != ZRNDV_LANE_START ||
			(link->ring_state == ZRNDV_RING_IN_USE && link->head != ZRNDV_RING_START);
	/* A failed handshake must not cost a descriptor for as long as the peer computes. */
	bool in_use =
		(link->lease || has_sent || !withdraw_lane(link)) && zrndv_lease_is_held(link);
	bool needs_socket = in_use && !link->lease;

	link->closed = true;
	zrndv_fd_close(&link->pidfd);
	/*
	 * Without a lease, only the socket can tell us when the peer has gone, so keep a duplicate
	 * of it. The shutdown shows the peer the end of file that the duplicate would otherwise
	 * hide.
	 */
	if (needs_socket)
		shutdown(link->sock, SHUT_WR);
	link->sock = needs_socket ? ZRNDV_FD_OPEN(fcntl(link->sock, F_DUPFD_CLOEXEC, 0)) : -1;
	review(shm, link, in_use);
}

void zrndv_closed_reap(struct zrndv_shm *shm, size_t count)
{
	struct zrndv_shm_link *last = TAILQ_LAST(&shm->closed, zrndv_shm_links);

	for (bool more = last; more && count; count--) {
		struct zrndv_shm_link *link = TAILQ_FIRST(&shm->closed);

		more = link != last;
		TAILQ_REMOVE(&shm->closed, link, entry);
		review(shm, link, zrndv_lease_is_held(link));
	}
}

void zrndv_closed_destroy(struct zrndv_shm *shm)
{
	struct zrndv_shm_link *link;

	ZRNDV_FOREACH_SAFE(link, &shm->closed, entry)
		free_link(shm, link);
}
