/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The tuner, which picks the method by which a writer copies payloads into chunks for one peer.
 *
 * The fastest method depends on the processor and on which two cores are involved, by up to a
 * factor of three, and the topology does not predict it. So the tuner measures each method now and
 * then. It only keeps the figures: ring.c does the copying and the timing.
 */
#ifndef ZRNDV_NIC_SHM_TUNER_H
#define ZRNDV_NIC_SHM_TUNER_H

#include "base/base.h"

enum zrndv_copy_method {
	/* Reuse the chunk freed last, so that a few chunks stay in both cores' caches. */
	ZRNDV_COPY_LIFO,
	/* Go round the whole pool, so that a line has left the reader's cache before its reuse. */
	ZRNDV_COPY_FIFO,
	/* As FIFO, with stores that bypass the caches. It suits cores on different dies. */
	ZRNDV_COPY_NONTEMPORAL,
	/* Fill a shuttle (shuttle.h) if one is at hand, and otherwise do as LIFO. */
	ZRNDV_COPY_SHUTTLE,
	ZRNDV_COPY_METHODS
};

/*
 * Each size class has its own tuner. A payload of up to half a chunk is one frame, so the writer's
 * copy and the reader's follow each other. A longer one takes several chunks, and they overlap.
 */
enum zrndv_size_class { ZRNDV_ONE_CHUNK, ZRNDV_MANY_CHUNKS, ZRNDV_SIZE_CLASSES };

enum zrndv_ring_side { ZRNDV_WRITER, ZRNDV_READER };

/* A zeroed tuner is ready for use. tuner.c explains epochs and trials. */
struct zrndv_tuner {
	uint32_t untimed;    /* chunks until the next one is timed */
	uint32_t samples;    /* samples left in this epoch */
	uint32_t run_length; /* the samples with which the latest run began; 0 before the first */
	enum zrndv_copy_method method, last_run;
	bool on_trial;
	/* The peer is sending as we do, so neither core is free to overlap the other's copy. */
	bool exchanging;
	uint32_t cost[ZRNDV_COPY_METHODS][2]; /* by enum zrndv_ring_side; 0 if unknown */
};

/* Counts a chunk, and says whether both sides are to time their copies of it. */
static inline bool zrndv_tuner_should_time(struct zrndv_tuner *tuner)
{
	if (!tuner->untimed)
		return true;
	tuner->untimed--;
	return false;
}

/*
 * A copy's cost, from 1 to 65535: nanoseconds for 4 KiB. The 1024 stands for a copy's fixed
 * overhead, so that samples of different lengths can be compared.
 */
static inline uint32_t zrndv_tuner_cost(uint64_t time, size_t len)
{
	return (uint32_t)zrndv_min(time * 4096 / (len + 1024) + 1, UINT16_MAX);
}

/* Adds a sample to the running estimate of what `method` costs one side. */
void zrndv_tuner_record(struct zrndv_tuner *tuner, enum zrndv_copy_method method,
			enum zrndv_ring_side side, uint32_t cost);

/* Call it after recording each of the writer's samples. It may change tuner->method. */
void zrndv_tuner_advance(struct zrndv_tuner *tuner, enum zrndv_size_class size_class);

#endif
