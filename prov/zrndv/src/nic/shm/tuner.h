/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How to fill chunks for one peer. What is fastest depends on the processor and on where the two
 * cores lie, by a factor of three, and no topology tells. So each way is tried now and then.
 */
#ifndef ZRNDV_NIC_SHM_TUNER_H
#define ZRNDV_NIC_SHM_TUNER_H

#include "base/base.h"

enum zrndv_copy_method {
	ZRNDV_COPY_LIFO, /* a few chunks, which stay in both cores' caches */
	ZRNDV_COPY_FIFO, /* all in rotation, so that a line has left the reader's cache by then */
	ZRNDV_COPY_NONTEMPORAL, /* the same with non-temporal stores, for cores on different dies */
	ZRNDV_COPY_METHODS
};

/* A payload in one chunk waits for both copies in turn; in a run of chunks they overlap. */
enum zrndv_size_class { ZRNDV_ONE_CHUNK, ZRNDV_MANY_CHUNKS, ZRNDV_SIZE_CLASSES };

enum zrndv_ring_side { ZRNDV_WRITER, ZRNDV_READER };

/* All zero at first. */
struct zrndv_tuner {
	uint32_t untimed; /* chunks until the next one is timed */
	uint32_t samples; /* that are left of this spell */
	enum zrndv_copy_method method;
	bool on_trial;
	uint32_t cost[ZRNDV_COPY_METHODS][2]; /* for each side; 0 if it is not known */
};

/* Whether this chunk is to be timed, by both sides. */
static inline bool zrndv_tuner_should_time(struct zrndv_tuner *tuner)
{
	if (!tuner->untimed)
		return true;
	tuner->untimed--;
	return false;
}

/* What a copy cost, in a unit that depends little on its length. It is never 0. */
static inline uint32_t zrndv_tuner_cost(uint64_t time, size_t len)
{
	return (uint32_t)zrndv_min(time * 4096 / (len + 1024) + 1, UINT16_MAX);
}

void zrndv_tuner_record(struct zrndv_tuner *tuner, enum zrndv_copy_method method,
			enum zrndv_ring_side side, uint32_t cost);

/* A chunk has been timed. This may change the way. */
void zrndv_tuner_advance(struct zrndv_tuner *tuner, enum zrndv_size_class size_class);

#endif
