/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding a transfer's selector, and turning what the transfer has measured into a cost. */
#include "proto/mover_auto.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"

/* Below this a mover's fixed costs, which are not timed, would decide. Copy has the least. */
#define TUNED_MIN (32 * ZRNDV_KIB)

/* Trials come in this order. Put does the work of get, and needs the sender's attention too. */
enum { COPY, GET, COOP, METHODS };
static const struct zrndv_mover_ops *const movers[METHODS] = { &zrndv_mover_copy, &zrndv_mover_get,
							       &zrndv_mover_coop };
static const char *const names[METHODS] = { "copy", "get", "coop" };
static const char *const situations[ZRNDV_SITUATIONS] = { "one-way", "cached two-way",
							  "uncached two-way" };

/*
 * How a selector begins if no other has found anything. Two copies are cheap while they stay in the
 * cache. A regret puts off the first trial: of get until the link has tuned its own method of
 * copying, and of copy until the transfers have paid for it.
 */
static const struct zrndv_findings first_guess[ZRNDV_SITUATIONS] = {
	[ZRNDV_ONE_WAY] = { .best = COPY },
	[ZRNDV_TWO_WAY_CACHED] = { .best = COPY, .regret[GET] = ZRNDV_REGRET_UNIT },
	[ZRNDV_TWO_WAY_UNCACHED] = { .best = GET, .regret[COPY] = 3 * ZRNDV_REGRET_UNIT / 2 },
};

_Static_assert((int)METHODS <= ZRNDV_METHODS_MAX, "a selector has room for each mover");

_Atomic size_t zrndv_auto_cache_size;

static bool fits_cache(size_t bytes)
{
	if (!zrndv_auto_cache_size)
		zrndv_auto_cache_size = (size_t)labs(sysconf(_SC_LEVEL2_CACHE_SIZE)) | 1;
	return bytes <= zrndv_auto_cache_size;
}

/* Each long send under way is taken to be of this size, and to have a receive to go with it. */
static enum zrndv_situation situation_of(const struct zrndv_transfer *transfer)
{
	size_t senders = transfer->vc->worker->senders, bytes;

	if (!senders)
		return ZRNDV_ONE_WAY;
	return !__builtin_mul_overflow(2 * senders, transfer->wanted, &bytes) && fits_cache(bytes) ?
		       ZRNDV_TWO_WAY_CACHED :
		       ZRNDV_TWO_WAY_UNCACHED;
}

static struct zrndv_selector *find_selector(const struct zrndv_vc *vc, unsigned int situation,
					    size_t len)
{
	for (size_t i = 0; vc->tuning && i < vc->tuning->count; i++) {
		struct zrndv_tuning_entry *entry = &vc->tuning->entry[i];

		if (entry->situation == situation && entry->band == zrndv_size_band(len))
			return &entry->selector;
	}
	return NULL;
}

/* What the worker last found for this size with any peer, or else for the nearest size. */
static struct zrndv_findings nearest_findings(const struct zrndv_transfer *transfer)
{
	const struct zrndv_findings *all =
		transfer->vc->worker->findings[transfer->timing.situation];
	unsigned int band = zrndv_size_band(transfer->wanted);

	for (unsigned int away = 0; away < ZRNDV_SIZE_BANDS; away++) {
		if (away <= band && all[band - away].known) {
			struct zrndv_findings findings = all[band - away];

			/* Coop has the greatest fixed costs, so its loss at a smaller size says
			 * little. */
			if (away)
				findings.regret[COOP] = 0;
			return findings;
		}
		if (band + away < ZRNDV_SIZE_BANDS && all[band + away].known)
			return all[band + away];
	}
	return first_guess[transfer->timing.situation];
}

/* Finds or makes it. NULL if there is no memory. */
static struct zrndv_selector *selector_of(const struct zrndv_transfer *transfer)
{
	struct zrndv_vc *vc = transfer->vc;
	struct zrndv_selector *selector =
		find_selector(vc, transfer->timing.situation, transfer->wanted);
	size_t count = vc->tuning ? vc->tuning->count : 0;
	struct zrndv_findings findings;
	struct zrndv_tuning *grown;

	if (selector)
		return selector;
	grown = realloc(vc->tuning, sizeof(*grown) + (count + 1) * sizeof(*grown->entry));
	if (!grown)
		return NULL;
	vc->tuning = grown;
	grown->count = count + 1;
	grown->entry[count] =
		(struct zrndv_tuning_entry){ .situation = transfer->timing.situation,
					     .band = (uint8_t)zrndv_size_band(transfer->wanted) };
	selector = &grown->entry[count].selector;
	findings = nearest_findings(transfer);
	zrndv_selector_inherit(selector, &findings);
	/* The peer joins each trial of copy in an exchange, and is out of step for a job or two. */
	if (transfer->timing.situation != ZRNDV_ONE_WAY)
		selector->method[COPY].unseen_regret = 3 * ZRNDV_REGRET_UNIT / 2;
	return selector;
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
	timing->situation = situation_of(transfer);
	selector = selector_of(transfer);
	if (!selector)
		return &zrndv_mover_copy;
	timing->on = true;
	allowed = allowed_methods(transfer);
	timing->method = (uint8_t)zrndv_selector_choose(selector, allowed);
	if (timing->method != selector->best && allowed >> selector->best & 1) {
		vc->worker->stats.event[ZRNDV_EV_MOVER_TRIED]++;
		/* A side that has only joined a trial invites nobody, or it might never end. */
		timing->invites = timing->method == COPY && timing->situation != ZRNDV_ONE_WAY &&
				  !selector->is_hastened;
	}
	return movers[timing->method];
}

void zrndv_auto_join_trial(struct zrndv_vc *vc, size_t len)
{
	for (unsigned int situation = ZRNDV_TWO_WAY_CACHED; situation < ZRNDV_SITUATIONS;
	     situation++) {
		struct zrndv_selector *selector = find_selector(vc, situation, len);

		if (selector)
			zrndv_selector_hasten(selector, COPY);
	}
}

/*
 * A single copy has one cost that no clock of ours sees. It leaves one side's buffer in the other's
 * cache, so the program's next use of it has to fetch each line back. That matters only if the
 * buffers stay in the cache. About half of a get's time is the lines' first crossing, so in an
 * exchange the second is taken to add a half. One way, the other core may have time to spare for
 * it.
 */
static uint64_t unseen_cost(const struct zrndv_transfer *transfer, uint64_t cost)
{
	if (transfer->timing.situation == ZRNDV_TWO_WAY_UNCACHED || !fits_cache(transfer->wanted))
		return 0;
	return cost * (transfer->bytes_got + transfer->bytes_put) / transfer->wanted /
	       (transfer->timing.situation == ZRNDV_ONE_WAY ? 4 : 2);
}

/*
 * Whether we have asked for copy in an exchange in which the peer gets our bytes. It then has to
 * push as well as get, and both sides wait for it, so its time counts twice.
 */
static bool is_lopsided(const struct zrndv_transfer *transfer)
{
	return transfer->timing.method == COPY &&
	       transfer->vc->zero_copy_bands & zrndv_size_band_bit(transfer->wanted);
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
	struct zrndv_selector *selector =
		find_selector(transfer->vc, timing->situation, transfer->wanted);
	unsigned int former = selector->best;

	if (zrndv_selector_note(selector, timing->method, cost_of(transfer))) {
		worker->stats.event[ZRNDV_EV_MOVER_CHANGED]++;
		zrndv_info(
			"%s transfers of about %zu KiB now go by %s, which cost %u ns for 16 KiB "
			"where %s cost %u",
			situations[timing->situation], transfer->wanted / ZRNDV_KIB,
			names[selector->best], zrndv_selector_cost(selector, selector->best),
			names[former], zrndv_selector_cost(selector, former));
	}
	worker->findings[timing->situation][zrndv_size_band(transfer->wanted)] =
		zrndv_selector_findings(selector);
}
