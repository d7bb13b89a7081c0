/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The tuner's schedule. Time is divided into epochs, each with one copy method. Four short trials
 * measure the methods, and a long run then uses the cheapest:
 *
 *	| trials: LIFO | FIFO | non-temporal | shuttle | run: the cheapest ... | trials: LIFO ...
 *
 * An epoch lasts for a number of samples, which are chunks that both sides time. It begins with
 * untimed chunks, because the caches are still as the previous method left them. A trial counts its
 * samples only from the reader's first report on that method, because the reader may be half a pool
 * behind the writer. Trials take about 1,200 chunks in 125,000. A disturbance can spoil them, so
 * a method gets a run of that length only once it has won twice in a row.
 */
#include "nic/shm/tuner.h"

#include "nic/shm/layout.h"

enum {
	INITIAL_UNTIMED = 256, /* untimed chunks at the start of a link's first trial */
	WARM_UP = 64,	       /* untimed chunks at the start of any other epoch */
	TRIAL_SAMPLES = 16,
	/*
	 * The gaps are the untimed chunks between samples. They are even, so that the period is
	 * odd: otherwise, in messages of 2^n chunks, the samples would keep to the same few
	 * offsets.
	 */
	TRIAL_GAP = 4,
	RUN_SAMPLES = 2048,
	FIRST_RUN_SAMPLES = RUN_SAMPLES / 8, /* for a method that did not have the last run */
	RUN_SAMPLES_MIN = 64,		     /* before a run may end early */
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

	if (size_class == ZRNDV_ONE_CHUNK || tuner->exchanging)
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
	/* FIFO is in its steady state only once it has been through every slot of the pool. */
	tuner->untimed = method == ZRNDV_COPY_FIFO ? ZRNDV_SLOTS + WARM_UP : WARM_UP;
	if (on_trial) {
		/* If the exchange goes on, the peer's chunks will show it again during the trials.
		 */
		tuner->exchanging &= method != ZRNDV_COPY_LIFO;
		tuner->samples = TRIAL_SAMPLES;
		tuner->cost[method][ZRNDV_WRITER] = tuner->cost[method][ZRNDV_READER] = 0;
		return;
	}
	tuner->run_length =
		tuner->run_length && method == tuner->last_run ? RUN_SAMPLES : FIRST_RUN_SAMPLES;
	tuner->samples = tuner->run_length;
	tuner->last_run = method;
}

/*
 * Whether the method of this run now costs over twice what another did in its trial, as when a
 * process has moved to another core. The run then ends early.
 */
static bool has_regressed(const struct zrndv_tuner *tuner, enum zrndv_size_class size_class)
{
	return tuner->samples < tuner->run_length - RUN_SAMPLES_MIN &&
	       cost_of(tuner, tuner->method, size_class) >
		       2 * cost_of(tuner, cheapest(tuner, size_class), size_class);
}

void zrndv_tuner_advance(struct zrndv_tuner *tuner, enum zrndv_size_class size_class)
{
	tuner->untimed = tuner->on_trial ? TRIAL_GAP : RUN_GAP;
	if (!tuner->samples) {
		/* The first call. Stay with LIFO for long, so that light use touches few chunks. */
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
