/* SPDX-License-Identifier: BSD-2-Clause */
/* The arbiter's round robin. */
#include "core/arbiter.h"

void zrndv_arbiter_remove(struct zrndv_arbiter *arbiter, struct zrndv_vc *vc)
{
	if (vc->scheduled)
		TAILQ_REMOVE(&arbiter->scheduled, vc, arbiter_entry);
	vc->scheduled = false;
	if (TAILQ_EMPTY(&arbiter->scheduled))
		arbiter->has_runnable = false;
}

void zrndv_arbiter_serve(struct zrndv_arbiter *arbiter, struct zrndv_vc *vc, zrndv_serve_fn *serve,
			 ssize_t *quota)
{
	enum zrndv_status status;

	zrndv_arbiter_remove(arbiter, vc);
	status = serve(vc, quota);
	/* The turn itself may have scheduled the VC again. */
	if (status != ZRNDV_IDLE && !vc->scheduled) {
		TAILQ_INSERT_TAIL(&arbiter->scheduled, vc, arbiter_entry);
		vc->scheduled = true;
	}
	arbiter->has_runnable |= status == ZRNDV_RUNNABLE;
}

bool zrndv_arbiter_run(struct zrndv_arbiter *arbiter, zrndv_serve_fn *serve)
{
	struct zrndv_vc *last = TAILQ_LAST(&arbiter->scheduled, zrndv_vcs), *vc = NULL;
	ssize_t quota = ZRNDV_QUOTA;

	arbiter->has_runnable = false;
	while (vc != last) {
		if (quota <= 0) {
			arbiter->has_runnable = true;
			break;
		}
		vc = TAILQ_FIRST(&arbiter->scheduled);
		zrndv_arbiter_serve(arbiter, vc, serve, &quota);
	}
	return quota != ZRNDV_QUOTA;
}
