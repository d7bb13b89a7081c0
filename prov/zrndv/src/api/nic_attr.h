/* SPDX-License-Identifier: BSD-2-Clause */
/* The `nic` of an fi_info, as fi_nic(3) has it: what an interface's device, bus and link are. */
#ifndef ZRNDV_API_NIC_ATTR_H
#define ZRNDV_API_NIC_ATTR_H

#include <rdma/fabric.h>

#include "cm/iface.h"

/* NULL if there is no memory. fi_dupinfo, fi_tostr and fi_freeinfo work on it through its ops. */
struct fid_nic *zrndv_nic_attr_new(const struct zrndv_iface *iface);

#endif
