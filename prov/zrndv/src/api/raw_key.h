/* SPDX-License-Identifier: BSD-2-Clause */
/* Raw keys. A raw key is the eight bytes of the key, lowest first, so mapping one keeps no state.
 */
#ifndef ZRNDV_API_RAW_KEY_H
#define ZRNDV_API_RAW_KEY_H

#include "core/region.h"

/* fi_mr_raw_attr. */
int zrndv_raw_key_get(const struct zrndv_region *region, struct fi_mr_raw_attr *attr);
/* A domain's fi_control, whose commands are those of fi_mr_map_raw and fi_mr_unmap_key. */
int zrndv_raw_key_control(struct fid *domain, int command, void *arg);

#endif
