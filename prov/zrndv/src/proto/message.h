/* SPDX-License-Identifier: BSD-2-Clause */
/* A message that arrives. */
#ifndef ZRNDV_PROTO_MESSAGE_H
#define ZRNDV_PROTO_MESSAGE_H

#include "core/vc.h"
#include "proto/wire.h"

int zrndv_message_on_send(struct zrndv_vc *vc, const struct zrndv_frame *frame);

#endif
