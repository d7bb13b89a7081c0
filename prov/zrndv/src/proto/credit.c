/* SPDX-License-Identifier: BSD-2-Clause */
/* Spending credit as a sender, and granting it as a receiver. */
#include "proto/credit.h"

#include "base/log.h"
#include "core/budget.h"

/* A review is a few comparisons, but sixteen to a window are enough. */
#define REVIEW_EVERY (64 * ZRNDV_KIB)

static void set_throttled(struct zrndv_vc *vc, bool throttled)
{
	if (throttled && !vc->credit.throttled)
		TAILQ_INSERT_TAIL(&vc->rx->throttled, vc, throttled_entry);
	else if (!throttled && vc->credit.throttled)
		TAILQ_REMOVE(&vc->rx->throttled, vc, throttled_entry);
	vc->credit.throttled = throttled;
}

/* Credit beyond the first window is a promise of memory, and so comes out of the budget. */
static void reserve(struct zrndv_vc *vc, uint64_t outstanding)
{
	size_t beyond = outstanding - zrndv_min(outstanding, ZRNDV_FIRST_WINDOW);

	vc->rx->budget.reserved += beyond - vc->credit.reserved;
	vc->credit.reserved = beyond;
}

void zrndv_credit_reset(struct zrndv_vc *vc)
{
	set_throttled(vc, false);
	reserve(vc, 0);
	vc->credit = (struct zrndv_credit){ .send_limit = ZRNDV_FIRST_WINDOW,
					    .eager_send_limit = ZRNDV_FIRST_WINDOW,
					    .review_at = REVIEW_EVERY,
					    .receive_limit = ZRNDV_FIRST_WINDOW,
					    .next_limit = ZRNDV_FIRST_WINDOW,
					    .next_eager_limit = ZRNDV_FIRST_WINDOW,
					    .window = ZRNDV_FIRST_WINDOW };
}

static uint64_t left_below(uint64_t limit, uint64_t sum)
{
	return limit - zrndv_min(limit, sum);
}

size_t zrndv_credit_eager_room(const struct zrndv_vc *vc)
{
	return left_below(vc->credit.eager_send_limit,
			  vc->credit.sent + ZRNDV_CHARGE_LONG + ZRNDV_CHARGE_PAGE);
}

int zrndv_credit_on_frame(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_credit *granted = &frame->wire.credit;

	if (granted->limit < vc->credit.send_limit ||
	    granted->eager_limit < vc->credit.eager_send_limit ||
	    granted->eager_limit > granted->limit)
		return -EPROTO;
	vc->credit.send_limit = granted->limit;
	vc->credit.eager_send_limit = granted->eager_limit;
	zrndv_vc_resume(vc);
	return 0;
}

bool zrndv_credit_allows_eager(const struct zrndv_vc *vc, size_t bytes)
{
	const struct zrndv_credit *credit = &vc->credit;

	return bytes <= left_below(zrndv_min(credit->next_eager_limit, credit->receive_limit),
				   credit->received + ZRNDV_CHARGE_LONG + ZRNDV_CHARGE_PAGE);
}

void zrndv_credit_note_long_message(struct zrndv_vc *vc, size_t eager_bytes)
{
	vc->credit.wants_larger_window |= eager_bytes > 0;
	/* Messages by rendezvous are charged little, and would be slow to win eager credit back. */
	vc->credit.review_at = 0;
}

/* What the peer has added to an overspent budget or to a full CQ, for as long as that lasts. */
static size_t excess_of(struct zrndv_vc *vc)
{
	const struct zrndv_rx_ctx *rx = vc->rx;

	if (vc->budget_excess && !zrndv_budget_is_spent(rx))
		vc->budget_excess = 0;
	if (vc->cq_excess && !zrndv_cq_is_full(rx->ctx.cq))
		vc->cq_excess = 0;
	return vc->budget_excess + vc->cq_excess;
}

static void warn_of_budget(struct zrndv_rx_ctx *rx)
{
	if (rx->budget.warned)
		return;
	rx->budget.warned = true;
	if (rx->budget.lacks_memory)
		zrndv_alert("this process is short of memory, and holds %zu bytes of messages with "
			    "no receive; their senders are held back until some are received",
			    rx->budget.used);
	else
		zrndv_alert("messages with no receive have passed FI_ZRNDV_UNEXPECTED_LIMIT "
			    "(%zu bytes); their senders are held back until some are received",
			    (size_t)rx->ctx.worker->params.unexpected_limit);
}

/* Moves the limits up to `room` ahead, once a quarter of that has been used. */
static void grant(struct zrndv_vc *vc, size_t room, bool eager)
{
	struct zrndv_credit *credit = &vc->credit;
	uint64_t lowest = eager ? credit->next_eager_limit : credit->next_limit;

	if (credit->received + room <= lowest + room / 4)
		return;
	if (eager && credit->wants_larger_window)
		room = credit->window = zrndv_budget_widen(vc->rx, credit->window);
	credit->wants_larger_window = false;
	credit->next_limit = zrndv_max(credit->next_limit, credit->received + room);
	if (eager)
		credit->next_eager_limit = credit->next_limit;
	credit->due = true;
	zrndv_vc_schedule(vc);
}

static void review(struct zrndv_vc *vc)
{
	struct zrndv_credit *credit = &vc->credit;
	size_t excess = excess_of(vc);
	bool eager = !excess && zrndv_budget_allows_eager(vc->rx);

	if (!eager)
		credit->window = ZRNDV_FIRST_WINDOW;
	if (excess < credit->window)
		grant(vc, credit->window - excess, eager);
	reserve(vc, left_below(credit->next_limit, credit->received));
	set_throttled(vc, excess);
	if (vc->budget_excess && zrndv_credit_is_exhausted(credit)) {
		warn_of_budget(vc->rx);
		zrndv_worker_tick_by(vc->worker, vc->rx->throttle_check_at);
	}
	/* The operation that uses up the peer's credit is always reviewed, and any after it. */
	credit->review_at = zrndv_min(credit->received + REVIEW_EVERY, credit->receive_limit);
}

int zrndv_credit_review(struct zrndv_vc *vc, size_t charge)
{
	if (vc->credit.received - charge >= vc->credit.receive_limit)
		return -EPROTO;
	review(vc);
	return 0;
}

void zrndv_credit_waive(struct zrndv_vc *vc)
{
	if (vc->credit.next_limit == INT64_MAX)
		return;
	set_throttled(vc, false);
	vc->credit.next_limit = INT64_MAX;
	vc->credit.due = true;
	zrndv_vc_schedule(vc);
}

void zrndv_credit_resume(struct zrndv_rx_ctx *rx)
{
	struct zrndv_vc *vc;

	ZRNDV_FOREACH_SAFE(vc, &rx->throttled, throttled_entry)
		review(vc);
}

void zrndv_credit_release(struct zrndv_vc *vc, size_t bytes)
{
	struct zrndv_rx_ctx *rx = vc->rx;
	bool was_spent = zrndv_budget_is_spent(rx);

	zrndv_budget_release(vc, bytes);
	if (was_spent && !zrndv_budget_is_spent(rx))
		zrndv_credit_resume(rx);
	else if (vc->credit.throttled)
		review(vc);
}
