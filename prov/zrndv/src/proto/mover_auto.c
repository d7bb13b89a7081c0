/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding a transfer's selector, and turning what the transfer has measured into a cost. */
#include "proto/mover_auto.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"

/* Below this a mover's fixed costs, which are not timed, would decide. Copy has the least. */
#define TUNED_MIN (32 * ZRNDV_KIB)

/* Copy comes first, since it is what a selector begins with. Put would gain nothing over get. */
enum { COPY, GET, COOP, METHODS };
static const struct zrndv_mover_ops *const movers[METHODS] = { &zrndv_mover_copy, &zrndv_mover_get,
							       &zrndv_mover_coop };
static const char *const names[METHODS] = { "copy", "get", "coop" };

_Static_assert((int)METHODS <= ZRNDV_METHODS_MAX, "a selector has room for each mover");

static struct zrndv_selector *selector_of(const struct zrndv_transfer *transfer)
{
	return &transfer->vc->tuning
			->selector[transfer->timing.situation][zrndv_size_band(transfer->wanted)];
}

/* What the worker last found for this size with any peer, or else for the nearest size. */
static const struct zrndv_findings *nearest_findings(const struct zrndv_transfer *transfer)
{
	const struct zrndv_findings *all =
		transfer->vc->worker->findings[transfer->timing.situation];
	unsigned int band = zrndv_size_band(transfer->wanted);

	for (unsigned int away = 0; away < ZRNDV_SIZE_BANDS; away++) {
		if (away <= band && all[band - away].known)
			return &all[band - away];
		if (band + away < ZRNDV_SIZE_BANDS && all[band + away].known)
			return &all[band + away];
	}
	return &all[band];
}

/*
 * Coop does the work of get on two cores, which is no gain if both are busy. And its takeover may
 * store a byte twice, which a region that the program is watching does not allow.
 */
static unsigned int allowed_methods(const struct zrndv_transfer *transfer)
{
	bool may_coop = transfer->timing.situation == ZRNDV_ONE_WAY &&
			!zrndv_transfer_is_watched(transfer) &&
			zrndv_mover_coop.is_possible(transfer);

	return 1U << COPY | 1U << GET | (unsigned int)may_coop << COOP;
}

const struct zrndv_mover_ops *zrndv_auto_choose(struct zrndv_transfer *transfer)
{
	struct zrndv_timing *timing = &transfer->timing;
	struct zrndv_vc *vc = transfer->vc;
	struct zrndv_selector *selector;
	unsigned int allowed;

	if (transfer->wanted - transfer->eager_len < TUNED_MIN ||
	    !zrndv_mover_get.is_possible(transfer))
		return &zrndv_mover_copy;
	if (!vc->tuning && !(vc->tuning = calloc(1, sizeof(*vc->tuning))))
		return &zrndv_mover_copy;
	timing->on = true;
	timing->situation = vc->worker->senders ? ZRNDV_TWO_WAY : ZRNDV_ONE_WAY;
	selector = selector_of(transfer);
	if (!selector->jobs)
		zrndv_selector_inherit(selector, nearest_findings(transfer));
	allowed = allowed_methods(transfer);
	timing->method = (uint8_t)zrndv_selector_choose(selector, allowed);
	if (timing->method != selector->best && allowed >> selector->best & 1) {
		vc->worker->stats.event[ZRNDV_EV_MOVER_TRIED]++;
		/* A side that has only joined a trial invites nobody, or the two might never stop.
		 */
		timing->invites = timing->method == COPY && timing->situation == ZRNDV_TWO_WAY &&
				  !selector->is_hastened;
	}
	return movers[timing->method];
}

void zrndv_auto_join_trial(struct zrndv_vc *vc, size_t len)
{
	if (vc->tuning)
		zrndv_selector_hasten(&vc->tuning->selector[ZRNDV_TWO_WAY][zrndv_size_band(len)],
				      COPY);
}

/*
 * A single copy has one cost that no clock of ours sees. It leaves one side's buffer in the other's
 * cache, so the program's next use of it has to fetch each line back. That matters only if the
 * buffers, one for each direction, stay in the cache. It is then taken to add a quarter.
 */
static uint64_t unseen_cost(const struct zrndv_transfer *transfer, uint64_t cost)
{
	static _Atomic long cache_size;
	size_t buffers = transfer->timing.situation == ZRNDV_TWO_WAY ? 2 : 1;

	if (!cache_size)
		cache_size = sysconf(_SC_LEVEL2_CACHE_SIZE) | 1;
	if ((long)(buffers * transfer->wanted) > cache_size)
		return 0;
	return cost * (transfer->bytes_got + transfer->bytes_put) / transfer->wanted / 4;
}

/*
 * Whether we have asked for copy in an exchange in which the peer gets our bytes. It then has to
 * push as well as get, and both sides wait for it, so its time counts twice.
 */
static bool is_lopsided(const struct zrndv_transfer *transfer)
{
	return transfer->timing.method == COPY &&
	       transfer->vc->zero_copy_bands >> zrndv_size_band(transfer->wanted) & 1;
}

/* In nanoseconds for ZRNDV_PACE_BYTES. The eager bytes do not count: no mover moved them. */
static uint32_t cost_of(const struct zrndv_transfer *transfer)
{
	const struct zrndv_timing *timing = &transfer->timing;
	size_t moved = transfer->wanted - transfer->eager_len;
	size_t pushed = moved - zrndv_min(moved, transfer->bytes_got);
	size_t stored = pushed - zrndv_min(pushed, transfer->bytes_put);
	uint64_t sender = (uint64_t)timing->sender_pace * pushed / moved;
	uint64_t receiver =
		(timing->pull_time * ZRNDV_PACE_BYTES + zrndv_pace(&timing->frames) * stored) /
		moved;
	uint64_t cost = sender + receiver;

	/* The faster side still delays the first segment, or the last. */
	if (timing->situation == ZRNDV_ONE_WAY)
		cost = zrndv_max(sender, receiver) + zrndv_min(sender, receiver) / 8;
	else if (is_lopsided(transfer))
		cost += sender;
	cost += unseen_cost(transfer, cost);
	return (uint32_t)zrndv_min(cost + 1, UINT32_MAX);
}

void zrndv_auto_learn(const struct zrndv_transfer *transfer)
{
	const struct zrndv_timing *timing = &transfer->timing;
	struct zrndv_worker *worker = transfer->vc->worker;
	struct zrndv_selector *selector = selector_of(transfer);
	unsigned int former = selector->best;

	if (zrndv_selector_note(selector, timing->method, cost_of(transfer))) {
		worker->stats.event[ZRNDV_EV_MOVER_CHANGED]++;
		zrndv_info(
			"%s transfers of about %zu KiB now go by %s, which cost %u ns for 16 KiB "
			"where %s cost %u",
			timing->situation == ZRNDV_ONE_WAY ? "one-way" : "two-way",
			transfer->wanted / ZRNDV_KIB, names[selector->best],
			zrndv_selector_cost(selector, selector->best), names[former],
			zrndv_selector_cost(selector, former));
	}
	worker->findings[timing->situation][zrndv_size_band(transfer->wanted)] =
		zrndv_selector_findings(selector);
}
