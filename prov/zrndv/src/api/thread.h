/* SPDX-License-Identifier: BSD-2-Clause */
/* Automatic progress: one thread for each domain, which stands back while the program polls. */
#ifndef ZRNDV_API_THREAD_H
#define ZRNDV_API_THREAD_H

#include "core/domain.h"

/* Neither is called with the domain's lock. */
int zrndv_thread_start(struct zrndv_domain *domain);
void zrndv_thread_stop(struct zrndv_domain *domain);

#endif
