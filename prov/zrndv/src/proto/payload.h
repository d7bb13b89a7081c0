/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The bytes that a sender pushes, as they arrive: in EAGER and DATA frames, or announced by
 * PUT_DONE.
 */
#ifndef ZRNDV_PROTO_PAYLOAD_H
#define ZRNDV_PROTO_PAYLOAD_H

#include "core/vc.h"
#include "proto/wire.h"

int zrndv_payload_on_eager(struct zrndv_vc *vc, const struct zrndv_frame *frame);
int zrndv_payload_on_data(struct zrndv_vc *vc, const struct zrndv_frame *frame);
int zrndv_payload_on_put_done(struct zrndv_vc *vc, const struct zrndv_frame *frame);

/* For zrndv_nic_callbacks: the rest of a frame whose payload had not all come with its header. */
struct zrndv_span zrndv_payload_scatter_span(struct zrndv_link *link, size_t len);
void zrndv_payload_scattered(struct zrndv_link *link, size_t len);

#endif
