/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's ordered queue: our operations, from when they are posted until they have left. */
#ifndef ZRNDV_PROTO_ORDERED_H
#define ZRNDV_PROTO_ORDERED_H

#include "proto/op.h"

int zrndv_ordered_add(struct zrndv_vc *vc, const struct zrndv_op *op);

/* Whether the first waits for earlier operations, which may in turn wait for the program. */
bool zrndv_ordered_is_fenced(const struct zrndv_vc *vc);

enum zrndv_verdict zrndv_ordered_serve(struct zrndv_vc *vc, ssize_t *quota);

/* Ends one of them with `err`. If its head has begun, the caller must tell the peer of the cut. */
void zrndv_ordered_remove(struct zrndv_request *request, int err);
/* Ends them all with `err`. */
void zrndv_ordered_fail(struct zrndv_vc *vc, int err);
/* For closing: gives up all but the injected ones, whose buffers the program has back. */
void zrndv_ordered_keep_injected(struct zrndv_vc *vc);

#endif
