/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What lets a writer recall its frames: the sign that a process is polling, and the exclusion
 * between a reader that serves reads and writes (a hold) and a writer that recalls them.
 *
 * Each side raises its own flag, and then looks at the other's. If both are up, at least one side
 * sees that and backs off. Neither flag's cache line moves unless there is a recall, so a hold
 * costs one locked instruction for each poll that meets a read or a write.
 * fabtests/fault/model/recall.pml checks this protocol.
 */
#include "nic/shm/hold.h"

/*
 * Ticks come every 50 us or so, but only once in 64 polls. So a gap below this means polls a few
 * microseconds apart, or polls that each have much to do.
 */
#define STEADY_GAP (500 * ZRNDV_US)
/* An interrupt must not look like a stop, which would make a system call of each unread frame. */
#define SLACK (150 * ZRNDV_US)

void zrndv_shm_show_polling(struct zrndv_shm *shm, uint64_t now)
{
	uint64_t gap = now - shm->directs.ticked_at;

	shm->directs.ticked_at = now;
	if (gap < STEADY_GAP)
		atomic_store_explicit(&shm->arena->porch.polls_until, now + gap + SLACK,
				      memory_order_relaxed);
}

void zrndv_shm_show_serving(struct zrndv_shm *shm)
{
	atomic_store_explicit(&shm->arena->porch.polls_until, zrndv_now() + STEADY_GAP,
			      memory_order_relaxed);
}

/* A peer in another time namespace never seems to poll, which costs only speed. */
bool zrndv_shm_peer_polls(struct zrndv_link *base)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	uint64_t until;

	/* A peer that has not accepted the link may yet have to move to TCP, and serve nothing
	 * here. */
	if (!link->peer_words || !zrndv_shm_is_accepted(link))
		return false;
	until = atomic_load_explicit(&link->peer_porch->polls_until, memory_order_relaxed);
	if (until == link->direct.lapsed)
		return false;
	if (until - zrndv_now() <= STEADY_GAP + SLACK)
		return true;
	link->direct.lapsed = until;
	return false;
}

int zrndv_shm_recall(struct zrndv_link *base, struct zrndv_sent_frame frames[ZRNDV_RECALL_MAX],
		     bool exact, uint64_t *received)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	uint64_t hold, later;
	int count = -FI_EAGAIN;

	atomic_store(&link->words->recalling, 1);
	hold = atomic_load(&link->words->hold);
	*received = hold >> 1;
	if (!(hold & ZRNDV_HOLDING))
		count = zrndv_shm_list_unread(link, frames);
	if (count < 0)
		zrndv_shm_end_recall(base);
	else if (count && exact && !zrndv_shm_peek_received(link, &later))
		*received = zrndv_max(*received, later);
	return count;
}

/* Release: the reader's next hold sees the headers as we have left them. */
void zrndv_shm_end_recall(struct zrndv_link *base)
{
	atomic_store_explicit(&zrndv_shm_link_of(base)->words->recalling, 0, memory_order_release);
}

int zrndv_shm_hold(struct zrndv_link *base)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct zrndv_direct_words *words = link->peer_words;

	atomic_store(&words->hold, ZRNDV_HOLDING);
	if (zrndv_likely(!atomic_load(&words->recalling))) {
		link->direct.holding = true;
		base->needs_hold = false;
		return 0;
	}
	zrndv_shm_release(link);
	/* A writer that died in a recall may or may not have carried out this frame. */
	if (zrndv_lease_is_held(link) || !atomic_load(&words->recalling))
		return -FI_EAGAIN;
	zrndv_link_fail(base, -FI_ECONNRESET, NULL);
	return -FI_ECONNRESET;
}
