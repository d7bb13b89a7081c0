/* SPDX-License-Identifier: BSD-2-Clause */
/* Serves the connections that have work in turn, so that none waits for another's transfer. */
#ifndef ZRNDV_CORE_ARBITER_H
#define ZRNDV_CORE_ARBITER_H

#include "core/vc.h"

/* The bytes that one progress call may move, beyond the last segment that it begins. */
#define ZRNDV_QUOTA ((ssize_t)(64 * ZRNDV_KIB))

enum zrndv_verdict {
	ZRNDV_RESTS,   /* nothing to do until something adds it again */
	ZRNDV_BLOCKED, /* by its link, which wakes a sleeper when there is room */
	ZRNDV_RUNS,    /* it must be served again, whatever the link does */
};

struct zrndv_arbiter {
	struct zrndv_vcs active;
	bool restless; /* one of them runs, or has not been served yet */
};

/* Takes what it moves off *quota. */
typedef enum zrndv_verdict zrndv_serve_fn(struct zrndv_vc *vc, ssize_t *quota);

static inline void zrndv_arbiter_add(struct zrndv_arbiter *arbiter, struct zrndv_vc *vc)
{
	if (!vc->active)
		TAILQ_INSERT_TAIL(&arbiter->active, vc, active_entry);
	vc->active = arbiter->restless = true;
}

void zrndv_arbiter_remove(struct zrndv_arbiter *arbiter, struct zrndv_vc *vc);

/* Gives one connection a turn, and puts it last if it has more to do. */
void zrndv_arbiter_serve(struct zrndv_arbiter *arbiter, struct zrndv_vc *vc, zrndv_serve_fn *serve,
			 ssize_t *quota);

/* At most one turn for each, within the quota. Says if anything moved. */
bool zrndv_arbiter_run(struct zrndv_arbiter *arbiter, zrndv_serve_fn *serve);

#endif
