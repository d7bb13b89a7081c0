/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/block.h"

#include <poll.h>
#include <sched.h>

#include "proto/progress.h"

/* A sleep and a wake-up cost about this much, so a wait polls for as long before it sleeps. */
#define SPIN (20 * ZRNDV_US)
/* A yield that takes this long has run another process, which gave the core back as we do. */
#define SWITCH_MIN (3 * ZRNDV_US)
#define SWITCH_MAX (500 * ZRNDV_US)

void zrndv_sleep_on(int fd, uint64_t deadline)
{
	uint64_t left = deadline - zrndv_min(deadline, zrndv_now());
	struct timespec timeout = { (time_t)(left / ZRNDV_SEC), (long)(left % ZRNDV_SEC) };

	ppoll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1,
	      deadline == ZRNDV_NEVER ? NULL : &timeout, NULL);
}

void zrndv_block_yield(struct zrndv_domain *domain)
{
	uint64_t start, took;

	domain->yield = false;
	zrndv_domain_leave(domain);
	start = zrndv_now();
	sched_yield();
	took = zrndv_now() - start;
	atomic_store_explicit(&domain->crowded, took > SWITCH_MIN && took < SWITCH_MAX,
			      memory_order_relaxed);
}

void zrndv_block_untry(struct zrndv_wait *wait)
{
	/* The reader may be another thread than the one that sleeps, which must then try again. */
	zrndv_wait_kick(wait);
	wait->tried = false;
	zrndv_wait_disarm(wait);
}

/* The descriptor stays readable until every sleeper has seen that it was kicked. */
static bool can_sleep(const struct zrndv_wait *wait)
{
	return wait->epoll >= 0 && !(wait->sleepers && wait->kicked);
}

static void sleep_armed(struct zrndv_wait *wait, uint64_t deadline, zrndv_done_fn *done, void *arg)
{
	/* Arming has cleared the descriptor, perhaps of a signal that came just before. */
	if (!done(arg)) {
		zrndv_domain_leave(wait->domain);
		zrndv_sleep_on(wait->epoll, deadline);
		zrndv_domain_enter(wait->domain);
	}
	zrndv_wait_disarm(wait);
}

bool zrndv_block(struct zrndv_wait *wait, uint64_t deadline, zrndv_done_fn *done, void *arg)
{
	struct zrndv_domain *domain = wait->domain;
	uint64_t now = zrndv_now(), spin_until = now + SPIN;
	bool displaced = false, over;

	for (;;) {
		bool worked = zrndv_progress_all(wait);

		over = done(arg);
		now = zrndv_now();
		if (over || now >= deadline)
			break;
		if (worked)
			spin_until = now + SPIN;
		if (wait->tried && wait->kicked) {
			displaced = true;
			zrndv_block_untry(wait);
		}
		if (now >= spin_until && can_sleep(wait) && zrndv_wait_arm(wait)) {
			sleep_armed(wait, deadline, done, arg);
			continue;
		}
		/* Another thread may be waiting for the lock. */
		if (domain->threaded && !worked)
			zrndv_block_yield(domain);
		else
			zrndv_block_leave(domain);
		zrndv_domain_enter(domain);
	}
	if (displaced) {
		wait->kicked = true;
		zrndv_wait_signal(wait);
	}
	return over;
}

int zrndv_block_try(struct zrndv_wait *wait, zrndv_done_fn *done, void *arg)
{
	if (wait->epoll < 0)
		return -FI_EINVAL;
	if (wait->tried) {
		wait->tried = false;
		zrndv_wait_disarm(wait);
	}
	zrndv_progress_all(wait);
	if (done(arg) || !zrndv_wait_arm(wait))
		return -FI_EAGAIN;
	wait->tried = true;
	return done(arg) ? -FI_EAGAIN : 0;
}

int zrndv_wait_control(enum fi_wait_obj kind, int fd, int command, void *arg)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!arg)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)arg = zrndv_wait_has_fd(kind) ? FI_WAIT_FD : kind;
	else if (zrndv_wait_has_fd(kind))
		*(int *)arg = fd;
	else
		return -FI_ENODATA;
	return 0;
}
