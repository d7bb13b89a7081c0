/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_getname and fi_setname. An endpoint's name is the address of its listener. It listens from the
 * moment it is opened, so that no other process can take the port that fi_getname has reported.
 */
#ifndef ZRNDV_API_NAME_H
#define ZRNDV_API_NAME_H

#include <rdma/fi_cm.h>

#include "api/addresses.h"
#include "api/object.h"

/* Chooses a source address if `addresses` lacks one, listens there, and so gives `ep` its name. */
int zrndv_ep_listen(struct zrndv_ep *ep, struct zrndv_addresses *addresses,
		    const struct zrndv_hints *hints);

extern struct fi_ops_cm zrndv_name_ops;

#endif
