/* SPDX-License-Identifier: BSD-2-Clause */
/* The arbiter's turns and quota, over connections that only count what they are asked to move. */
#include <criterion/criterion.h>

#include "core/arbiter.h"

enum { VCS = 5 };

static struct zrndv_arbiter arbiter = { .scheduled = TAILQ_HEAD_INITIALIZER(arbiter.scheduled) };
static struct zrndv_vc vcs[VCS];
static struct {
	ssize_t moves;
	enum zrndv_status status;
	struct zrndv_vc *wakes;
} acts[VCS];
static char turns[32];

static enum zrndv_status serve(struct zrndv_vc *vc, ssize_t *quota)
{
	turns[strlen(turns)] = (char)('0' + (vc - vcs));
	*quota -= acts[vc - vcs].moves;
	if (acts[vc - vcs].wakes)
		zrndv_arbiter_add(&arbiter, acts[vc - vcs].wakes);
	return acts[vc - vcs].status;
}

static void add(size_t i, enum zrndv_status status, ssize_t moves)
{
	acts[i].status = status;
	acts[i].moves = moves;
	zrndv_arbiter_add(&arbiter, &vcs[i]);
}

static bool run(const char *expected)
{
	bool moved;

	memset(turns, 0, sizeof(turns));
	moved = zrndv_arbiter_run(&arbiter, serve);
	cr_assert_str_eq(turns, expected);
	return moved;
}

Test(arbiter, each_has_one_turn_in_a_run)
{
	cr_assert_not(run(""));
	add(2, ZRNDV_RUNNABLE, 1);
	add(0, ZRNDV_IDLE, 1);
	add(1, ZRNDV_BLOCKED, 0);
	add(2, ZRNDV_RUNNABLE, 1);
	cr_assert(run("201"));
	cr_assert(run("21"));
}

Test(arbiter, next_run_begins_where_the_quota_ran_out)
{
	for (size_t i = 0; i < VCS; i++)
		add(i, ZRNDV_RUNNABLE, ZRNDV_QUOTA / 2);
	run("01");
	run("23");
	run("40");
	acts[1].moves = 100 * ZRNDV_QUOTA;
	run("1");
	run("23");
}

Test(arbiter, sleep_is_allowed_only_when_all_are_blocked)
{
	add(0, ZRNDV_BLOCKED, ZRNDV_QUOTA);
	add(1, ZRNDV_BLOCKED, 0);
	cr_assert(arbiter.has_runnable);
	run("0");
	cr_assert(arbiter.has_runnable, "one has had no turn");
	acts[0].moves = 0;
	cr_assert_not(run("10"));
	cr_assert_not(arbiter.has_runnable);

	acts[1].status = ZRNDV_RUNNABLE;
	run("10");
	cr_assert(arbiter.has_runnable);
	zrndv_arbiter_remove(&arbiter, &vcs[0]);
	zrndv_arbiter_remove(&arbiter, &vcs[1]);
	cr_assert_not(arbiter.has_runnable);
}

Test(arbiter, one_added_during_a_run_waits_for_the_next)
{
	add(0, ZRNDV_IDLE, 1);
	add(1, ZRNDV_IDLE, 1);
	acts[0].wakes = &vcs[3];
	acts[1].wakes = &vcs[1];
	run("01");
	cr_assert(arbiter.has_runnable);
	acts[1].wakes = NULL;
	run("31");
	run("");
}
