/* SPDX-License-Identifier: BSD-2-Clause */
/* Failing the receives that name a peer whose connection has been lost. */
#ifndef ZRNDV_PROTO_LOST_SOURCE_H
#define ZRNDV_PROTO_LOST_SOURCE_H

#include "core/context.h"

/*
 * A receive names a whole endpoint, whichever of its contexts sends. So this fails those that name
 * any context of the peer's endpoint, in the VC's receive context or the one that it shares.
 */
void zrndv_lost_source_fail(struct zrndv_vc *vc, int err);

#endif
