/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The polling set, which is the rings that every poll looks at, and going to sleep.
 *
 * Polling a ring gives the lowest latency, but polling all would make an idle poll grow with the
 * number of peers. So at most ZRNDV_POLLING_SET_MAX rings are polled, and the writers of the others
 * ring our doorbell. Each ring's notify_mode tells its writer what to do after a frame: ring the
 * doorbell, or nothing; or, if the ring is polled by a program that has slept lately, only wake it.
 *
 *	               doorbell rung, and room in the set
 *	  not polled  ------------------------------------>  polled
 *	      ^                                              |    ^
 *	      |                         idle for EVICT_AFTER |    | a frame
 *	      |            idle for one more tick            v    |
 *	      `--------------------------------------------  evicting
 *
 * An evicting ring is still polled, though its writer has been told to ring the doorbell.
 * fabtests/fault/model/doorbell.pml checks that no frame is missed. A lane is never polled: its
 * writer always rings the doorbell.
 */
#include "nic/shm/polling.h"

#include <limits.h>

/* While there are no more rings than this, polling all costs less than the doorbell would. */
enum { NO_EVICTION_UP_TO = 4 };
#define EVICT_AFTER (2 * ZRNDV_MS)
/* For how long after a sleep the writers of polled rings go on checking whether we sleep. */
#define DROWSY_FOR (2 * ZRNDV_MS)
/* Far longer than a store takes to become visible. */
#define STORE_VISIBLE_AFTER (100 * ZRNDV_US)
/* The pause before another try to send, when no peer will wake us for that. */
#define RETRY_AFTER ZRNDV_MS

void zrndv_shm_schedule_poll(struct zrndv_link *base)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);

	if (link->rx && !link->polled)
		zrndv_doorbell_ring(&zrndv_shm_of(base->nic)->arena->porch.doorbell, link->number);
}

static void set_notify_mode(struct zrndv_shm_link *link, enum zrndv_notify_mode notify_mode)
{
	atomic_store(&link->rx->notify_mode, notify_mode);
	/*
	 * Pairs with zrndv_shm_notify_reader: it sees the mode, or our next peek sees its frame. A
	 * writer does not call that under ZRNDV_NOTIFY_NONE; see zrndv_shm_polling_tick.
	 */
	atomic_thread_fence(memory_order_seq_cst);
}

/* Adds the link to the polling set if there is room, or calls off its eviction. */
static void start_polling(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	if (!link->polled) {
		if (shm->polled_count == ZRNDV_POLLING_SET_MAX)
			return;
		shm->polled[shm->polled_count++] = link;
	}
	link->polled = true;
	link->received = true; /* so that its idle time starts afresh */
	link->evicting = false;
	set_notify_mode(link, shm->drowsy ? ZRNDV_NOTIFY_WAKE : ZRNDV_NOTIFY_NONE);
}

static void set_drowsy(struct zrndv_shm *shm, bool drowsy)
{
	shm->drowsy = drowsy;
	for (size_t i = 0; i < shm->polled_count; i++)
		if (!shm->polled[i]->evicting)
			set_notify_mode(shm->polled[i],
					drowsy ? ZRNDV_NOTIFY_WAKE : ZRNDV_NOTIFY_NONE);
}

static void stop_polling(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	size_t i = 0;

	if (!link->polled)
		return;
	while (shm->polled[i] != link)
		i++;
	assert(i < shm->polled_count);
	shm->polled[i] = shm->polled[--shm->polled_count];
	link->polled = false;
}

static void schedule_if_readable(struct zrndv_shm_link *link)
{
	if (link && zrndv_shm_is_readable(link))
		zrndv_shm_schedule_poll(&link->link);
}

static void enter_ring(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	link->rx_cold = false;
	link->rx_tail = ZRNDV_RING_START;
	start_polling(shm, link);
	if (!link->polled)
		set_notify_mode(link, ZRNDV_NOTIFY_DOORBELL);
}

/* We are at the ring's marker. Once the peer sees that, it frees the ring and its shuttles. */
static void leave_ring(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	stop_polling(shm, link);
	/* Drops the peer's shuttles, and keeps our own. */
	while (zrndv_shuttles_take(&link->shuttles, false) != ZRNDV_NO_SHUTTLE)
		;
	link->rx_leaving = false;
	link->rx_cold = true;
	link->lane_tail++; /* the ring's marker counts as an entry of the lane */
	zrndv_lane_publish_tail(link);
}

void zrndv_shm_add_reader(struct zrndv_shm_link *link)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);

	assert(link->rx && !link->polled && !shm->readers[link->number]);
	shm->readers[link->number] = link;
	shm->reader_count++;
	/* Pairs with zrndv_lane_notify_reader: it sees our acceptance, or we see its entry. */
	atomic_thread_fence(memory_order_seq_cst);
	if (!link->rx_cold)
		enter_ring(shm, link);
	schedule_if_readable(link);
}

void zrndv_shm_remove_reader(struct zrndv_shm_link *link)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);

	assert(shm->readers[link->number] == link);
	stop_polling(shm, link);
	shm->readers[link->number] = NULL;
	shm->reader_count--;
}

/* Delivers up to a quota of frames, or acts on a marker. False if more may remain. */
static bool answer_doorbell(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	enum zrndv_lane_stop stop;

	if (link->rx_leaving)
		leave_ring(shm, link);
	if (link->polled)
		return true;
	if (!link->rx_cold) {
		start_polling(shm, link);
		return zrndv_shm_try_to_empty(link);
	}
	stop = zrndv_lane_read(link, ZRNDV_SHM_READ_QUOTA);
	if (stop == ZRNDV_LANE_AT_RING)
		enter_ring(shm, link);
	return stop == ZRNDV_LANE_EMPTY;
}

/* Links share a bit once there are more than ZRNDV_DOORBELL_BITS of them. */
static void poll_doorbell_bit(struct zrndv_shm *shm, size_t bit)
{
	for (; bit < shm->numbers; bit += ZRNDV_DOORBELL_BITS) {
		struct zrndv_shm_link *link = shm->readers[bit];

		if (link && !answer_doorbell(shm, link))
			zrndv_shm_schedule_poll(&link->link);
	}
}

bool zrndv_shm_drain(struct zrndv_link *base)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct zrndv_shm *shm = zrndv_shm_of(base->nic);

	if (!link->rx)
		return true;
	/* Acquire: if we see the goodbye, we see every frame that was written before it. */
	base->goodbye = atomic_load_explicit(&link->peer_lane->goodbye, memory_order_acquire);
	/* A writer reuses its ring only after we have left it: so at most lane, ring, lane. */
	for (int part = 0; part < 3; part++) {
		if (link->rx_cold) {
			uint32_t from = link->lane_tail;
			enum zrndv_lane_stop stop = zrndv_lane_read(link, INT_MAX);

			if (stop != ZRNDV_LANE_AT_RING)
				return stop == ZRNDV_LANE_EMPTY || link->malformed ||
				       link->lane_tail - from == ZRNDV_LANE_ENTRIES;
			enter_ring(shm, link);
		} else if (!zrndv_shm_drain_ring(link)) {
			return false;
		} else if (link->rx_leaving) {
			leave_ring(shm, link);
		} else {
			break;
		}
	}
	return true;
}

void zrndv_shm_poll_doorbell(struct zrndv_shm *shm)
{
	struct zrndv_doorbell *doorbell = &shm->arena->porch.doorbell;

	/*
	 * We clear the summary before the bits, and a writer sets them in the opposite order. So a
	 * bit that we miss leaves the summary set, and for a bit that we see, we see its frame.
	 */
	for (uint64_t words = atomic_exchange(&doorbell->summary, 0); words; words &= words - 1) {
		size_t word = (size_t)__builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&doorbell->bits[word], 0); bits;
		     bits &= bits - 1)
			poll_doorbell_bit(shm, word * 64 + (size_t)__builtin_ctzll(bits));
	}
}

/*
 * Evicts idle rings from the polling set.
 *
 * Under ZRNDV_NOTIFY_NONE the writer uses no fence (see zrndv_shm_publish). So it may miss the
 * change of notify_mode and ring no doorbell, while its frame is not yet visible to us. An evicting
 * ring therefore stays polled for one more tick, which is far longer than a store takes. Since no
 * standard promises that, each tick also checks one more ring, going round them all.
 */
void zrndv_shm_polling_tick(struct zrndv_nic *nic, uint64_t now)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);

	if (shm->drowsy && !shm->armed && now > shm->armed_at + DROWSY_FOR)
		set_drowsy(shm, false);
	for (size_t i = shm->polled_count; i--;) {
		struct zrndv_shm_link *link = shm->polled[i];

		if (link->received) {
			if (link->evicting)
				start_polling(shm, link);
			link->received = false;
			link->received_at = now;
		} else if (link->evicting) {
			stop_polling(shm, link);
			schedule_if_readable(link);
		} else if (shm->reader_count > NO_EVICTION_UP_TO &&
			   now - link->received_at > EVICT_AFTER) {
			link->evicting = true;
			set_notify_mode(link, ZRNDV_NOTIFY_DOORBELL);
		}
	}
	if (shm->reader_count > shm->polled_count)
		schedule_if_readable(shm->readers[shm->sweep++ % shm->numbers]);
}

static void ask_for_room(struct zrndv_shm *shm, struct zrndv_shm_link *link, uint64_t *wake_at)
{
	if (link->ring_state == ZRNDV_RING_IN_USE)
		atomic_store(&link->tx->wants_room, 1);
	else if (link->lane_freed != link->lane_head)
		atomic_store(&link->lane->wants_room, ++link->wants_room);
	else /* It has found neither cells nor memory for its ring. */
		*wake_at = zrndv_min(*wake_at, shm->armed_at + RETRY_AFTER);
}

/* Until we have mapped the peer's lane we cannot see its tail, but its handshake will wake us. */
static bool tail_has_moved(const struct zrndv_shm_link *link)
{
	if (link->ring_state == ZRNDV_RING_IN_USE)
		return atomic_load(&link->tx->tail) != link->blocked_tail;
	return link->rx && atomic_load(&link->peer_lane->tail) != link->blocked_tail;
}

/*
 * True if it is safe to sleep. A blocked link is one that had no room at `blocked_tail`.
 *
 * A writer can miss the end of ZRNDV_NOTIFY_NONE while its frame is not yet visible to us, just as
 * in an eviction. So the first sleep after a spell of polling is a short one.
 */
bool zrndv_shm_arm(struct zrndv_nic *nic, uint64_t *wake_at)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);
	struct zrndv_shm_link *link;
	bool idle;

	shm->armed = true;
	shm->armed_at = zrndv_now();
	if (!shm->drowsy) {
		set_drowsy(shm, true);
		if (shm->polled_count)
			shm->look_again_at = zrndv_now() + STORE_VISIBLE_AFTER;
	}
	if (shm->armed_at < shm->look_again_at)
		*wake_at = zrndv_min(*wake_at, shm->look_again_at);
	atomic_store(&shm->arena->porch.doorbell.asleep, 1);
	TAILQ_FOREACH(link, &shm->blocked, blocked_entry)
		ask_for_room(shm, link, wake_at);
	/*
	 * Pairs with zrndv_shm_notify_reader and zrndv_shm_notify_writer: either we see the peer's
	 * frame or tail below, or the peer sees the flags above and wakes us.
	 */
	atomic_thread_fence(memory_order_seq_cst);

	idle = !zrndv_shm_has_input(nic);
	ZRNDV_FOREACH_SAFE(link, &shm->blocked, blocked_entry) {
		if (tail_has_moved(link)) {
			zrndv_shm_unblock(link);
			idle = false;
		}
	}
	return idle;
}

void zrndv_shm_disarm(struct zrndv_nic *nic)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);

	shm->armed = false;
	atomic_store_explicit(&shm->arena->porch.doorbell.asleep, 0, memory_order_relaxed);
}
