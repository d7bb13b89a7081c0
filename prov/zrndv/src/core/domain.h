/* SPDX-License-Identifier: BSD-2-Clause */
/* What a domain's objects share: one lock, and the regions. */
#ifndef ZRNDV_CORE_DOMAIN_H
#define ZRNDV_CORE_DOMAIN_H

#include <stdatomic.h>

#include <rdma/fi_domain.h>

#include "base/gate.h"
#include "base/param.h"
#include "core/region.h"

struct zrndv_domain {
	struct fid_domain fid;
	struct zrndv_gate gate;
	bool threaded;	     /* data calls hold the gate's mutex; control calls always do */
	atomic_bool crowded; /* other programs that poll want this core */
	bool yield;	     /* polls have found nothing for a while */
	bool attended;	     /* the program has polled since the progress thread last looked */
	struct zrndv_regions regions;

	TAILQ_HEAD(, zrndv_worker) workers; /* the enabled ones */
	TAILQ_HEAD(, zrndv_wait) waits;
	size_t users;

	struct zrndv_fabric *fabric;
	struct zrndv_eq *eq;
	struct zrndv_progress_thread *thread; /* under automatic progress */
	uint32_t addr_format;
	int mr_mode;
	size_t key_len;
	uint8_t key[ZRNDV_AUTH_KEY_MAX];
};

/* Around a control call, which may come from any thread, but not from a forked child. */
static inline void zrndv_domain_lock(struct zrndv_domain *domain)
{
	zrndv_gate_lock(&domain->gate);
}

static inline void zrndv_domain_unlock(struct zrndv_domain *domain)
{
	zrndv_gate_unlock(&domain->gate);
}

/* Around a data call. In a forked child enter fails, and then there is nothing to leave. */
ZRNDV_INLINE bool zrndv_domain_enter(struct zrndv_domain *domain)
{
	return zrndv_gate_try(&domain->gate) || zrndv_gate_enter(&domain->gate, domain->threaded);
}

ZRNDV_INLINE void zrndv_domain_leave(struct zrndv_domain *domain)
{
	if (zrndv_unlikely(domain->threaded))
		zrndv_gate_unlock(&domain->gate);
	else
		zrndv_gate_leave(&domain->gate);
}

#endif
