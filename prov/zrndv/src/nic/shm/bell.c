/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which rings a poll looks at. A few hot ones are polled directly; the writers of
 * the rest ring a bell. A reader that sleeps is woken through the link's socket.
 */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nic/shm/ring.h"
#include "nic/shm/shm.h"

/* So few rings are cheaper to poll than to have rung. */
enum { ALWAYS_HOT = 4 };
#define COOL_AFTER (2 * ZRNDV_MS)

static void ring_bell(struct zrndv_bell *bell, uint32_t number)
{
	uint32_t word = number % ZRNDV_BELLS / 64;

	/* In this order, and the reader clears them in the other, so that no ring is lost. */
	atomic_fetch_or(&bell->rung[word], UINT64_C(1) << number % 64);
	if (!(atomic_load(&bell->summary) & UINT64_C(1) << word))
		atomic_fetch_or(&bell->summary, UINT64_C(1) << word);
}

/* If the socket is full or closed, the peer has a reason to wake already. */
static void wake(struct zrndv_shm_link *link)
{
	if (TEMP_FAILURE_RETRY(send(link->sock, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL)) < 0 &&
	    errno != EAGAIN && errno != EPIPE && errno != ECONNRESET)
		zrndv_link_fail(&link->link, -errno, "it cannot be woken");
}

static void wake_if(struct zrndv_shm_link *link, _Atomic uint32_t *flag)
{
	if (atomic_load(flag) && atomic_exchange(flag, 0))
		wake(link);
}

void zrndv_bell_notify(struct zrndv_shm_link *link)
{
	uint32_t notice;

	/* Pairs with the fences in set_notice and arm: they see our frame, or we their store. */
	atomic_thread_fence(memory_order_seq_cst);
	notice = atomic_load(&link->tx->notice);
	if (notice == ZRNDV_NOTICE_UNSET || notice == ZRNDV_NOTICE_NONE)
		return;
	if (!link->peer_home) {
		wake(link);
		return;
	}
	if (notice == ZRNDV_NOTICE_BELL)
		ring_bell(&link->peer_home->bell, atomic_load(&link->tx->bell));
	wake_if(link, &link->peer_home->bell.asleep);
}

void zrndv_bell_made_room(struct zrndv_shm_link *link)
{
	/* Pairs with arm: the writer sees our tail, or we see that it waits. */
	atomic_thread_fence(memory_order_seq_cst);
	wake_if(link, &link->rx->wants_room);
}

void zrndv_shm_nudge(struct zrndv_link *base)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);

	if (link->rx && !link->hot)
		ring_bell(&zrndv_shm_of(base->nic)->home->bell, link->bell);
}

static void set_notice(struct zrndv_shm_link *link, enum zrndv_notice notice)
{
	atomic_store(&link->rx->notice, notice);
	atomic_thread_fence(memory_order_seq_cst);
}

static void heat(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	if (!link->hot) {
		if (shm->hot_count == ZRNDV_HOT_MAX)
			return;
		shm->hot[shm->hot_count++] = link;
	}
	link->hot = link->heard = true;
	link->cooling = false;
	set_notice(link, shm->nic.env->sleeps ? ZRNDV_NOTICE_WAKE : ZRNDV_NOTICE_NONE);
}

static void stop_polling(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	for (size_t i = 0; link->hot; i++) {
		if (shm->hot[i] == link) {
			shm->hot[i] = shm->hot[--shm->hot_count];
			link->hot = false;
		}
	}
}

static void nudge_if_written(struct zrndv_shm_link *link)
{
	union zrndv_mark mark;

	if (link && zrndv_shm_peek(link, &mark))
		zrndv_shm_nudge(&link->link);
}

static bool grow_readers(struct zrndv_shm *shm)
{
	size_t capacity = 2 * shm->reader_capacity + ZRNDV_HOT_MAX;
	void *grown = reallocarray(shm->readers, capacity, sizeof(struct zrndv_shm_link *));

	if (!grown)
		return false;
	shm->readers = grown;
	grown = reallocarray(shm->free_bells, capacity, sizeof(*shm->free_bells));
	if (!grown)
		return false;
	shm->free_bells = grown;
	shm->reader_capacity = capacity;
	return true;
}

int zrndv_bell_add(struct zrndv_shm_link *link)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);
	size_t empty = shm->reader_slots - shm->reader_count, slot;

	if (shm->reader_count == shm->reader_capacity && !grow_readers(shm))
		return -FI_ENOMEM;
	slot = empty ? shm->free_bells[empty - 1] : shm->reader_slots++;
	shm->readers[slot] = link;
	shm->reader_count++;
	link->bell = (uint32_t)slot;
	atomic_store(&link->rx->bell, link->bell);
	heat(shm, link);
	if (!link->hot) {
		set_notice(link, ZRNDV_NOTICE_BELL);
		nudge_if_written(link);
	}
	return 0;
}

void zrndv_bell_remove(struct zrndv_shm_link *link)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);

	stop_polling(shm, link);
	shm->readers[link->bell] = NULL;
	shm->free_bells[shm->reader_slots - shm->reader_count--] = link->bell;
}

static void answer_one(struct zrndv_shm *shm, size_t number)
{
	for (; number < shm->reader_slots; number += ZRNDV_BELLS) {
		struct zrndv_shm_link *link = shm->readers[number];

		if (!link || link->hot)
			continue;
		heat(shm, link);
		if (!zrndv_shm_read_some(link))
			zrndv_shm_nudge(&link->link);
	}
}

void zrndv_bell_answer(struct zrndv_shm *shm)
{
	struct zrndv_bell *bell = &shm->home->bell;

	for (uint64_t words = atomic_exchange(&bell->summary, 0); words; words &= words - 1) {
		size_t word = (size_t)__builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&bell->rung[word], 0); bits; bits &= bits - 1)
			answer_one(shm, word * 64 + (size_t)__builtin_ctzll(bits));
	}
}

/*
 * A writer that we poll uses no fence, so it may miss the change to the bell while its
 * frame is still on the way to us. A ring therefore stays polled for one more tick, far
 * longer than a store takes, and a slow sweep of all rings makes that certain.
 */
void zrndv_bell_tick(struct zrndv_nic *nic, uint64_t now)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);

	for (size_t i = shm->hot_count; i--;) {
		struct zrndv_shm_link *link = shm->hot[i];

		if (link->heard) {
			if (link->cooling)
				heat(shm, link);
			link->heard = false;
			link->heard_at = now;
		} else if (link->cooling) {
			stop_polling(shm, link);
			nudge_if_written(link);
		} else if (shm->reader_count > ALWAYS_HOT && now - link->heard_at > COOL_AFTER) {
			link->cooling = true;
			set_notice(link, ZRNDV_NOTICE_BELL);
		}
	}
	if (shm->reader_count > shm->hot_count)
		nudge_if_written(shm->readers[shm->sweep++ % shm->reader_slots]);
}

bool zrndv_bell_arm(struct zrndv_nic *nic, uint64_t *wake_at)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);
	struct zrndv_shm_link *link;
	bool idle;

	atomic_store(&shm->home->bell.asleep, 1);
	TAILQ_FOREACH(link, &shm->blocked, blocked_entry)
		atomic_store(&link->tx->wants_room, 1);
	/* Pairs with notify and made_room: we see their frame or tail, or they see these flags. */
	atomic_thread_fence(memory_order_seq_cst);

	idle = !zrndv_shm_pending(nic);
	ZRNDV_FOREACH_SAFE(link, &shm->blocked, blocked_entry) {
		if (atomic_load(&link->tx->tail) != link->blocked_at) {
			zrndv_shm_unblock(link);
			idle = false;
		}
	}
	return idle;
}

void zrndv_bell_disarm(struct zrndv_nic *nic)
{
	atomic_store_explicit(&zrndv_shm_of(nic)->home->bell.asleep, 0, memory_order_relaxed);
}
