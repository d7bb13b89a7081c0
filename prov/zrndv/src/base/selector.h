/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A selector learns which of a few methods is cheapest for a job that comes again and again. It
 * reads no clock and knows nothing of the methods: the caller asks which one to use, and later says
 * what that cost.
 *
 *	| best best | trial | best best best ... | trial | best best best best best best ...
 *
 * Nothing is calibrated beforehand. Real jobs are the trials, so each costs something: its regret,
 * the extra that it took over the best method. A method that has lost waits for many times its
 * regret before it is tried again, and longer after each further loss. That bounds what learning
 * can cost a short program, and lets it fade in a long one.
 */
#ifndef ZRNDV_BASE_SELECTOR_H
#define ZRNDV_BASE_SELECTOR_H
#include "base/base.h"

enum { ZRNDV_METHODS_MAX = 3, ZRNDV_COSTS_KEPT = 4 };
/* Regret is counted in so many parts of a job by the best method. */
enum { ZRNDV_REGRET_UNIT = 16 };

struct zrndv_method_record {
	uint32_t cost[ZRNDV_COSTS_KEPT]; /* of its last jobs, the latest first; 0 if none */
	uint32_t lost_at;		 /* the value of `jobs` when its last trial ended */
	uint16_t regret;		 /* of that trial */
	uint8_t unseen_regret; /* the caller may set what each trial costs beyond its jobs */
	uint8_t losses;	       /* in a row */
	bool near_miss;	       /* in its last trial it cost less than half as much again */
	bool hastened;
};

/* With all else zero, `best` is the method to begin with. */
struct zrndv_selector {
	uint8_t best;
	uint8_t challenger;  /* the method on trial, if `results_due` is not 0 */
	uint8_t to_hand_out; /* the jobs of that trial that have yet to be asked for */
	uint8_t results_due; /* and those whose cost has yet to come */
	bool is_hastened;    /* that trial came of zrndv_selector_hasten */
	bool is_extended;    /* it has been given a second set of jobs */
	uint8_t run;   /* the results of `best` since the last trial, up to ZRNDV_COSTS_KEPT */
	uint32_t jobs; /* how often a method has been asked for */
	uint32_t trial_began_at;
	uint32_t settled_cost; /* what `best` cost when the last trial ended */
	struct zrndv_method_record method[ZRNDV_METHODS_MAX];
};

/* What one selector has found, for another that faces a similar job. All zero means nothing. */
struct zrndv_findings {
	bool known;
	uint8_t best;
	uint16_t regret[ZRNDV_METHODS_MAX]; /* of the methods not worth a trial soon; else 0 */
};

struct zrndv_findings zrndv_selector_findings(const struct zrndv_selector *selector);
/* Starts an unused selector as if it had held those trials itself. */
void zrndv_selector_inherit(struct zrndv_selector *selector, const struct zrndv_findings *findings);

/* The method for the next job. `allowed` has a bit for each that could do it, and is not 0. */
unsigned int zrndv_selector_choose(struct zrndv_selector *selector, unsigned int allowed);

/* Has the method tried next, unless it is the best or on trial already. */
void zrndv_selector_hasten(struct zrndv_selector *selector, unsigned int method);

/*
 * A job has ended. Costs may be in any unit, and may come late, in any order, or never. True if
 * this one has made another method the best.
 */
bool zrndv_selector_note(struct zrndv_selector *selector, unsigned int method, uint32_t cost);

/* What a method is taken to cost, or 0 if that is not known. */
uint32_t zrndv_selector_cost(const struct zrndv_selector *selector, unsigned int method);

#endif
