/* SPDX-License-Identifier: BSD-2-Clause */
/* What a CQ, a counter or the progress thread polls, and how it sleeps until there is work. */
#ifndef ZRNDV_CORE_WAIT_H
#define ZRNDV_CORE_WAIT_H

#include <stdatomic.h>

#include <rdma/fi_eq.h>

#include "core/lock.h"

struct zrndv_worker;

struct zrndv_wait {
	struct zrndv_lock_ref lock; /* the same lock as each of its workers has */
	struct zrndv_worker **worker;
	size_t worker_count;
	unsigned int sleepers;
	bool tried; /* fi_trywait counts as a sleeper, until the program is back */
	bool kicked;

	struct zrndv_domain *domain;
	enum fi_wait_obj kind;
	bool whole_domain; /* every endpoint may concern it */
	int epoll;	   /* over `event` and the endpoints; -1 if it cannot sleep */
	int event;
	TAILQ_ENTRY(zrndv_wait) entry;
};

static inline bool zrndv_wait_has_fd(enum fi_wait_obj kind)
{
	return kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD;
}

static inline bool zrndv_wait_is_offered(enum fi_wait_obj kind)
{
	return zrndv_wait_has_fd(kind) || kind == FI_WAIT_NONE || kind == FI_WAIT_YIELD;
}

/* These hold the domain's lock. `kind` is one that is offered. */
int zrndv_wait_open(struct zrndv_wait *wait, struct zrndv_domain *domain, enum fi_wait_obj kind);
void zrndv_wait_close(struct zrndv_wait *wait);
int zrndv_wait_add(struct zrndv_wait *wait, struct zrndv_worker *worker);
void zrndv_wait_remove(struct zrndv_wait *wait, struct zrndv_worker *worker);
int zrndv_wait_add_domain(struct zrndv_wait *wait);

/* Counts one more sleeper, and makes any new work show on `epoll`. False if there is some. */
bool zrndv_wait_arm(struct zrndv_wait *wait);
void zrndv_wait_disarm(struct zrndv_wait *wait);

/* Makes `epoll` readable. It needs no lock. */
void zrndv_wait_signal(struct zrndv_wait *wait);

/* What the sleepers wait for may have come about. */
ZRNDV_INLINE void zrndv_wait_kick(struct zrndv_wait *wait)
{
	if (zrndv_unlikely(wait->sleepers) && !wait->kicked) {
		wait->kicked = true;
		zrndv_wait_signal(wait);
	}
}

/* A call by another thread may have used up, or added to, what the endpoint's sleepers await. */
void zrndv_wait_rearm(struct zrndv_worker *worker);

#endif
