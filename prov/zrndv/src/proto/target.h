/* SPDX-License-Identifier: BSD-2-Clause */
/* Our part in a peer's RMA and atomics. Every key, range and right of access is checked here. */
#ifndef ZRNDV_PROTO_TARGET_H
#define ZRNDV_PROTO_TARGET_H

#include "core/context.h"
#include "proto/wire.h"

/* A WRITE, a READ or an ATOMIC, short or long. */
int zrndv_target_on_rma(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* The region is closing: fails the transfers that use it, and has each worker and NIC forget it. */
void zrndv_target_revoke(struct zrndv_region *region);
/* Has the NICs let go of the region, and peers find out afresh whether they may reach it. */
void zrndv_target_withdraw(struct zrndv_region *region);
/* The worker is closing, and has no transfers: its NICs let go of every region. */
void zrndv_target_withdraw_all(struct zrndv_worker *worker);

#endif
