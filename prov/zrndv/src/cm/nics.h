/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening a worker's NICs, each when a connection first needs it. */
#ifndef ZRNDV_CM_NICS_H
#define ZRNDV_CM_NICS_H

#include "cm/cm.h"

/*
 * The NIC of this transport, or NULL if it cannot be opened. `control` goes to the descriptor's
 * open.
 */
struct zrndv_nic *zrndv_cm_nic(struct zrndv_cm *cm, enum zrndv_transport transport,
			       zrndv_control_fn *control);

#endif
