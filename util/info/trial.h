/* SPDX-License-Identifier: BSD-2-Clause */
/* Really moves data through the plug-in, between two new processes, and reads its statistics. */
#ifndef INFO_TRIAL_H
#define INFO_TRIAL_H

#include "base/param.h"
#include "nic/table.h"

/*
 * NULL if checked data went over `transport` and, unless `back_end` is ZRNDV_SINGLE_NONE, by that
 * back end in both directions. Otherwise what the provider or the trial said, which is "" if the
 * data arrived by another path.
 */
const char *trial_run(enum zrndv_transport transport, enum zrndv_single_copy back_end);

#endif
