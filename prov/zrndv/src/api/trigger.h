/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_trigger(3): operations with FI_TRIGGER, and the domain's deferred work queue. */
#ifndef ZRNDV_API_TRIGGER_H
#define ZRNDV_API_TRIGGER_H

#include "api/object.h"
#include "proto/post_recv.h"

/* For a data call that has FI_TRIGGER, and whose arguments have been checked. It holds no lock. */
int zrndv_trigger_op(struct zrndv_ep *ep, const struct zrndv_op *op);
int zrndv_trigger_recv(struct zrndv_ep *ep, const struct zrndv_recv *recv);

/* A domain's fi_control: FI_QUEUE_WORK, FI_CANCEL_WORK and FI_FLUSH_WORK. */
int zrndv_work_control(struct fid *fid, int command, void *arg);

#endif
