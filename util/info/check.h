/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * zrndv_info's checks, in the order of its report. One that returns false has found zrndv unusable,
 * so the trials after it are left out.
 */
#ifndef INFO_CHECK_H
#define INFO_CHECK_H

#include "base/param.h"
#include "cm/iface.h"

/* plugin.c: must come before any other call starts libfabric. */
bool check_plugin(void);

/* settings.c */
bool check_settings(struct zrndv_params *params);
void list_settings(void);

/* network.c */
bool check_interface(const struct zrndv_params *params, struct zrndv_iface *iface);
void check_transports(const struct zrndv_params *params, const struct zrndv_iface *iface);

/* kernel.c */
void check_kernel(const struct zrndv_params *params);

/* single.c */
void check_single_copy(const struct zrndv_params *params);

#endif
