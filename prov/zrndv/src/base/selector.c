/* SPDX-License-Identifier: BSD-2-Clause */
/* When a selector holds a trial, and how it judges one. */
#include "base/selector.h"

enum {
	/* The first job of a trial meets the caches as another method left them. */
	TRIAL_JOBS = 3,
	/* A trial whose results have not come after so many further jobs is given up. */
	TRIAL_PATIENCE = 256,
	/* Regret is counted in these parts of a job. Even a near tie is charged with the least. */
	REGRET_UNIT = 16,
	REGRET_MIN = REGRET_UNIT / 2,
	REGRET_MAX = 64 * REGRET_UNIT,
	/* A loser waits 48 jobs for each job of regret, and then twice as long, up to 768. */
	WAIT_PER_REGRET = 48,
	DOUBLINGS_MAX = 4,
};

/* An interrupt can only make a job take longer, so the lesser of two costs is the truer. */
uint32_t zrndv_selector_cost(const struct zrndv_selector *selector, unsigned int method)
{
	const uint32_t *cost = selector->method[method].cost;

	return (uint32_t)zrndv_min(cost[0], cost[1]);
}

static bool is_due(const struct zrndv_selector *selector, unsigned int method)
{
	const struct zrndv_method_record *record = &selector->method[method];
	uint32_t wait = (uint32_t)record->regret * WAIT_PER_REGRET / REGRET_UNIT;

	if (!record->losses)
		return true;
	return selector->jobs - record->lost_at >= wait << (record->losses - 1);
}

static void end_trial(struct zrndv_selector *selector, unsigned int loser, uint64_t regret)
{
	struct zrndv_method_record *record = &selector->method[loser];

	record->lost_at = selector->jobs;
	record->regret = (uint16_t)zrndv_min(zrndv_max(regret, REGRET_MIN), REGRET_MAX);
	record->losses += record->losses <= DOUBLINGS_MAX;
	selector->to_hand_out = selector->results_due = 0;
	selector->settled_cost = zrndv_selector_cost(selector, selector->best);
}

static void begin_trial_if_due(struct zrndv_selector *selector, unsigned int allowed)
{
	/* There must be something to compare it with. */
	if (!zrndv_selector_cost(selector, selector->best))
		return;
	for (unsigned int method = 0; method < ZRNDV_METHODS_MAX; method++) {
		if (method == selector->best || !(allowed >> method & 1) ||
		    !is_due(selector, method))
			continue;
		selector->challenger = (uint8_t)method;
		selector->to_hand_out = selector->results_due = TRIAL_JOBS;
		selector->trial_began_at = selector->jobs;
		selector->method[method].cost[0] = selector->method[method].cost[1] = 0;
		return;
	}
}

unsigned int zrndv_selector_choose(struct zrndv_selector *selector, unsigned int allowed)
{
	assert(allowed && allowed < 1U << ZRNDV_METHODS_MAX);
	selector->jobs++;
	if (!(allowed >> selector->best & 1))
		return (unsigned int)__builtin_ctz(allowed);
	if (selector->results_due && selector->jobs - selector->trial_began_at > TRIAL_PATIENCE)
		end_trial(selector, selector->challenger, REGRET_MIN);
	if (!selector->results_due)
		begin_trial_if_due(selector, allowed);
	if (!selector->to_hand_out || !(allowed >> selector->challenger & 1))
		return selector->best;
	selector->to_hand_out--;
	return selector->challenger;
}

/* If the best method's cost has moved by a third, so may the others': their losses count no more. */
static void notice_change(struct zrndv_selector *selector)
{
	uint64_t now = zrndv_selector_cost(selector, selector->best), then = selector->settled_cost;

	if (3 * now <= 4 * then && 3 * then <= 4 * now)
		return;
	selector->settled_cost = (uint32_t)now;
	for (size_t i = 0; i < ZRNDV_METHODS_MAX; i++)
		selector->method[i].losses = selector->method[i].losses > 0;
}

static bool judge_trial(struct zrndv_selector *selector)
{
	uint64_t jobs = TRIAL_JOBS - --selector->results_due;
	uint64_t best = zrndv_selector_cost(selector, selector->best);
	uint64_t tried = zrndv_selector_cost(selector, selector->challenger);
	unsigned int former = selector->best;

	/* A method that costs half as much again, twice in a row, needs no third chance. */
	if (selector->results_due && 2 * tried <= 3 * best)
		return false;
	/* It has to win by a twentieth, or noise would swap two equals back and forth. */
	if (20 * tried >= 19 * best) {
		end_trial(selector, selector->challenger,
			  tried > best ? REGRET_UNIT * jobs * (tried - best) / best : 0);
		return false;
	}
	selector->best = selector->challenger;
	selector->method[former].losses = 0;
	end_trial(selector, former, REGRET_UNIT * (best - tried) / tried);
	return true;
}

bool zrndv_selector_note(struct zrndv_selector *selector, unsigned int method, uint32_t cost)
{
	struct zrndv_method_record *record = &selector->method[method];

	assert(method < ZRNDV_METHODS_MAX && cost);
	record->cost[1] = record->cost[0];
	record->cost[0] = cost;
	if (method == selector->best)
		notice_change(selector);
	return selector->results_due && method == selector->challenger && judge_trial(selector);
}
