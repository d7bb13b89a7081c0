/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/block.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>

#include "api/object.h"
#include "proto/progress.h"

/* A sleep and a wake-up cost about this much, so a wait polls for as long before it sleeps. */
#define SPIN (20 * ZRNDV_US)
/* A yield that takes this long has run another process, which gave the core back as we do. */
#define SWITCH_MIN (3 * ZRNDV_US)
#define SWITCH_MAX (500 * ZRNDV_US)
/* How often a wait that does not sleep lets pending signals in. */
#define SIGNAL_GAP ZRNDV_MS

/*
 * A handler that ran while a wait polled would go unnoticed. So a wait blocks signals, and admits
 * them only inside ppoll, which reports them. It begins to do so after SPIN, to keep system calls
 * out of short waits. A signal before that is like one that came just before the call.
 */
struct signal_watch {
	uint64_t due; /* when to block signals, and from then on when to admit them */
	bool blocking;
	sigset_t program_mask;
};

/* `mask` may be NULL. */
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
	/* A fault whose signal is blocked would kill the process, past the program's handler. */
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS };
	sigset_t blocked;

	sigfillset(&blocked);
	for (size_t i = 0; i < ZRNDV_COUNT(faults); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_BLOCK, &blocked, &watch->program_mask);
	watch->blocking = true;
}

/* Sleeps outside the domain, with the program's signals admitted. False if a handler has run. */
static bool sleep_unlocked(struct zrndv_wait *wait, int fd, uint64_t deadline,
			  const struct signal_watch *watch)
{
	bool quiet;

	zrndv_lock_leave(zrndv_lock_of(&wait->lock));
	quiet = sleep_masked(fd, deadline, &watch->program_mask);
	zrndv_lock_enter(&wait->lock);
	return quiet;
}

/* False if a handler has run. */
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

int zrndv_block(struct zrndv_wait *wait, uint64_t deadline, zrndv_done_fn *done, void *arg)
{
	uint64_t now = zrndv_now(), spin_until = now + SPIN;
	bool displaced = false, quiet = true, over;
	struct signal_watch watch;
	struct zrndv_lock *lock;

	/* Field by field, since clearing the mask would cost every short wait. */
	watch.due = spin_until;
	watch.blocking = false;
	for (;;) {
		bool worked = zrndv_progress_all(wait);

		over = done(arg);
		now = zrndv_now();
		if (over || !quiet || now >= deadline)
			break;
		quiet = watch_signals(wait, &watch, now);
		if (!quiet)
			continue;
		if (worked)
			spin_until = now + SPIN;
		if (wait->tried && wait->kicked) {
			displaced = true;
			zrndv_block_untry(wait);
		}
		if (now >= spin_until && can_sleep(wait) && zrndv_wait_arm(wait)) {
			/* Arming has cleared the descriptor, perhaps of a kick just before. */
			if (!done(arg))
				quiet = sleep_unlocked(wait, wait->epoll, deadline, &watch);
			zrndv_wait_disarm(wait);
			continue;
		}
		/* Another thread may be waiting for the lock. */
		lock = zrndv_lock_of(&wait->lock);
		if (zrndv_lock_is_plain(lock) && !worked)
			zrndv_block_yield(lock);
		else
			zrndv_block_leave(lock);
		zrndv_lock_enter(&wait->lock);
	}
	if (displaced) {
		wait->kicked = true;
		zrndv_wait_signal(wait);
	}
	if (watch.blocking)
		pthread_sigmask(SIG_SETMASK, &watch.program_mask, NULL);
	if (over)
		return 0;
	return quiet ? -FI_ETIMEDOUT : -FI_EINTR;
}

int zrndv_block_try(struct zrndv_wait *wait, zrndv_done_fn *done, void *arg)
{
	if (wait->epoll < 0)
		return zrndv_refuse(-FI_EINVAL, "fi_trywait: the object has no wait descriptor");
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
