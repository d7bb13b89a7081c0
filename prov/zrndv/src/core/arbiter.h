/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The arbiter gives the VCs that have work a turn each, round robin, so that a large transfer to
 * one peer does not delay a small message to another.
 */
#ifndef ZRNDV_CORE_ARBITER_H
#define ZRNDV_CORE_ARBITER_H

#include "core/vc.h"

/* The bytes that one progress call may move. It finishes the segment with which it passes this. */
#define ZRNDV_QUOTA ((ssize_t)(64 * ZRNDV_KIB))

/* What is left to do after a turn. Of several results, the greatest holds. */
enum zrndv_status {
	ZRNDV_IDLE,	/* nothing, until some event schedules it again */
	ZRNDV_BLOCKED,	/* work waits for room on the link, which wakes a sleeper when there is some
			 */
	ZRNDV_RUNNABLE, /* work could go on at once, so the program must not sleep */
};

struct zrndv_arbiter {
	struct zrndv_vcs scheduled;
	bool has_runnable; /* one of them is runnable, or has not had its first turn */
};

/* One VC's turn. It takes the bytes that it moves off *quota. */
typedef enum zrndv_status zrndv_serve_fn(struct zrndv_vc *vc, ssize_t *quota);

static inline void zrndv_arbiter_add(struct zrndv_arbiter *arbiter, struct zrndv_vc *vc)
{
	if (!vc->scheduled)
		TAILQ_INSERT_TAIL(&arbiter->scheduled, vc, arbiter_entry);
	vc->scheduled = arbiter->has_runnable = true;
}

void zrndv_arbiter_remove(struct zrndv_arbiter *arbiter, struct zrndv_vc *vc);

/* Gives one VC a turn, and puts it last in the list unless it is then idle. */
void zrndv_arbiter_serve(struct zrndv_arbiter *arbiter, struct zrndv_vc *vc, zrndv_serve_fn *serve,
			 ssize_t *quota);

/* Gives each scheduled VC at most one turn, until ZRNDV_QUOTA is spent. True if anything moved. */
bool zrndv_arbiter_run(struct zrndv_arbiter *arbiter, zrndv_serve_fn *serve);

#endif
