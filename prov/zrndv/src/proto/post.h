/* SPDX-License-Identifier: BSD-2-Clause */
/* Where an operation goes when the entry point cannot finish it. These take the domain's lock. */
#ifndef ZRNDV_PROTO_POST_H
#define ZRNDV_PROTO_POST_H

#include "proto/op.h"

ssize_t zrndv_post(struct zrndv_ep *ep, const struct zrndv_op *op);

/* Returns `err`, having sent what FI_MORE held back. */
ssize_t zrndv_post_refuse(struct zrndv_ep *ep, ssize_t err);

#endif
