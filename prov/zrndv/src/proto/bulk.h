/* SPDX-License-Identifier: BSD-2-Clause */
/* Streamed bytes, from the frames of HEAD and DATA into their sink's buffer. */
#ifndef ZRNDV_PROTO_BULK_H
#define ZRNDV_PROTO_BULK_H

#include "core/vc.h"
#include "proto/wire.h"

int zrndv_bulk_on_head(struct zrndv_vc *vc, const struct zrndv_frame *frame);
int zrndv_bulk_on_data(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* For zrndv_nic_host. */
struct zrndv_span zrndv_bulk_place(struct zrndv_link *link, size_t len);
void zrndv_bulk_placed(struct zrndv_link *link, size_t len);

#endif
