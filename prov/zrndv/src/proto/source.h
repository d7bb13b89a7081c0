/* SPDX-License-Identifier: BSD-2-Clause */
/* The end of a transfer that has the bytes: it streams or puts as much as it is asked to. */
#ifndef ZRNDV_PROTO_SOURCE_H
#define ZRNDV_PROTO_SOURCE_H

#include "proto/transfer.h"

/*
 * Begins our send or write, or our part in a peer's read, and decides how much goes unasked.
 * Adds flags and any descriptor to the header, whose length so far is *wire_len.
 */
struct zrndv_wire_long zrndv_source_begin(struct zrndv_vc *vc, struct zrndv_request *request,
					  union zrndv_wire *wire, size_t *wire_len);

enum zrndv_verdict zrndv_source_send_head(struct zrndv_request *request, ssize_t *quota);

/* Something about it has changed: lets it run, rest or end. */
void zrndv_source_advance(struct zrndv_request *request);
/* The NIC has finished with its buffer. */
void zrndv_source_moved(struct zrndv_request *request, int err);

enum zrndv_verdict zrndv_sources_serve(struct zrndv_vc *vc, ssize_t *quota);

int zrndv_source_on_pull(struct zrndv_vc *vc, const struct zrndv_frame *frame);

#endif
