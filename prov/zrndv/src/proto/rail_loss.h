/* SPDX-License-Identifier: BSD-2-Clause */
/* What becomes of a VC's transfers when one of its bulk rails fails: they go on by the others. */
#ifndef ZRNDV_PROTO_RAIL_LOSS_H
#define ZRNDV_PROTO_RAIL_LOSS_H

#include "cm/peer.h"

/* The `rail_lost` of zrndv_cm_callbacks. Afterwards the link has no pending work and no memh. */
void zrndv_rail_lost(struct zrndv_peer *peer, struct zrndv_link *link);

#endif
