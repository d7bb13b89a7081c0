/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Recalls. In shared memory a frame is faster than a system call, so short reads and writes go in
 * frames while the peer polls. If it stops, we recall those that it has not taken in: we carry each
 * out directly, from the frame itself, and mark the frame ZRNDV_RECALLED for the peer to skip. The
 * NIC keeps the peer from serving such frames meanwhile, so each is applied exactly once.
 *
 * This costs the short cut nothing but a flag. While that is open the VC is "watched": each tick
 * asks whether the peer still polls.
 */
#ifndef ZRNDV_PROTO_RECALL_H
#define ZRNDV_PROTO_RECALL_H

#include "core/context.h"

/* A short read or write is going in a frame, on a link that can recall it. */
void zrndv_recall_watch(struct zrndv_vc *vc);
void zrndv_recall_unwatch(struct zrndv_vc *vc);

enum zrndv_recall_outcome {
	ZRNDV_RECALL_CLEAR, /* a new direct operation would pass nothing that it must follow */
	ZRNDV_RECALL_SOON,  /* it would, but the peer is sure to take that in if it polls */
	ZRNDV_RECALL_OBSTRUCTED,
};

/* Recalls what it can, ahead of a direct write or else a read. */
enum zrndv_recall_outcome zrndv_recall(struct zrndv_vc *vc, bool write);

/* Recalls for a closing worker, which would miss the peer's stop. False if it must try again. */
bool zrndv_recall_finish(struct zrndv_vc *vc);

/* For each tick while `worker->recalls.due` is not 0. */
void zrndv_recall_tick(struct zrndv_worker *worker, uint64_t now);

#endif
