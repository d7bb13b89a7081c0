/* SPDX-License-Identifier: BSD-2-Clause */
/*
 *	| tight | trials: tight, wide, stream | the best of them ......... | trials ...
 *
 * Each spell begins with chunks that are not timed, since they meet the caches as the last way
 * left them. A trial counts from the reader's first report, since the writer may be half the pool
 * ahead. Trials take about 1,000 chunks in 125,000.
 */
#include "nic/shm/fill.h"

#include "nic/shm/layout.h"

enum {
	FIRST_SPELL = 256,
	WARM_UP = 64,
	TRIAL_SAMPLES = 16,
	TRIAL_GAP = 4, /* the gaps are even, or the samples would keep to one part of a message */
	RUN_SAMPLES = 2048,
	RUN_SAMPLES_MIN = 64,
	RUN_GAP = 60,
};

/* An interrupt can only make a sample too long, so the estimate is slow to rise. */
void zrndv_fill_note(struct zrndv_fill *fill, enum zrndv_way way, enum zrndv_side side,
		     uint32_t cost)
{
	uint32_t *known = &fill->cost[way][side];

	if (!*known)
		*known = cost;
	else if (cost < *known)
		*known -= (*known - cost) / 2;
	else
		*known += (uint32_t)zrndv_min(cost - *known, *known) / 8;
}

static uint32_t cost_of(const struct zrndv_fill *fill, enum zrndv_way way, enum zrndv_load load)
{
	uint32_t writer = fill->cost[way][ZRNDV_WRITER], reader = fill->cost[way][ZRNDV_READER];

	if (load == ZRNDV_ONE_CHUNK)
		return writer + reader;
	/* The slower side sets the pace, and the other still adds to the time of the last chunk. */
	return (uint32_t)(zrndv_max(writer, reader) + zrndv_min(writer, reader) / 4);
}

static enum zrndv_way cheapest(const struct zrndv_fill *fill, enum zrndv_load load)
{
	enum zrndv_way best = ZRNDV_TIGHT;

	for (enum zrndv_way way = ZRNDV_WIDE; way < ZRNDV_WAYS; way++)
		if (cost_of(fill, way, load) < cost_of(fill, best, load))
			best = way;
	return best;
}

static void begin(struct zrndv_fill *fill, enum zrndv_way way, bool on_trial)
{
	fill->way = way;
	fill->on_trial = on_trial;
	fill->untimed = way == ZRNDV_WIDE ? ZRNDV_PLACES + WARM_UP : WARM_UP;
	fill->samples = on_trial ? TRIAL_SAMPLES : RUN_SAMPLES;
	if (on_trial)
		fill->cost[way][ZRNDV_WRITER] = fill->cost[way][ZRNDV_READER] = 0;
}

/* The way in use has become much slower than another was: a core has moved, or the load changed. */
static bool has_soured(const struct zrndv_fill *fill, enum zrndv_load load)
{
	return fill->samples < RUN_SAMPLES - RUN_SAMPLES_MIN &&
	       cost_of(fill, fill->way, load) > 2 * cost_of(fill, cheapest(fill, load), load);
}

void zrndv_fill_step(struct zrndv_fill *fill, enum zrndv_load load)
{
	fill->untimed = fill->on_trial ? TRIAL_GAP : RUN_GAP;
	if (!fill->samples) {
		/* A peer that is sent little never makes us touch the whole pool. */
		begin(fill, ZRNDV_TIGHT, true);
		fill->untimed = FIRST_SPELL;
	} else if (!fill->on_trial) {
		if (!--fill->samples || has_soured(fill, load))
			begin(fill, ZRNDV_TIGHT, true);
	} else if (fill->cost[fill->way][ZRNDV_READER] && !--fill->samples) {
		if (fill->way + 1 < ZRNDV_WAYS)
			begin(fill, fill->way + 1, true);
		else
			begin(fill, cheapest(fill, load), false);
	}
}
