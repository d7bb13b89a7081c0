/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Catching up. A poll does a bounded amount of work, which suits a program that polls again at
 * once. But RMA that needs its target would then move one quota for each call of a program that
 * polls rarely. So such a program's poll goes on for as long as RMA keeps coming.
 */
#ifndef ZRNDV_PROTO_CATCH_UP_H
#define ZRNDV_PROTO_CATCH_UP_H

#include "core/worker.h"

/* Follows a poll that found work, if `worker->catch_up.wanted`. `poll` makes one more. */
void zrndv_catch_up(struct zrndv_worker *worker, bool (*poll)(struct zrndv_worker *worker));

#endif
