/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The state machine of a transfer's sender: our long send or write, or our part in a peer's long
 * read. It chooses between eager and rendezvous, and then pushes what the receiver asks for.
 * proto/transfer.h has the diagram.
 */
#ifndef ZRNDV_PROTO_SENDER_H
#define ZRNDV_PROTO_SENDER_H

#include "proto/rkey.h"

/* The length from which operations on this link go by rendezvous. */
static inline size_t zrndv_sender_threshold(const struct zrndv_worker *worker,
					    const struct zrndv_link *link)
{
	uint64_t chosen = worker->params.rndv_threshold;

	return chosen == ZRNDV_UNSET ? link->threshold : chosen;
}

/*
 * Plans a transfer that has begun in ZRNDV_SEND_EAGER and has its owner. The first `out->len` bytes
 * of the header are made, and end with room for a zrndv_wire_long. This fills that in, and adds
 * flags and rkeys. The caller then sends the header. `link` gives the thresholds.
 */
void zrndv_sender_plan(struct zrndv_transfer *transfer, const struct zrndv_link *link,
		       struct zrndv_outgoing *out);

/* For a send or a write: sends eager fragments. True once the last has gone. */
bool zrndv_sender_send_eager(struct zrndv_transfer *transfer, ssize_t *quota,
			     enum zrndv_status *status);
/* Leaves ZRNDV_SEND_EAGER. Eager bytes that have not gone yet, as a read's, go in DATA frames. */
void zrndv_sender_leave_eager(struct zrndv_transfer *transfer);

/* Makes whatever transition is due, after a segment has been retired. The transfer may end. */
void zrndv_sender_advance(struct zrndv_transfer *transfer);

/* The turn of a VC's runnable senders. */
enum zrndv_status zrndv_senders_serve(struct zrndv_vc *vc, ssize_t *quota);

int zrndv_sender_on_cts(struct zrndv_vc *vc, const struct zrndv_frame *frame);
/* A FIN with an error may also be for a receiver, which this then ends. */
int zrndv_sender_on_fin(struct zrndv_vc *vc, const struct zrndv_frame *frame);

#endif
