/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * FI_ZRNDV_RNDV=auto, on a link whose bytes are moved by the two processes' own cores. Which mover
 * is fastest there depends on the processor, on where the cores lie, on the size and on what else
 * the program is doing, so the receiver measures. It keeps a selector (base/selector.h) for each
 * peer, size band and situation.
 *
 * What it measures is the processor time at each end, and not the time from start to finish. That
 * would depend on when the program polls, and on the movers that other processes have picked.
 *
 *	two-way   each core has other work, so a mover costs the sum of the two times
 *	one-way   the two work side by side, so it costs little more than the greater
 *
 * The sender reports its time in its DATA and PUT_DONE frames. If it has stopped polling, the
 * receiver takes over, and the time for which it had waited counts against the mover.
 */
#ifndef ZRNDV_PROTO_MOVER_AUTO_H
#define ZRNDV_PROTO_MOVER_AUTO_H
#include "proto/mover.h"

/* The bytes of a core's L2 cache. It is looked up when first needed, unless a test has set it. */
extern _Atomic size_t zrndv_auto_cache_size;

/* The mover for a receiver that has a buffer. This also switches the transfer's timing on. */
const struct zrndv_mover_ops *zrndv_auto_choose(struct zrndv_transfer *transfer);

/*
 * The peer is trying copy for our transfers of this size, in an exchange. Copy is at its best when
 * it is used in both directions (see nic/shm/shuttle.h), so we try it for the peer's as well.
 */
void zrndv_auto_join_trial(struct zrndv_vc *vc, size_t len);

/* A receiver whose timing is on has all its bytes. */
void zrndv_auto_learn(const struct zrndv_transfer *transfer);

#endif
