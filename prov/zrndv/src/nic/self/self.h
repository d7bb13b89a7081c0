/* SPDX-License-Identifier: BSD-2-Clause */
/* The NIC through which an endpoint reaches itself. Its get copies from IOV to IOV, once. */
#ifndef ZRNDV_NIC_SELF_SELF_H
#define ZRNDV_NIC_SELF_SELF_H

#include "nic/nic.h"

struct zrndv_nic *zrndv_self_open(const struct zrndv_nic_env *env);

/* The NIC's only link. */
struct zrndv_link *zrndv_self_link(struct zrndv_nic *nic);

#endif
