/* SPDX-License-Identifier: BSD-2-Clause */
/* Our part in a peer's RMA and atomics. Every key, range and right is checked here. */
#ifndef ZRNDV_PROTO_TARGET_H
#define ZRNDV_PROTO_TARGET_H

#include "core/domain.h"
#include "core/vc.h"
#include "proto/wire.h"

int zrndv_target_on_rma(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* The transfer of a long one is over. */
void zrndv_target_finish(struct zrndv_request *request);

/* The region is closing: fails the transfers that use it, and has each NIC forget it. */
void zrndv_target_revoke(struct zrndv_region *region);

#endif
