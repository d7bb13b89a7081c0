/* SPDX-License-Identifier: BSD-2-Clause */
/* The selector, on simulated jobs whose costs the test decides. */
#include <criterion/criterion.h>

#include "base/selector.h"
#include "rig/rig.h"

enum { ALL = (1 << ZRNDV_METHODS_MAX) - 1 };

struct simulation {
	struct zrndv_selector selector;
	uint32_t cost[ZRNDV_METHODS_MAX];
	unsigned int noise; /* each job takes up to so many percent longer */
	uint64_t random;
	uint64_t clock, ideal_clock; /* the time spent, and that which the best method would have */
	uint64_t uses[ZRNDV_METHODS_MAX], changes;
};

static void finish_job(struct simulation *sim, unsigned int method)
{
	uint64_t percent = 100 + (sim->noise ? rig_random(&sim->random) % sim->noise : 0);
	uint64_t least = zrndv_min(sim->cost[0], zrndv_min(sim->cost[1], sim->cost[2]));
	uint32_t cost = (uint32_t)(sim->cost[method] * percent / 100);

	sim->clock += cost;
	sim->ideal_clock += least * percent / 100;
	sim->uses[method]++;
	sim->changes += zrndv_selector_note(&sim->selector, method, cost);
}

static void run(struct simulation *sim, int jobs, unsigned int allowed)
{
	while (jobs--)
		finish_job(sim, zrndv_selector_choose(&sim->selector, allowed));
}

static double loss(const struct simulation *sim)
{
	return (double)sim->clock / (double)sim->ideal_clock - 1;
}

Test(selector, finds_the_cheapest_within_twenty_jobs)
{
	for (unsigned int first = 0; first < ZRNDV_METHODS_MAX; first++) {
		for (unsigned int best = 0; best < ZRNDV_METHODS_MAX; best++) {
			struct simulation sim = { .selector.best = (uint8_t)first,
						  .cost = { 1500, 1200, 3000 } };

			sim.cost[best] = 1000;
			run(&sim, 20, ALL);
			cr_assert_eq(sim.selector.best, best);
		}
	}
}

Test(selector, a_hundred_jobs_lose_under_a_tenth)
{
	for (uint32_t other = 1100; other <= 3000; other += 100) {
		struct simulation sim = { .cost = { 1000, other, other } };

		run(&sim, 100, ALL);
		cr_assert_lt(loss(&sim), 0.1, "%f with others at %u", loss(&sim), other);
	}
}

Test(selector, a_long_program_loses_under_a_hundredth_and_still_holds_trials)
{
	struct simulation sim = { .cost = { 2000, 1000, 1300 }, .noise = 20, .random = 1 };

	run(&sim, 100000, ALL);
	cr_assert_lt(loss(&sim), 0.01);
	cr_assert_eq(sim.changes, 1);
	cr_assert(sim.uses[0] > 40 && sim.uses[2] > 40);
}

Test(selector, equal_methods_are_not_swapped)
{
	struct simulation sim = { .cost = { 1000, 1000, 1000 }, .noise = 5, .random = 1 };

	run(&sim, 100000, ALL);
	cr_assert_eq(sim.changes, 0);
}

Test(selector, a_method_that_is_slow_to_warm_up_wins_its_first_trial)
{
	struct simulation sim = { .cost = { 1000, 1100, 3000 } };

	run(&sim, 9, 1 << 0 | 1 << 1);
	sim.cost[1] = 700;
	run(&sim, 3, 1 << 0 | 1 << 1);
	cr_assert_eq(sim.selector.best, 1);
}

Test(selector, one_slow_job_changes_nothing)
{
	for (int slow = 0; slow < 200; slow++) {
		struct simulation sim = { .cost = { 1000, 1200, 1200 } };

		run(&sim, slow, ALL);
		sim.cost[0] = 50000;
		run(&sim, 1, ALL);
		sim.cost[0] = 1000;
		run(&sim, 200, ALL);
		cr_assert_eq(sim.changes, 0, "job %d", slow);
	}
}

Test(selector, follows_a_change_in_the_best_method_soon)
{
	struct simulation sim = { .cost = { 1000, 1500, 1500 } };

	run(&sim, 10000, ALL);
	sim.cost[0] = 2000;
	run(&sim, 60, ALL);
	cr_assert_neq(sim.selector.best, 0);
}

Test(selector, follows_a_change_in_another_method_in_the_end)
{
	struct simulation sim = { .cost = { 1000, 1500, 1500 } };

	run(&sim, 10000, ALL);
	sim.cost[2] = 700;
	/* Its trial has a regret of two jobs, and it has lost often. */
	run(&sim, 2 * 2048 + 10, ALL);
	cr_assert_eq(sim.selector.best, 2);
}

Test(selector, a_hastened_method_is_tried_at_once)
{
	struct simulation sim = { .cost = { 1000, 1500, 1500 } };

	run(&sim, 24, ALL);
	sim.cost[2] = 700;
	zrndv_selector_hasten(&sim.selector, 2);
	run(&sim, 4, ALL);
	cr_assert_eq(sim.selector.best, 2);
}

Test(selector, a_new_one_skips_the_trials_that_another_lost_clearly)
{
	struct simulation first = { .cost = { 2000, 1000, 1050 } }, second = first;
	struct zrndv_findings findings;

	run(&first, 100, ALL);
	findings = zrndv_selector_findings(&first.selector);
	zrndv_selector_inherit(&second.selector, &findings);
	run(&second, 30, ALL);
	cr_assert(!second.uses[0] && second.uses[2] && !second.changes);
}

Test(selector, uses_only_what_is_allowed)
{
	struct simulation sim = { .cost = { 3000, 1000, 2000 } };

	run(&sim, 1000, 1 << 0 | 1 << 2);
	cr_assert(!sim.uses[1] && sim.selector.best == 2);
	sim.uses[2] = 0;
	run(&sim, 1000, 1 << 0);
	cr_assert(!sim.uses[1] && !sim.uses[2]);
}

/* A stream's jobs are all begun before any has ended. */
Test(selector, a_window_of_jobs_holds_one_trial)
{
	struct simulation sim = { .cost = { 1000, 5000, 500 } };
	unsigned int window[64];

	for (int round = 0; round < 4; round++) {
		for (size_t i = 0; i < ZRNDV_COUNT(window); i++)
			window[i] = zrndv_selector_choose(&sim.selector, ALL);
		for (size_t i = 0; i < ZRNDV_COUNT(window); i++)
			finish_job(&sim, window[i]);
	}
	cr_assert_eq(sim.uses[1], 4);
	cr_assert_eq(sim.selector.best, 2);
}

Test(selector, a_trial_whose_jobs_never_end_is_given_up)
{
	struct simulation sim = { .cost = { 1000, 2000, 500 } };

	run(&sim, 4, ALL);
	while (zrndv_selector_choose(&sim.selector, ALL) == 1)
		;
	run(&sim, 300, ALL);
	cr_assert_eq(sim.selector.best, 2);
}
