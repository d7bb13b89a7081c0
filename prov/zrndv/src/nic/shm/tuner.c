/* SPDX-License-Identifier: BSD-2-Clause */
/*
 *	| tight | trials: tight, wide, stream | the best of them ......... | trials ...
 *
 * Each spell begins with chunks that are not timed, since they meet the caches as the last way
 * left them. A trial counts from the reader's first report, since the writer may be half the pool
 * ahead. Trials take about 1,000 chunks in 125,000.
 */
#include "nic/shm/tuner.h"

#include "nic/shm/layout.h"

enum {
	INITIAL_UNTIMED = 256,
	WARM_UP = 64,
	TRIAL_SAMPLES = 16,
	TRIAL_GAP = 4, /* the gaps are even, or the samples would keep to one part of a message */
	RUN_SAMPLES = 2048,
	RUN_SAMPLES_MIN = 64,
	RUN_GAP = 60,
};

/* An interrupt can only make a sample too long, so the estimate is slow to rise. */
void zrndv_tuner_record(struct zrndv_tuner *tuner, enum zrndv_copy_method method,
			enum zrndv_ring_side side, uint32_t cost)
{
	uint32_t *known = &tuner->cost[method][side];

	if (!*known)
		*known = cost;
	else if (cost < *known)
		*known -= (*known - cost) / 2;
	else
		*known += (uint32_t)zrndv_min(cost - *known, *known) / 8;
}

static uint32_t cost_of(const struct zrndv_tuner *tuner, enum zrndv_copy_method method,
			enum zrndv_size_class size_class)
{
	uint32_t writer = tuner->cost[method][ZRNDV_WRITER],
		 reader = tuner->cost[method][ZRNDV_READER];

	if (size_class == ZRNDV_ONE_CHUNK)
		return writer + reader;
	/* The slower side sets the pace, and the other still adds to the time of the last chunk. */
	return (uint32_t)(zrndv_max(writer, reader) + zrndv_min(writer, reader) / 4);
}

static enum zrndv_copy_method cheapest(const struct zrndv_tuner *tuner,
				       enum zrndv_size_class size_class)
{
	enum zrndv_copy_method best = ZRNDV_COPY_LIFO;

	for (enum zrndv_copy_method method = ZRNDV_COPY_FIFO; method < ZRNDV_COPY_METHODS; method++)
		if (cost_of(tuner, method, size_class) < cost_of(tuner, best, size_class))
			best = method;
	return best;
}

static void begin_epoch(struct zrndv_tuner *tuner, enum zrndv_copy_method method, bool on_trial)
{
	tuner->method = method;
	tuner->on_trial = on_trial;
	tuner->untimed = method == ZRNDV_COPY_FIFO ? ZRNDV_SLOTS + WARM_UP : WARM_UP;
	tuner->samples = on_trial ? TRIAL_SAMPLES : RUN_SAMPLES;
	if (on_trial)
		tuner->cost[method][ZRNDV_WRITER] = tuner->cost[method][ZRNDV_READER] = 0;
}

/* The way in use has become much slower than another was: a core has moved, or the load changed. */
static bool has_regressed(const struct zrndv_tuner *tuner, enum zrndv_size_class size_class)
{
	return tuner->samples < RUN_SAMPLES - RUN_SAMPLES_MIN &&
	       cost_of(tuner, tuner->method, size_class) >
		       2 * cost_of(tuner, cheapest(tuner, size_class), size_class);
}

void zrndv_tuner_advance(struct zrndv_tuner *tuner, enum zrndv_size_class size_class)
{
	tuner->untimed = tuner->on_trial ? TRIAL_GAP : RUN_GAP;
	if (!tuner->samples) {
		/* A peer that is sent little never makes us touch the whole pool. */
		begin_epoch(tuner, ZRNDV_COPY_LIFO, true);
		tuner->untimed = INITIAL_UNTIMED;
	} else if (!tuner->on_trial) {
		if (!--tuner->samples || has_regressed(tuner, size_class))
			begin_epoch(tuner, ZRNDV_COPY_LIFO, true);
	} else if (tuner->cost[tuner->method][ZRNDV_READER] && !--tuner->samples) {
		if (tuner->method + 1 < ZRNDV_COPY_METHODS)
			begin_epoch(tuner, tuner->method + 1, true);
		else
			begin_epoch(tuner, cheapest(tuner, size_class), false);
	}
}
