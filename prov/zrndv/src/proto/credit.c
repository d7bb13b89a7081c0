/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Spending credit as a sender, and granting it as a receiver. proto/credit.h has the model. All of
 * these fields of struct zrndv_credit are sums of charges since the connection began:
 *
 *	sender     sent                           what it has started
 *	           send_limit, eager_send_limit   its credit and eager credit, as last granted
 *	receiver   received                       what it has taken in
 *	           next_limit, next_eager_limit   what it has decided to grant
 *	           receive_limit                  the limit that it last sent
 *
 * The receiver decides in review(), which sets `due`. proto/ack.c then sends the CREDIT frame.
 */
#include "proto/credit.h"

#include "base/log.h"
#include "core/budget.h"

/* The charges between two reviews. That makes sixteen reviews for the first window of 1 MiB. */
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

/* What a long message may be charged beyond its eager bytes. */
#define LONG_OVERHEAD (ZRNDV_CHARGE_LONG + ZRNDV_CHARGE_PAGE)

size_t zrndv_credit_eager_room(const struct zrndv_vc *vc)
{
	return left_below(vc->credit.eager_send_limit, vc->credit.sent + LONG_OVERHEAD);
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

/* The receiver's check that the sender has kept to zrndv_credit_eager_room. */
bool zrndv_credit_allows_eager(const struct zrndv_vc *vc, size_t bytes)
{
	const struct zrndv_credit *credit = &vc->credit;

	return bytes <= left_below(zrndv_min(credit->next_eager_limit, credit->receive_limit),
				   credit->received + LONG_OVERHEAD);
}

void zrndv_credit_note_long_message(struct zrndv_vc *vc, size_t eager_bytes)
{
	/* Only a peer that uses eager credit could gain by having more of it. */
	vc->credit.wants_larger_window |= eager_bytes > 0;
	/*
	 * Review at once. A peer that has no eager credit sends by rendezvous, which is charged so
	 * little that the next regular review, and with it new eager credit, would come late.
	 */
	vc->credit.review_at = 0;
}

/* The peer's excess, in bytes. This forgets a part once the budget or the CQ has room again. */
static size_t update_excess(struct zrndv_vc *vc)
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
	uint64_t granted = eager ? credit->next_eager_limit : credit->next_limit;

	if (credit->received + room <= granted + room / 4)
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
	size_t excess = update_excess(vc);
	bool eager = !excess && zrndv_budget_allows_eager(vc->rx);

	if (!eager)
		credit->window = ZRNDV_FIRST_WINDOW;
	if (excess < credit->window)
		grant(vc, credit->window - excess, eager);
	reserve(vc, left_below(credit->next_limit, credit->received));
	set_throttled(vc, excess);
	if (vc->budget_excess && zrndv_credit_is_exhausted(credit)) {
		warn_of_budget(vc->rx);
		/* If this is a shortage of memory, proto/shortage.c has to time the peer's wait. */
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

/* Credit without end, yet with room for a window to be added to it. */
#define UNLIMITED INT64_MAX

/* The endpoint is closing. */
void zrndv_credit_waive(struct zrndv_vc *vc)
{
	if (vc->credit.next_limit == UNLIMITED)
		return;
	set_throttled(vc, false);
	vc->credit.next_limit = UNLIMITED;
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
