/* SPDX-License-Identifier: BSD-2-Clause */
/* Estimating a rail's speed, and dividing bytes among rails by those estimates. */
#include "proto/rail_share.h"

/* An estimate rests on at most so many bytes, so that it follows a change of speed. */
#define HISTORY (16 * ZRNDV_MIB)
/* The longest that a rail with no share waits until it is measured again. */
#define REST_MAX ZRNDV_SEC
enum { CONFIRMATIONS_MAX = 10 };

/* In bytes a nanosecond; 0 if it is not known. */
static double rate_of(const struct zrndv_rail_speed *speed)
{
	return (double)speed->bytes / (double)(speed->time + 1);
}

void zrndv_rail_delivered(struct zrndv_rail_speed *speed, size_t len, uint64_t given_at,
			  uint64_t now)
{
	double before = rate_of(speed);

	assert(len <= speed->backlog && given_at <= now);
	speed->backlog -= len;
	/*
	 * A pause in either program's polling makes a rail look slow. These bytes have shown the
	 * least that it can do, so an estimate far below that is dropped.
	 */
	if ((double)len > 2 * before * (double)(now - given_at)) {
		speed->bytes = len;
		speed->time = now - given_at;
	} else {
		speed->bytes += len;
		speed->time += now - zrndv_max(given_at, speed->delivered_at);
	}
	speed->delivered_at = now;
	if (rate_of(speed) > 2 * before || 2 * rate_of(speed) < before) {
		speed->jumped_at = now;
		speed->confirmations = 0;
	} else if (given_at >= speed->jumped_at && speed->confirmations < CONFIRMATIONS_MAX) {
		speed->confirmations++;
	}
	if (speed->bytes > HISTORY) {
		speed->bytes /= 2;
		speed->time /= 2;
	}
}

/* Gives the rate of each of `rails`, and 0 for the others. An unknown one counts as the slowest. */
static void rates_of(const struct zrndv_rail_speed speed[ZRNDV_RAILS_MAX], unsigned int rails,
		     double rate[ZRNDV_RAILS_MAX])
{
	double slowest = 0;

	for (size_t i = 0; i < ZRNDV_RAILS_MAX; i++) {
		rate[i] = rails >> i & 1 ? rate_of(&speed[i]) : 0;
		if (rate[i] > 0 && (slowest <= 0 || rate[i] < slowest))
			slowest = rate[i];
	}
	for (size_t i = 0; i < ZRNDV_RAILS_MAX; i++)
		if (rails >> i & 1 && !speed[i].bytes)
			rate[i] = slowest > 0 ? slowest : 1;
}

size_t zrndv_rail_part(const struct zrndv_rail_speed speed[ZRNDV_RAILS_MAX], size_t rail,
		       size_t other, size_t len)
{
	double rate[ZRNDV_RAILS_MAX];

	rates_of(speed, 1U << rail | 1U << other, rate);
	return zrndv_min((size_t)((double)len * rate[rail] / (rate[rail] + rate[other])), len);
}

/* The rail's share, which is negative if its backlog alone outlasts the others' work. */
static double share_of(const struct zrndv_rail_speed speed[ZRNDV_RAILS_MAX],
		       const double rate[ZRNDV_RAILS_MAX], size_t rail, size_t left)
{
	double bytes = (double)left, rate_sum = 0;

	for (size_t i = 0; i < ZRNDV_RAILS_MAX; i++) {
		bytes += rate[i] > 0 ? (double)speed[i].backlog : 0;
		rate_sum += rate[i];
	}
	return bytes * rate[rail] / rate_sum - (double)speed[rail].backlog;
}

/* Whether no other rail would deliver `len` more bytes sooner. */
static bool is_soonest(const struct zrndv_rail_speed speed[ZRNDV_RAILS_MAX],
		       const double rate[ZRNDV_RAILS_MAX], size_t rail, size_t len)
{
	double own = (double)(speed[rail].backlog + len) / rate[rail];

	for (size_t i = 0; i < ZRNDV_RAILS_MAX; i++)
		if (rate[i] > 0 && (double)(speed[i].backlog + len) / rate[i] < own)
			return false;
	return true;
}

/*
 * Whether a rail that seems too slow for a share is to be given `len` bytes all the same. One pause
 * in polling can make it seem so, and so it is at once. The more often it has been as slow, the
 * longer it rests.
 */
static bool needs_measuring(const struct zrndv_rail_speed *speed, size_t len, uint64_t now)
{
	double rest = speed->confirmations ?
			      (double)(len << 2 * speed->confirmations) / rate_of(speed) :
			      0;

	return !speed->backlog &&
	       (double)(now - speed->delivered_at) >= zrndv_min(rest, (double)REST_MAX);
}

size_t zrndv_rail_share(const struct zrndv_rail_speed speed[ZRNDV_RAILS_MAX], unsigned int rails,
			size_t rail, size_t left, size_t least, uint64_t now)
{
	const struct zrndv_rail_speed *own = &speed[rail];
	double rate[ZRNDV_RAILS_MAX], share;
	size_t len = least;

	assert(rails >> rail & 1);
	if (rails == 1U << rail)
		return left;
	/* A rail is trusted with no more than it has been seen to deliver, as in a slow start. */
	if (own->backlog > own->bytes)
		return 0;
	rates_of(speed, rails, rate);
	share = share_of(speed, rate, rail, left);
	if (share > (double)least)
		len = zrndv_min((size_t)share, least + own->bytes - own->backlog) / least * least;
	else if (!is_soonest(speed, rate, rail, least) &&
		 !(left > 2 * least && needs_measuring(own, least, now)))
		return 0;
	return zrndv_min(len, left);
}
