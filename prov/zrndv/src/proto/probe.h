/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_PEEK, FI_CLAIM and FI_DISCARD. Each takes a filled receive, and uses or frees it. */
#ifndef ZRNDV_PROTO_PROBE_H
#define ZRNDV_PROTO_PROBE_H

#include "proto/receive.h"

int zrndv_probe_peek(struct zrndv_ep *ep, struct zrndv_request *request, struct zrndv_vc *from);
int zrndv_probe_claim(struct zrndv_ep *ep, struct zrndv_request *request);

/* For closing, once no transfer is left. */
void zrndv_probe_drop_claims(struct zrndv_ep *ep);

#endif
