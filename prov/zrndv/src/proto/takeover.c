/* SPDX-License-Identifier: BSD-2-Clause */
/* Telling that a sender has stopped pushing, and then getting its bytes from the far end. */
#include "proto/takeover.h"

#include "proto/mover.h"

/* A sender that has pushed nothing for so long is taken to have stopped polling. */
#define SILENCE (50 * ZRNDV_US)

static bool sender_is_silent(struct zrndv_streams *streams)
{
	uint64_t now;

	if (streams->payload_came) {
		streams->payload_came = false;
		streams->silent_since = 0;
		return false;
	}
	now = zrndv_now();
	if (!streams->silent_since)
		streams->silent_since = now;
	return now - streams->silent_since > SILENCE;
}

/*
 * Under coop the sender could still put bytes after the receive had completed, so its access has to
 * go first. That fails while a put is under way, which shows that the sender is at work after all.
 */
static bool revoke_puts(struct zrndv_transfer *transfer)
{
	for (size_t i = 0; i < ZRNDV_RAILS_MAX; i++) {
		struct zrndv_registration *registration = zrndv_transfer_registration(transfer, i);
		struct zrndv_link *link = registration ? registration->link : NULL;

		if (link && !link->ops->mem_revoke(link, &registration->memh))
			return false;
	}
	transfer->recv.puts_revoked = true;
	return true;
}

enum zrndv_status zrndv_takeover_pull(struct zrndv_transfer *transfer, ssize_t *quota)
{
	struct zrndv_receiver *recv = &transfer->recv;
	struct zrndv_streams *streams = &transfer->vc->streams;
	size_t got_before = transfer->bytes_got;
	enum zrndv_status status;

	/* Eager bytes come whatever we do, and the transfer cannot end before they have. */
	if (!recv->missing.count || zrndv_ranges_last(&recv->missing).to <= transfer->eager_len)
		return ZRNDV_IDLE;
	/* A sender whose puts have been revoked is not waited for again. */
	if (!recv->puts_revoked && !sender_is_silent(streams))
		return ZRNDV_RUNNABLE;
	if (transfer->put_end && !recv->puts_revoked && !revoke_puts(transfer)) {
		streams->silent_since = 0;
		return ZRNDV_RUNNABLE;
	}
	status = zrndv_mover_get_down_to(transfer, transfer->eager_len, quota);
	/* A DATA frame for the same bytes could otherwise land while the get is under way. */
	assert(!zrndv_segments_in_flight(transfer));
	if (!recv->taken_over && transfer->bytes_got > got_before) {
		recv->taken_over = true;
		transfer->timing.pull_time += SILENCE;
		transfer->vc->worker->stats.event[ZRNDV_EV_TAKEOVER]++;
	}
	return status;
}
