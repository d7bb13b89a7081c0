/* SPDX-License-Identifier: BSD-2-Clause */
/* Where an operation goes when the entry point cannot finish it. */
#ifndef ZRNDV_PROTO_POST_H
#define ZRNDV_PROTO_POST_H

#include "proto/op.h"

int zrndv_post(struct zrndv_ep *ep, const struct zrndv_op *op);

/* Sends the frames that FI_MORE held back. */
void zrndv_post_end_batch(struct zrndv_ep *ep);

#endif
