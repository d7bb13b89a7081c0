/* SPDX-License-Identifier: BSD-2-Clause */
/* Deciding when frames may begin to leave on a peer's bootstrap link. */
#ifndef ZRNDV_CM_TX_H
#define ZRNDV_CM_TX_H

#include "cm/peer.h"

/*
 * Sets peer->tx, unless something still holds our frames back. Call it whenever such a condition
 * ends.
 */
void zrndv_tx_try_start(struct zrndv_peer *peer);

#endif
