/* SPDX-License-Identifier: BSD-2-Clause */
/* The tuner's choice of a copy method (nic/shm/tuner.c), given the costs of made-up machines. */
#include "nic/shm/tuner.h"

#include <criterion/criterion.h>

/* What a chunk costs the writer and the reader, by each copy method. */
typedef uint32_t machine[ZRNDV_COPY_METHODS][2];

static const machine small_wins = { { 290, 480 }, { 480, 560 }, { 810, 500 }, { 400, 520 } };
static const machine same_die = { { 500, 150 }, { 150, 150 }, { 140, 280 }, { 400, 150 } };
static const machine other_die = { { 1300, 900 }, { 1200, 900 }, { 150, 270 }, { 1100, 900 } };
static const machine lines_migrate = { { 450, 480 }, { 600, 560 }, { 810, 500 }, { 200, 480 } };

enum { LAG_MAX = 128 }; /* a peer may hold half of the pool */

/*
 * Sends `chunks` chunks, and returns the percentage for which the tuner chose `method`. The reader
 * is `lag` chunks behind the writer, which sees only the last cost that the reader reported.
 */
static size_t share_with_lag(struct zrndv_tuner *tuner, enum zrndv_size_class size_class,
			     const machine costs, size_t chunks, enum zrndv_copy_method method,
			     size_t lag)
{
	enum zrndv_copy_method last_timed = ZRNDV_COPY_METHODS, history[LAG_MAX + 1];
	bool exchanging = tuner->exchanging;
	size_t count = 0;

	for (size_t i = 0, timed = 0; i < chunks; i++) {
		bool times = zrndv_tuner_should_time(tuner);
		enum zrndv_copy_method read;
		uint32_t delay;

		count += tuner->method == method;
		if (times)
			last_timed = tuner->method;
		history[i % (lag + 1)] = last_timed;
		if (!times)
			continue;
		/* Now and then an interrupt falls into a sample. */
		delay = ++timed % 23 ? 1 : 40;
		zrndv_tuner_record(tuner, tuner->method, ZRNDV_WRITER,
				   costs[tuner->method][ZRNDV_WRITER] * delay);
		read = i < lag ? ZRNDV_COPY_METHODS : history[(i - lag) % (lag + 1)];
		if (read != ZRNDV_COPY_METHODS)
			zrndv_tuner_record(tuner, read, ZRNDV_READER,
					   costs[read][ZRNDV_READER] * delay);
		zrndv_tuner_advance(tuner, size_class);
		tuner->exchanging = exchanging;
	}
	return 100 * count / chunks;
}

static size_t share(struct zrndv_tuner *tuner, enum zrndv_size_class size_class,
		    const machine costs, size_t chunks, enum zrndv_copy_method method)
{
	return share_with_lag(tuner, size_class, costs, chunks, method, 0);
}

Test(tuner, settles_on_the_fastest_method)
{
	struct zrndv_tuner tuner[4] = { 0 };

	cr_expect_geq(share(&tuner[0], ZRNDV_MANY_CHUNKS, small_wins, 500000, ZRNDV_COPY_LIFO), 98);
	cr_expect_geq(share(&tuner[1], ZRNDV_MANY_CHUNKS, same_die, 500000, ZRNDV_COPY_FIFO), 98);
	cr_expect_geq(
		share(&tuner[2], ZRNDV_MANY_CHUNKS, other_die, 500000, ZRNDV_COPY_NONTEMPORAL), 98);
	cr_expect_geq(
		share(&tuner[3], ZRNDV_MANY_CHUNKS, lines_migrate, 500000, ZRNDV_COPY_SHUTTLE), 98);
}

Test(tuner, waits_for_a_reader_that_lags)
{
	/* A tuner that ended a trial before the reader had reported would choose wrongly here. */
	static const machine slow_reader = {
		{ 480, 700 }, { 350, 600 }, { 470, 750 }, { 480, 700 }
	};

	for (size_t lag = 0; lag <= LAG_MAX; lag += 16) {
		struct zrndv_tuner tuner = { 0 };

		cr_expect_geq(share_with_lag(&tuner, ZRNDV_MANY_CHUNKS, slow_reader, 500000,
					     ZRNDV_COPY_FIFO, lag),
			      98, "%zu chunks behind", lag);
	}
}

Test(tuner, follows_a_core_that_moves)
{
	struct zrndv_tuner tuner = { 0 };

	share(&tuner, ZRNDV_MANY_CHUNKS, same_die, 30000, ZRNDV_COPY_FIFO);
	cr_expect_geq(share(&tuner, ZRNDV_MANY_CHUNKS, other_die, 40000, ZRNDV_COPY_NONTEMPORAL),
		      90);
	/* Non-temporal stores cost what they did, so only the next trials can find the change. */
	cr_expect_geq(share(&tuner, ZRNDV_MANY_CHUNKS, same_die, 500000, ZRNDV_COPY_FIFO), 70);
}

Test(tuner, copies_that_cannot_overlap_both_count)
{
	static const machine uneven = { { 400, 400 }, { 100, 550 }, { 900, 900 }, { 500, 500 } };
	struct zrndv_tuner tuner[3] = { [2].exchanging = true };

	cr_expect_geq(share(&tuner[0], ZRNDV_MANY_CHUNKS, uneven, 500000, ZRNDV_COPY_LIFO), 98);
	cr_expect_geq(share(&tuner[1], ZRNDV_ONE_CHUNK, uneven, 500000, ZRNDV_COPY_FIFO), 98);
	cr_expect_geq(share(&tuner[2], ZRNDV_MANY_CHUNKS, uneven, 500000, ZRNDV_COPY_FIFO), 98);
}

Test(tuner, spoilt_trials_are_soon_held_again)
{
	/* No method is twice as dear as it seemed, so the run does not end early for that. */
	static const machine disturbed = { { 450, 480 }, { 600, 560 }, { 810, 500 }, { 600, 480 } };
	struct zrndv_tuner tuner = { 0 };

	share(&tuner, ZRNDV_MANY_CHUNKS, disturbed, 2000, ZRNDV_COPY_LIFO);
	cr_assert(tuner.method == ZRNDV_COPY_LIFO && !tuner.on_trial);
	cr_expect_geq(share(&tuner, ZRNDV_MANY_CHUNKS, lines_migrate, 100000, ZRNDV_COPY_SHUTTLE),
		      80);
}
