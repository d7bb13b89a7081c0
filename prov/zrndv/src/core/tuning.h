/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What has been learnt about the movers for one peer, and what one transfer measures towards that.
 * proto/mover_auto.h explains the method.
 */
#ifndef ZRNDV_CORE_TUNING_H
#define ZRNDV_CORE_TUNING_H
#include "base/selector.h"

/* Sizes fall into bands, by powers of two. The first band is below 64 KiB, the last from 64 MiB. */
enum { ZRNDV_SIZE_BANDS = 12 };

static inline unsigned int zrndv_size_band(size_t len)
{
	return (unsigned int)zrndv_min(63 - (size_t)__builtin_clzll(len >> 15 | 1),
				       ZRNDV_SIZE_BANDS - 1);
}

static inline uint16_t zrndv_size_band_bit(size_t len)
{
	return (uint16_t)(1U << zrndv_size_band(len));
}

enum zrndv_situation {
	ZRNDV_ONE_WAY, /* the receiver is sending nothing long itself, so its core is free */
	/* It is, as in an exchange or a shift, and all the buffers fit in its core's L2 cache. */
	ZRNDV_TWO_WAY_CACHED,
	ZRNDV_TWO_WAY_UNCACHED, /* the same, but they do not fit */
	ZRNDV_SITUATIONS
};

/* A peer's selectors. It has only those that it has needed, since a job may have many peers. */
struct zrndv_tuning {
	size_t count;
	struct zrndv_tuning_entry {
		uint8_t situation, band;
		struct zrndv_selector selector;
	} entry[];
};

/* The processor time that some of a transfer's bytes took. */
struct zrndv_effort {
	uint64_t time;
	size_t bytes;
};

/* Nothing is timed unless `on` is set. */
struct zrndv_timing {
	bool on;
	struct zrndv_effort frames; /* the sender's pushing, or the receiver's storing of DATA */

	/* At the receiver only. */
	uint8_t situation, method; /* the selector that chose the mover, and its choice */
	bool invites;		   /* its CTS asks the peer to join a trial */
	uint16_t sender_pace;	   /* as the sender last reported it */
	uint32_t frames_seen;
	uint64_t pull_time; /* spent on gets, and on waiting in vain for the sender */
};

/* An effort as it goes on the wire: nanoseconds for so many bytes, or 0 if that is not known. */
#define ZRNDV_PACE_BYTES (16 * ZRNDV_KIB)

static inline uint16_t zrndv_pace(const struct zrndv_effort *effort)
{
	if (!effort->bytes)
		return 0;
	return (uint16_t)zrndv_min(effort->time * ZRNDV_PACE_BYTES / effort->bytes, UINT16_MAX);
}

#endif
