/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The loop behind fi_cq_sread and fi_cntr_wait, and fi_trywait. A blocking
 * call polls until it has found no work for ZRNDV_SPIN, and then sleeps on the wait's epoll
 * descriptor, if it has one. core/wait.c arranges for new work to make that descriptor readable.
 */
#include "api/block.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>

#include "api/object.h"
#include "base/spawn.h"
#include "proto/progress.h"

/*
 * A sched_yield that takes between these two times has run another process, which soon yielded in
 * its turn. So that process polls as we do, and the core is `crowded`: we then yield more readily.
 */
#define SWITCH_MIN (3 * ZRNDV_US)
#define SWITCH_MAX (500 * ZRNDV_US)
/* How often a wait that does not sleep lets pending signals in. */
#define SIGNAL_GAP ZRNDV_MS

/*
 * A blocking call must return when a signal handler runs, but would not notice one that ran while
 * it polled. So it blocks signals, and admits them only inside ppoll, which reports them. It begins
 * to do so after ZRNDV_SPIN, to keep system calls out of short waits. To the program, a signal
 * before that is like one that came just before the call.
 */
struct signal_watch {
	uint64_t due; /* when to block signals, and from then on when to admit them */
	bool blocking;
	sigset_t program_mask;
};

/* ppoll with this signal mask, which may be NULL. False if a signal handler has run. */
static bool sleep_masked(int fd, uint64_t deadline, const sigset_t *mask)
{
	uint64_t left = deadline - zrndv_min(deadline, zrndv_now());
	struct timespec timeout = { (time_t)(left / ZRNDV_SEC), (long)(left % ZRNDV_SEC) };

	return ppoll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1,
		     deadline == ZRNDV_NEVER ? NULL : &timeout, mask) >= 0 ||
	       errno != EINTR;
}

bool zrndv_sleep_on(int fd, uint64_t deadline)
{
	return sleep_masked(fd, deadline, NULL);
}

static void block_signals(struct signal_watch *watch)
{
	sigset_t blocked;

	zrndv_blockable_signals(&blocked);
	pthread_sigmask(SIG_BLOCK, &blocked, &watch->program_mask);
	watch->blocking = true;
}

/* Sleeps without the lock, with the program's signals admitted. False if a handler has run. */
static bool sleep_unlocked(struct zrndv_wait *wait, int fd, uint64_t deadline,
			   const struct signal_watch *watch)
{
	bool uninterrupted;

	zrndv_lock_leave(zrndv_lock_of(&wait->lock));
	uninterrupted = sleep_masked(fd, deadline, &watch->program_mask);
	zrndv_lock_enter(&wait->lock);
	return uninterrupted;
}

/* Blocks signals when first due, and later lets pending ones in. False if a handler has run. */
static bool watch_signals(struct zrndv_wait *wait, struct signal_watch *watch, uint64_t now)
{
	if (now < watch->due)
		return true;
	watch->due = now + SIGNAL_GAP;
	if (watch->blocking)
		return sleep_unlocked(wait, -1, now, watch);
	block_signals(watch);
	return true;
}

void zrndv_block_yield(struct zrndv_lock *lock)
{
	uint64_t start, took;

	lock->yield = false;
	zrndv_lock_leave(lock);
	start = zrndv_now();
	sched_yield();
	took = zrndv_now() - start;
	atomic_store_explicit(&lock->crowded, took > SWITCH_MIN && took < SWITCH_MAX,
			      memory_order_relaxed);
}

void zrndv_block_end_trywait(struct zrndv_wait *wait)
{
	/* The thread that called fi_trywait may be another, still asleep: wake it to try again. */
	zrndv_wait_kick(wait);
	wait->in_trywait = false;
	zrndv_wait_disarm(wait);
}

/* After a kick the descriptor stays readable until all sleepers have woken, so sleep is futile. */
static bool can_sleep(const struct zrndv_wait *wait)
{
	return wait->epoll >= 0 && !(wait->sleepers && wait->kicked);
}

int zrndv_block(struct zrndv_wait *wait, uint64_t deadline, zrndv_done_fn *done, void *arg)
{
	uint64_t now = zrndv_now(), spin_until = now + ZRNDV_SPIN;
	bool owes_kick = false, uninterrupted = true, is_done;
	struct signal_watch watch;
	struct zrndv_lock *lock;

	/* Field by field, since clearing the mask would cost every short wait. */
	watch.due = spin_until;
	watch.blocking = false;
	for (;;) {
		bool worked = zrndv_progress_all(wait);

		is_done = done(arg);
		now = zrndv_now();
		if (is_done || !uninterrupted || now >= deadline)
			break;
		uninterrupted = watch_signals(wait, &watch, now);
		if (!uninterrupted)
			continue;
		if (worked)
			spin_until = now + ZRNDV_SPIN;
		/*
		 * A kicked fi_trywait would keep this thread from sleeping until its caller reads
		 * again. End it here, and repeat the kick on return so that its caller still wakes.
		 */
		if (wait->in_trywait && wait->kicked) {
			owes_kick = true;
			zrndv_block_end_trywait(wait);
		}
		if (now >= spin_until && can_sleep(wait) && zrndv_wait_arm(wait)) {
			/* Arming has cleared the descriptor, perhaps of a kick just before. */
			if (!done(arg))
				uninterrupted = sleep_unlocked(wait, wait->epoll, deadline, &watch);
			zrndv_wait_disarm(wait);
			continue;
		}
		/* Let go of the lock between polls, since another thread may be waiting for it. */
		lock = zrndv_lock_of(&wait->lock);
		if (zrndv_gate_is_locked(&lock->gate) && !worked)
			zrndv_block_yield(lock);
		else
			zrndv_block_leave(lock);
		zrndv_lock_enter(&wait->lock);
	}
	if (owes_kick) {
		wait->kicked = true;
		zrndv_wait_signal(wait);
	}
	if (watch.blocking)
		pthread_sigmask(SIG_SETMASK, &watch.program_mask, NULL);
	if (is_done)
		return 0;
	return uninterrupted ? -FI_ETIMEDOUT : -FI_EINTR;
}

int zrndv_block_trywait(struct zrndv_wait *wait, zrndv_done_fn *done, void *arg)
{
	if (wait->epoll < 0)
		return zrndv_refuse(-FI_EINVAL, "fi_trywait: the object has no wait descriptor");
	if (wait->in_trywait) {
		wait->in_trywait = false;
		zrndv_wait_disarm(wait);
	}
	zrndv_progress_all(wait);
	if (done(arg) || !zrndv_wait_arm(wait))
		return -FI_EAGAIN;
	wait->in_trywait = true;
	return done(arg) ? -FI_EAGAIN : 0;
}

int zrndv_wait_control(enum fi_wait_obj kind, int fd, int command, void *arg)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return zrndv_refuse(-FI_ENOSYS, "fi_control: command %d is not offered", command);
	if (!arg)
		return zrndv_refuse(-FI_EINVAL, "fi_control: arg is NULL");
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)arg = zrndv_wait_has_fd(kind) ? FI_WAIT_FD : kind;
	else if (zrndv_wait_has_fd(kind))
		*(int *)arg = fd;
	else
		return zrndv_refuse(-FI_ENODATA, "fi_control: the object has no wait descriptor");
	return 0;
}

int zrndv_block_control(const struct zrndv_wait *wait, int command, void *arg)
{
	int err = zrndv_domain_check(wait->domain, "fi_control");

	return err ? err : zrndv_wait_control(wait->kind, wait->epoll, command, arg);
}
