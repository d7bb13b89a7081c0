/* SPDX-License-Identifier: BSD-2-Clause */
/* When a selector holds a trial, and how it judges one. */
#include "base/selector.h"

#include <string.h>

enum {
	/* The first jobs of a trial meet the caches as another method left them. */
	TRIAL_JOBS = ZRNDV_COSTS_KEPT,
	/* A trial whose results have not come after so many further jobs is given up. */
	TRIAL_PATIENCE = 256,
	/* Even a near tie is charged with the least regret. */
	REGRET_MIN = ZRNDV_REGRET_UNIT / 2,
	REGRET_MAX = 16 * ZRNDV_REGRET_UNIT,
	/*
	 * A loser waits 128 jobs for each job of regret, and twice as long after each further loss,
	 * up to 16 times. A trial costs more than its regret: the best method finds the caches
	 * changed, and so does the peer.
	 */
	WAIT_PER_REGRET = 128,
	DOUBLINGS_MAX = 4,
};

/* An interrupt or a cold cache can only make a job take longer, so the least cost is the truest. */
uint32_t zrndv_selector_cost(const struct zrndv_selector *selector, unsigned int method)
{
	const uint32_t *cost = selector->method[method].cost;
	uint32_t least = cost[0];

	for (size_t i = 1; i < ZRNDV_COSTS_KEPT && cost[i]; i++)
		least = (uint32_t)zrndv_min(least, cost[i]);
	return least;
}

/* A slightly different job may turn a near miss round, so that is passed on only if trials are
 * dear. */
struct zrndv_findings zrndv_selector_findings(const struct zrndv_selector *selector)
{
	struct zrndv_findings findings = { .known = true, .best = selector->best };

	for (size_t i = 0; i < ZRNDV_METHODS_MAX; i++) {
		const struct zrndv_method_record *record = &selector->method[i];

		if (i != selector->best && (!record->near_miss || record->unseen_regret))
			findings.regret[i] = record->regret;
	}
	return findings;
}

void zrndv_selector_inherit(struct zrndv_selector *selector, const struct zrndv_findings *findings)
{
	assert(!selector->jobs);
	selector->best = findings->best;
	for (size_t i = 0; i < ZRNDV_METHODS_MAX; i++) {
		selector->method[i].regret = findings->regret[i];
		selector->method[i].losses = findings->regret[i] > 0;
	}
}

static bool is_due(const struct zrndv_selector *selector, unsigned int method)
{
	const struct zrndv_method_record *record = &selector->method[method];
	uint32_t wait = (uint32_t)record->regret * WAIT_PER_REGRET / ZRNDV_REGRET_UNIT;

	if (!record->losses || record->hastened)
		return true;
	return selector->jobs - record->lost_at >= wait << (record->losses - 1);
}

static void end_trial(struct zrndv_selector *selector, unsigned int loser, uint64_t regret)
{
	struct zrndv_method_record *record = &selector->method[loser];
	uint64_t best = zrndv_selector_cost(selector, selector->best);

	record->near_miss = 2 * (uint64_t)zrndv_selector_cost(selector, loser) < 3 * best;
	record->lost_at = selector->jobs;
	record->regret = (uint16_t)zrndv_min(zrndv_max(regret, REGRET_MIN), REGRET_MAX);
	record->losses += record->losses <= DOUBLINGS_MAX;
	selector->to_hand_out = selector->results_due = selector->run = 0;
	selector->settled_cost = (uint32_t)best;
}

static void begin_trial_if_due(struct zrndv_selector *selector, unsigned int allowed)
{
	/* The best method gets as many jobs to warm up in as its challenger does. */
	if (selector->run < TRIAL_JOBS)
		return;
	for (unsigned int method = 0; method < ZRNDV_METHODS_MAX; method++) {
		if (method == selector->best || !(allowed >> method & 1) ||
		    !is_due(selector, method))
			continue;
		selector->challenger = (uint8_t)method;
		selector->to_hand_out = selector->results_due = TRIAL_JOBS;
		selector->trial_began_at = selector->jobs;
		selector->is_extended = false;
		selector->is_hastened = selector->method[method].hastened;
		selector->method[method].hastened = false;
		memset(selector->method[method].cost, 0, sizeof(selector->method[method].cost));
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

void zrndv_selector_hasten(struct zrndv_selector *selector, unsigned int method)
{
	if (method != selector->best && !(selector->results_due && method == selector->challenger))
		selector->method[method].hastened = true;
}

/*
 * If the best method's cost has moved by three quarters, the others' may have too. Each then waits
 * for its next trial only as long as after a first loss. A neighbour on the same core can move all
 * costs by a half, again and again, so less than this is not heeded.
 */
static void notice_change(struct zrndv_selector *selector)
{
	uint64_t now = zrndv_selector_cost(selector, selector->best), then = selector->settled_cost;

	if (4 * now <= 7 * then && 4 * then <= 7 * now)
		return;
	selector->settled_cost = (uint32_t)now;
	for (size_t i = 0; i < ZRNDV_METHODS_MAX; i++)
		selector->method[i].losses = selector->method[i].losses > 0;
}

/* What the trial's last set of jobs took beyond the best method's cost, the slow ones included. */
static uint64_t regret_of_trial(const struct zrndv_selector *selector, uint64_t best)
{
	const struct zrndv_method_record *record = &selector->method[selector->challenger];
	uint64_t extra = 0;

	for (size_t i = 0; i < ZRNDV_COSTS_KEPT; i++)
		extra += record->cost[i] - zrndv_min(record->cost[i], best);
	return ZRNDV_REGRET_UNIT * extra / best + record->unseen_regret;
}

static bool judge_trial(struct zrndv_selector *selector)
{
	uint64_t jobs = TRIAL_JOBS - --selector->results_due;
	uint64_t best = zrndv_selector_cost(selector, selector->best);
	uint64_t tried = zrndv_selector_cost(selector, selector->challenger);
	unsigned int former = selector->best;

	/* A method that costs half as much again, twice in a row, needs no further chance. */
	if (selector->results_due && (jobs < 2 || 2 * tried <= 3 * best))
		return false;
	/* It has to win by a twelfth, or noise would swap two equals back and forth. */
	if (12 * tried >= 11 * best) {
		/* One that comes close may still be warming up, and costs little to go on with. */
		if (!selector->is_extended && 4 * tried <= 5 * best) {
			selector->is_extended = true;
			selector->to_hand_out = selector->results_due = TRIAL_JOBS;
			return false;
		}
		end_trial(selector, selector->challenger, regret_of_trial(selector, best));
		return false;
	}
	selector->best = selector->challenger;
	selector->method[former].losses = 0;
	end_trial(selector, former, ZRNDV_REGRET_UNIT * (best - tried) / tried);
	return true;
}

bool zrndv_selector_note(struct zrndv_selector *selector, unsigned int method, uint32_t cost)
{
	struct zrndv_method_record *record = &selector->method[method];

	assert(method < ZRNDV_METHODS_MAX && cost);
	memmove(record->cost + 1, record->cost, sizeof(record->cost) - sizeof(cost));
	record->cost[0] = cost;
	if (method == selector->best) {
		selector->run += selector->run < TRIAL_JOBS;
		notice_change(selector);
	}
	return selector->results_due && method == selector->challenger && judge_trial(selector);
}
