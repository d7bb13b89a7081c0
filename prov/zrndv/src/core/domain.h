/* SPDX-License-Identifier: BSD-2-Clause */
/* The domain: what its endpoints, CQs and counters share. That is the locks and the regions. */
#ifndef ZRNDV_CORE_DOMAIN_H
#define ZRNDV_CORE_DOMAIN_H

#include <rdma/fi_domain.h>

#include "base/param.h"
#include "core/lock.h"
#include "core/region.h"
#include "core/trigger.h"

/* Unless a field says otherwise, any one of the domain's locks is enough to read it. */
struct zrndv_domain {
	struct fid_domain fid;
	struct zrndv_lock lock; /* the domain's own, which heads the chain of its workers' locks */
	bool lock_per_worker;	/* false if every object uses `lock` */
	struct zrndv_regions regions;

	TAILQ_HEAD(, zrndv_worker) workers; /* those of the enabled endpoints */
	TAILQ_HEAD(, zrndv_wait) waits;	    /* of every CQ and counter, and the progress thread */
	size_t users;			    /* the open objects, which keep it from closing */
	/* Deferred work that changes counters. The one lock that all those have guards it. */
	struct zrndv_triggers counter_work;

	struct zrndv_fabric *fabric;
	struct zrndv_eq *eq;
	struct zrndv_progress_thread *thread; /* NULL unless progress is automatic */
	uint32_t addr_format;
	int mr_mode;
	size_t auth_key_len;
	uint8_t auth_key[ZRNDV_AUTH_KEY_MAX]; /* for the endpoints that have none of their own */

	/* Keeps workers apart during an atomic operation that the CPU cannot do in one step. */
	pthread_mutex_t atomics_mutex;
};

/*
 * Begins a control call that changes what workers share. It takes every lock of the domain, and so
 * excludes all other calls. It may come from any thread, but not from a forked child.
 */
static inline void zrndv_domain_lock(struct zrndv_domain *domain)
{
	zrndv_locks_acquire(&domain->lock);
}

static inline void zrndv_domain_unlock(struct zrndv_domain *domain)
{
	zrndv_locks_release(&domain->lock);
}

/* For assertions. */
static inline bool zrndv_domain_is_locked(const struct zrndv_domain *domain)
{
	return zrndv_locks_are_held(&domain->lock);
}

#endif
