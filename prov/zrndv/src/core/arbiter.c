/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/arbiter.h"

void zrndv_arbiter_remove(struct zrndv_arbiter *arbiter, struct zrndv_vc *vc)
{
	if (vc->active)
		TAILQ_REMOVE(&arbiter->active, vc, active_entry);
	vc->active = false;
	if (TAILQ_EMPTY(&arbiter->active))
		arbiter->restless = false;
}

void zrndv_arbiter_serve(struct zrndv_arbiter *arbiter, struct zrndv_vc *vc, zrndv_serve_fn *serve,
			 ssize_t *quota)
{
	enum zrndv_verdict verdict;

	zrndv_arbiter_remove(arbiter, vc);
	verdict = serve(vc, quota);
	if (verdict != ZRNDV_RESTS && !vc->active) {
		TAILQ_INSERT_TAIL(&arbiter->active, vc, active_entry);
		vc->active = true;
	}
	arbiter->restless |= verdict == ZRNDV_RUNS;
}

bool zrndv_arbiter_run(struct zrndv_arbiter *arbiter, zrndv_serve_fn *serve)
{
	struct zrndv_vc *last = TAILQ_LAST(&arbiter->active, zrndv_vcs), *vc = NULL;
	ssize_t quota = ZRNDV_QUOTA;

	arbiter->restless = false;
	while (vc != last) {
		if (quota <= 0) {
			arbiter->restless = true;
			break;
		}
		vc = TAILQ_FIRST(&arbiter->active);
		zrndv_arbiter_serve(arbiter, vc, serve, &quota);
	}
	return quota != ZRNDV_QUOTA;
}
