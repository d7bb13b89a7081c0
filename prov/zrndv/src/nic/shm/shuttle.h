/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shuttles: buffers that go back and forth between two peers, with a payload each way.
 *
 * A chunk of the pool is always filled by one core and read by the other, so each of its cache
 * lines has to cross between them twice for each payload. A shuttle belongs to whichever side has
 * last read it. That side fills it next, while its lines are still in its cache, so they cross
 * once. This helps only while long payloads go both ways, and only on some processors, so it is one
 * of the methods that the tuner tries.
 *
 * Each ring has room for ZRNDV_SHUTTLES behind it, which at first belong to its writer. A frame
 * that names a shuttle hands it over, and nothing else does: a side that holds none uses its pool.
 * Both sides keep both rings mapped while their link is open, so no shuttle has to be given back.
 */
#ifndef ZRNDV_NIC_SHM_SHUTTLE_H
#define ZRNDV_NIC_SHM_SHUTTLE_H
#include "nic/shm/layout.h"

/* A side numbers the shuttles of its own ring from 0, and the peer's from ZRNDV_SHUTTLES. */
enum { ZRNDV_NO_SHUTTLE = 2 * ZRNDV_SHUTTLES };

/* One side's shuttles on one link. All zero at first. */
struct zrndv_shuttles {
	uint32_t held; /* a bit for each that this side may fill */
	uint8_t count;
	uint8_t stack[2 * ZRNDV_SHUTTLES]; /* the same shuttles, with the one read last on top */
	bool launched;			   /* our own have been put into service */
};

/* Our own shuttles now have pages, and may be used. */
void zrndv_shuttles_launch(struct zrndv_shuttles *shuttles);

static inline bool zrndv_shuttles_hold_peers(const struct zrndv_shuttles *shuttles)
{
	return shuttles->held >> ZRNDV_SHUTTLES;
}

/* Takes the shuttle that was read last; without `own_too`, the last of the peer's. */
unsigned int zrndv_shuttles_take(struct zrndv_shuttles *shuttles, bool own_too);

/* Our number for a shuttle that the peer's frame names; ZRNDV_NO_SHUTTLE if it has not got it. */
unsigned int zrndv_shuttles_from_peer(const struct zrndv_shuttles *shuttles, unsigned int number);

/* We have read a shuttle's payload, and so hold it now. */
void zrndv_shuttles_put(struct zrndv_shuttles *shuttles, unsigned int number);

#endif
