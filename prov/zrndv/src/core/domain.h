/* SPDX-License-Identifier: BSD-2-Clause */
/* What a domain's objects share: one lock, the requests and the regions. */
#ifndef ZRNDV_CORE_DOMAIN_H
#define ZRNDV_CORE_DOMAIN_H

#include <pthread.h>
#include <stdatomic.h>

#include <rdma/fi_domain.h>

#include "core/region.h"
#include "core/request.h"

struct zrndv_domain {
	struct fid_domain fid;
	bool threaded;	     /* data calls take the lock; control calls always do */
	atomic_bool crowded; /* other programs that poll want this core */
	bool yield;	     /* polls have found nothing for a while */
	bool attended;	     /* the program has polled since the progress thread last looked */
	struct zrndv_request_pool requests;
	struct zrndv_regions regions;
	pthread_mutex_t lock;

	TAILQ_HEAD(, zrndv_ep) endpoints; /* the enabled ones */
	TAILQ_HEAD(, zrndv_wait) waits;
	size_t users;
	unsigned int fork_generation;

	struct zrndv_fabric *fabric;
	struct zrndv_eq *eq;
	struct zrndv_progress_thread *thread; /* under automatic progress */
	uint32_t addr_format;
	int mr_mode;
	size_t key_len;
	uint8_t key[ZRNDV_AUTH_KEY_MAX];
};

static inline void zrndv_domain_lock(struct zrndv_domain *domain)
{
	pthread_mutex_lock(&domain->lock);
}

static inline void zrndv_domain_unlock(struct zrndv_domain *domain)
{
	pthread_mutex_unlock(&domain->lock);
}

ZRNDV_INLINE void zrndv_domain_enter(struct zrndv_domain *domain)
{
	if (zrndv_unlikely(domain->threaded))
		zrndv_domain_lock(domain);
}

ZRNDV_INLINE void zrndv_domain_leave(struct zrndv_domain *domain)
{
	if (zrndv_unlikely(domain->threaded))
		zrndv_domain_unlock(domain);
}

#endif
