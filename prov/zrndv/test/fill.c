/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice of a way to fill chunks, on made-up machines. */
#include "nic/shm/fill.h"

#include <criterion/criterion.h>

/* What a chunk costs each side, in each way. */
typedef uint32_t machine[ZRNDV_WAYS][2];

static const machine small_wins = { { 290, 480 }, { 480, 560 }, { 810, 500 } };
static const machine same_die = { { 500, 150 }, { 150, 150 }, { 140, 280 } };
static const machine other_die = { { 1300, 900 }, { 1200, 900 }, { 150, 270 } };

/* Returns the share of the chunks, in percent, that went the given way. */
static size_t share(struct zrndv_fill *fill, enum zrndv_load load, const machine costs,
		    size_t chunks, enum zrndv_way way)
{
	size_t count = 0;

	for (size_t i = 0, timed = 0; i < chunks; i++) {
		count += fill->way == way;
		if (!zrndv_fill_times(fill))
			continue;
		/* Now and then an interrupt falls into a sample. */
		timed++;
		for (enum zrndv_side side = ZRNDV_WRITER; side <= ZRNDV_READER; side++)
			zrndv_fill_note(fill, fill->way, side,
					costs[fill->way][side] * (timed % 23 ? 1 : 40));
		zrndv_fill_step(fill, load);
	}
	return 100 * count / chunks;
}

Test(fill, settles_on_the_fastest_way)
{
	struct zrndv_fill fill[3] = { 0 };

	cr_expect_geq(share(&fill[0], ZRNDV_MANY_CHUNKS, small_wins, 500000, ZRNDV_TIGHT), 98);
	cr_expect_geq(share(&fill[1], ZRNDV_MANY_CHUNKS, same_die, 500000, ZRNDV_WIDE), 98);
	cr_expect_geq(share(&fill[2], ZRNDV_MANY_CHUNKS, other_die, 500000, ZRNDV_STREAM), 98);
}

Test(fill, follows_a_core_that_moves)
{
	struct zrndv_fill fill = { 0 };

	share(&fill, ZRNDV_MANY_CHUNKS, same_die, 20000, ZRNDV_WIDE);
	cr_expect_geq(share(&fill, ZRNDV_MANY_CHUNKS, other_die, 20000, ZRNDV_STREAM), 85);
	/* Streaming is no slower than it was, so only the next round of trials can tell. */
	cr_expect_geq(share(&fill, ZRNDV_MANY_CHUNKS, same_die, 500000, ZRNDV_WIDE), 70);
}

Test(fill, a_single_chunk_pays_for_both_copies)
{
	static const machine uneven = { { 400, 400 }, { 100, 550 }, { 900, 900 } };
	struct zrndv_fill fill[2] = { 0 };

	cr_expect_geq(share(&fill[0], ZRNDV_MANY_CHUNKS, uneven, 500000, ZRNDV_TIGHT), 98);
	cr_expect_geq(share(&fill[1], ZRNDV_ONE_CHUNK, uneven, 500000, ZRNDV_WIDE), 98);
}
