/* SPDX-License-Identifier: BSD-2-Clause */
/* What the protocols do when the connection manager makes, connects, loses or frees a peer. */
#ifndef ZRNDV_PROTO_CONNECTION_H
#define ZRNDV_PROTO_CONNECTION_H

#include "core/context.h"

extern const struct zrndv_cm_callbacks zrndv_connection_callbacks;

/* Ends every transfer that the peer began. A whole unexpected message can still be received. */
void zrndv_connection_fail_peer_transfers(struct zrndv_vc *vc, int err);
/* Ends all of a VC's work in both directions, and makes it ready for a new connection. */
void zrndv_connection_reset(struct zrndv_vc *vc, int err);

#endif
