/* SPDX-License-Identifier: BSD-2-Clause */
/* The end of a transfer that takes the bytes. Once it has a buffer, it chooses the mover. */
#ifndef ZRNDV_PROTO_SINK_H
#define ZRNDV_PROTO_SINK_H

#include "proto/transfer.h"

/* Reads the extension of a long operation. */
int zrndv_long_read(const struct zrndv_frame *frame, struct zrndv_wire_long *extension);

/* Begins our read. The target answers with an OFFER. */
struct zrndv_wire_long zrndv_sink_begin_read(struct zrndv_vc *vc, struct zrndv_request *request);

/* Begins to take the peer's long send or write, whose head comes next. */
void zrndv_sink_begin(struct zrndv_vc *vc, struct zrndv_request *request,
		      const struct zrndv_frame *frame, const struct zrndv_wire_long *source);

/* Its iovecs are the final ones: asks for the rest. It may complete at once. */
void zrndv_sink_start(struct zrndv_request *request);

/* Something about it has changed: ends it if all is there. */
void zrndv_sink_advance(struct zrndv_request *request);
/* The NIC has finished a get. */
void zrndv_sink_moved(struct zrndv_request *request, int err);

enum zrndv_verdict zrndv_sinks_serve(struct zrndv_vc *vc, ssize_t *quota);

int zrndv_sink_on_offer(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* Whether the sink is a region that a peer writes to, where no byte may be stored twice. */
static inline bool zrndv_sink_is_watched(const struct zrndv_request *sink)
{
	return sink->result.flags & FI_REMOTE_WRITE;
}

#endif
