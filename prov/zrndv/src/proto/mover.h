/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A mover is one method of moving a rendezvous's bytes: copy, get, put or coop. The receiver picks
 * it once it has a buffer, and names it in its CTS. Each has one file, mover_NAME.c.
 *
 * A mover starts segments and sends the CTS. It makes no state transition, and handles no failure:
 * sender.c and receiver.c fall back to copy, which needs nothing special of a link.
 */
#ifndef ZRNDV_PROTO_MOVER_H
#define ZRNDV_PROTO_MOVER_H

#include "proto/rkey.h"
#include "proto/segment.h"

struct zrndv_mover_ops {
	enum zrndv_mover id;
	enum zrndv_protocol protocol; /* under which statistics count its gets and puts */

	/* ---- At the receiver ---- */

	/* Whether the links, and the rkeys that the RTS brought, allow it. */
	bool (*is_possible)(const struct zrndv_transfer *transfer);
	/* Registers what it needs, and sends any CTS. False, with nothing sent, if it cannot. */
	bool (*start)(struct zrndv_transfer *transfer);
	/* Begins one get. NULL if the receiver only waits. */
	enum zrndv_status (*pull)(struct zrndv_transfer *transfer, ssize_t *quota);

	/* ---- At the sender ---- */

	/*
	 * Begins a frame or a put for `send.to_push`, which is not empty. NULL if no CTS is sent.
	 */
	enum zrndv_status (*push)(struct zrndv_transfer *transfer, ssize_t *quota);
};

extern const struct zrndv_mover_ops zrndv_mover_copy, zrndv_mover_get, zrndv_mover_put,
	zrndv_mover_coop;

/* NULL for `auto`, and for a number that names no mover. */
static inline const struct zrndv_mover_ops *zrndv_mover_ops(unsigned int id)
{
	switch (id) {
	case ZRNDV_MOVER_GET:
		return &zrndv_mover_get;
	case ZRNDV_MOVER_PUT:
		return &zrndv_mover_put;
	case ZRNDV_MOVER_COOP:
		return &zrndv_mover_coop;
	case ZRNDV_MOVER_COPY:
		return &zrndv_mover_copy;
	default:
		return NULL;
	}
}

/* The mover that FI_ZRNDV_RNDV names, or else the one that the link prefers. */
static inline enum zrndv_mover zrndv_mover_preferred(const struct zrndv_worker *worker,
						     const struct zrndv_link *link)
{
	enum zrndv_mover chosen = (enum zrndv_mover)worker->params.mover;

	return chosen == ZRNDV_MOVER_AUTO ? link->mover : chosen;
}

/* The access with which a receiver registers its buffer in order to get into it. */
static inline unsigned int zrndv_mover_access_to_get(const struct zrndv_transfer *transfer)
{
	return ZRNDV_LOCAL_GETS | (zrndv_transfer_is_watched(transfer) ? ZRNDV_WATCHED : 0);
}

/* ---- For the movers themselves, in mover.c ---- */

/*
 * Asks the sender to push every byte below `end`, by the transfer's mover. With an `access` other
 * than 0 the buffer is registered first and its rkeys go along; false if that fails.
 */
bool zrndv_mover_send_cts(struct zrndv_transfer *transfer, size_t end, unsigned int access);

/* Begins a get of the highest missing bytes at or above `floor`. ZRNDV_IDLE if there are none. */
enum zrndv_status zrndv_mover_get_down_to(struct zrndv_transfer *transfer, size_t floor,
					  ssize_t *quota);

#endif
