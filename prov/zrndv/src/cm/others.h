/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's listeners on its other addresses: those that its name lists for peers that cannot
 * reach the first, and those of its bulk rails. They all have the port of the first.
 */
#ifndef ZRNDV_CM_OTHERS_H
#define ZRNDV_CM_OTHERS_H

#include "cm/cm.h"

/*
 * zrndv_cm_listen, and then the same port on the other addresses. One that cannot be had is left
 * out of the name. All the listeners, and so all sockets that they accept, get our traffic class.
 */
int zrndv_cm_listen_all(struct zrndv_cm *cm, const struct zrndv_name *wanted,
			const struct in6_addr *shown, bool with_token);

#endif
