/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How to fill chunks for one peer. What is fastest depends on the processor and on where the two
 * cores lie, by a factor of three, and no topology tells. So each way is tried now and then.
 */
#ifndef ZRNDV_NIC_SHM_FILL_H
#define ZRNDV_NIC_SHM_FILL_H

#include "base/base.h"

enum zrndv_way {
	ZRNDV_TIGHT,  /* a few chunks, which stay in both cores' caches */
	ZRNDV_WIDE,   /* all in rotation, so that a line has left the reader's cache by then */
	ZRNDV_STREAM, /* the same with non-temporal stores, for cores on different dies */
	ZRNDV_WAYS
};

/* A payload in one chunk waits for both copies in turn; in a run of chunks they overlap. */
enum zrndv_load { ZRNDV_ONE_CHUNK, ZRNDV_MANY_CHUNKS, ZRNDV_LOADS };

enum zrndv_side { ZRNDV_WRITER, ZRNDV_READER };

/* All zero at first. */
struct zrndv_fill {
	uint32_t untimed; /* chunks until the next one is timed */
	uint32_t samples; /* that are left of this spell */
	enum zrndv_way way;
	bool on_trial;
	uint32_t cost[ZRNDV_WAYS][2]; /* for each side; 0 if it is not known */
};

/* Whether this chunk is to be timed, by both sides. */
static inline bool zrndv_fill_times(struct zrndv_fill *fill)
{
	if (!fill->untimed)
		return true;
	fill->untimed--;
	return false;
}

/* What a copy cost, in a unit that depends little on its length. It is never 0. */
static inline uint32_t zrndv_fill_cost(uint64_t time, size_t len)
{
	return (uint32_t)zrndv_min(time * 4096 / (len + 1024) + 1, UINT16_MAX);
}

void zrndv_fill_note(struct zrndv_fill *fill, enum zrndv_way way, enum zrndv_side side,
		     uint32_t cost);

/* A chunk has been timed. This may change the way. */
void zrndv_fill_step(struct zrndv_fill *fill, enum zrndv_load load);

#endif
