/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_cancel: finding an operation by its context, and ending it with FI_ECANCELED. */
#ifndef ZRNDV_PROTO_CANCEL_H
#define ZRNDV_PROTO_CANCEL_H

#include "core/ep.h"

/* Ends one operation that has this context, if there is one. */
void zrndv_cancel(struct zrndv_ep *ep, void *context);

#endif
