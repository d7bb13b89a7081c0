/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Direct reads and writes, which need nothing from the target: our NIC moves the bytes, by a right
 * that proto/grant.h provides. They have no frame and no number. Frames always work, so they take
 * over whenever that right is missing, the target must take part, or the NIC fails.
 *
 * A direct operation starts from the head of the send queue, and goes a piece at a time. The
 * request's buffer and ranges are cut down to what is left, so frames can go on from any point.
 */
#ifndef ZRNDV_PROTO_DIRECT_H
#define ZRNDV_PROTO_DIRECT_H

#include "core/context.h"

/* Whether a read or a write should try the direct path. The VC has a link. */
bool zrndv_direct_suits(struct zrndv_vc *vc, const struct zrndv_op *op);

/*
 * The short cut of an operation that suits, when nothing is queued: moves and completes it with no
 * request. If it says false, queue the operation; and if it has also set *stored, skip those bytes.
 */
bool zrndv_direct_at_once(struct zrndv_vc *vc, const struct zrndv_op *op, size_t *stored);
void zrndv_direct_skip(struct zrndv_request *request, size_t stored);

enum zrndv_direct_step {
	ZRNDV_STEP_ENDED,     /* the request's `err` says how */
	ZRNDV_STEP_MORE,      /* call again */
	ZRNDV_STEP_IN_FLIGHT, /* the NIC has its `work`, or the target its share */
	ZRNDV_STEP_NO_ROOM,   /* call again in a later poll */
	ZRNDV_STEP_SPIN,      /* the same, but nothing would wake a sleeper */
	ZRNDV_STEP_WAIT,      /* call again once `unacked` is empty */
	ZRNDV_STEP_BY_FRAMES, /* send what is left of it in frames */
};

/* Moves the next piece of an operation that suits. */
enum zrndv_direct_step zrndv_direct_step(struct zrndv_request *request, ssize_t *quota);
/* A piece that was in flight has ended. It gives ENDED, MORE or BY_FRAMES. */
enum zrndv_direct_step zrndv_direct_piece_done(struct zrndv_request *request, int err);

#endif
