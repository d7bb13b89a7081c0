/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's name. It listens from the moment it is opened, so that the name is its own. */
#ifndef ZRNDV_API_NAME_H
#define ZRNDV_API_NAME_H

#include <rdma/fi_cm.h>

#include "api/addresses.h"
#include "api/object.h"

/* Settles the addresses, and takes it as the endpoint's name. */
int zrndv_ep_listen(struct zrndv_ep *ep, struct zrndv_addresses *addresses,
		    const struct zrndv_hints *hints);

extern struct fi_ops_cm zrndv_name_ops;

#endif
