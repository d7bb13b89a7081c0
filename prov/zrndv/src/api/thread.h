/* SPDX-License-Identifier: BSD-2-Clause */
/* Starting and stopping a domain's progress thread, which serves FI_PROGRESS_AUTO. */
#ifndef ZRNDV_API_THREAD_H
#define ZRNDV_API_THREAD_H

#include "core/domain.h"

/* Neither is called with the domain's lock. */
int zrndv_thread_start(struct zrndv_domain *domain);
void zrndv_thread_stop(struct zrndv_domain *domain);

#endif
