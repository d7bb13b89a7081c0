/* SPDX-License-Identifier: BSD-2-Clause */
/* Giving memory back to the system once a burst of requests, messages or completions is over. */
#ifndef ZRNDV_CORE_TRIM_H
#define ZRNDV_CORE_TRIM_H

#include "core/worker.h"

/* Called on each of the worker's ticks. */
void zrndv_trim_tick(struct zrndv_worker *worker, uint64_t now);

#endif
