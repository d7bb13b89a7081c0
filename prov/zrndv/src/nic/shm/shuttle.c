/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeping track of the shuttles that one side of a link holds, and picking one to send in. */
#include "nic/shm/shuttle.h"

#include <string.h>

#include "nic/shm/state.h"

void zrndv_shuttles_launch(struct zrndv_shuttles *shuttles)
{
	assert(!shuttles->launched);
	shuttles->launched = true;
	for (unsigned int number = ZRNDV_SHUTTLES; number--;)
		zrndv_shuttles_put(shuttles, number);
}

unsigned int zrndv_shuttles_take(struct zrndv_shuttles *shuttles, bool own_too)
{
	for (size_t i = shuttles->count; i--;) {
		unsigned int number = shuttles->stack[i];

		if (!own_too && number < ZRNDV_SHUTTLES)
			continue;
		if (i < --shuttles->count)
			memmove(&shuttles->stack[i], &shuttles->stack[i + 1], shuttles->count - i);
		shuttles->held &= ~(1U << number);
		return number;
	}
	return ZRNDV_NO_SHUTTLE;
}

unsigned int zrndv_shuttles_from_peer(const struct zrndv_shuttles *shuttles, unsigned int number)
{
	/* Each side gives the low numbers to those behind its own ring. */
	unsigned int ours = number ^ ZRNDV_SHUTTLES;

	if (ours >= ZRNDV_NO_SHUTTLE || shuttles->held >> ours & 1 ||
	    (ours < ZRNDV_SHUTTLES && !shuttles->launched))
		return ZRNDV_NO_SHUTTLE;
	return ours;
}

void zrndv_shuttles_put(struct zrndv_shuttles *shuttles, unsigned int number)
{
	assert(number < ZRNDV_NO_SHUTTLE && !(shuttles->held >> number & 1));
	shuttles->held |= 1U << number;
	shuttles->stack[shuttles->count++] = (uint8_t)number;
}

/* So many links of a NIC may launch their shuttles, which take 512 KiB for each. */
enum { LAUNCHED_MAX = 4 };

/* The advice allocates their pages, and fails where a page fault would raise SIGBUS. */
static void launch_shuttles(struct zrndv_shm_link *link)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);
	struct zrndv_ring_file *file = zrndv_ring_file_of(link->tx);

	link->may_launch = false;
	/* Until the peer accepts our ring, its frames may have to be resent by TCP. */
	if (shm->launched == LAUNCHED_MAX ||
	    atomic_load(&link->tx->notify_mode) == ZRNDV_NOTIFY_UNSET ||
	    madvise(file->shuttle, sizeof(file->shuttle), MADV_POPULATE_WRITE))
		return;
	shm->launched++;
	zrndv_shuttles_launch(&link->shuttles);
}

char *zrndv_shm_shuttle_bytes(const struct zrndv_shm_link *link, unsigned int number)
{
	struct zrndv_ring *ring = number < ZRNDV_SHUTTLES ? link->tx : link->rx;

	return zrndv_ring_file_of(ring)->shuttle[number % ZRNDV_SHUTTLES];
}

/*
 * The peer's shuttles are sent back whatever our own method is. So the pair uses shuttles if either
 * side's tuner wants to, and neither is judged by how they do when only one side takes part.
 */
unsigned int zrndv_shm_take_shuttle(struct zrndv_shm_link *link, enum zrndv_copy_method method)
{
	bool own_too = method == ZRNDV_COPY_SHUTTLE;

	if (!own_too && !zrndv_shuttles_hold_peers(&link->shuttles))
		return ZRNDV_NO_SHUTTLE;
	/* While the peer's are enough for both, ours would only take memory. */
	if (zrndv_unlikely(!link->shuttles.count && !link->shuttles.launched && link->may_launch))
		launch_shuttles(link);
	return zrndv_shuttles_take(&link->shuttles, own_too);
}
