/* SPDX-License-Identifier: BSD-2-Clause */
/* A wait's list of workers, the lock that it shares with them, and arming it for sleep. */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "core/wait.h"
#include "core/worker.h"

/*
 * A NIC can wake a sleeper only if `env.sleeps` was set when it opened. If a wait with a descriptor
 * is bound later than that, its sleepers wake this often to poll the worker instead.
 */
#define POLL_GAP ZRNDV_MS

static int watch(struct zrndv_wait *wait, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(wait->epoll, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

int zrndv_wait_open(struct zrndv_wait *wait, struct zrndv_domain *domain, enum fi_wait_obj kind)
{
	int err;

	assert(zrndv_domain_is_locked(domain) && zrndv_wait_is_offered(kind));
	*wait = (struct zrndv_wait){ .domain = domain, .kind = kind, .epoll = -1, .event = -1 };
	zrndv_lock_ref_set(&wait->lock, &domain->lock);
	TAILQ_INSERT_TAIL(&domain->waits, wait, entry);
	if (!zrndv_wait_has_fd(kind))
		return 0;
	err = wait->epoll = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
	if (err >= 0)
		err = wait->event = ZRNDV_FD_OPEN(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	if (err >= 0)
		err = watch(wait, wait->event);
	if (err)
		zrndv_wait_close(wait);
	return err;
}

void zrndv_wait_close(struct zrndv_wait *wait)
{
	assert(zrndv_domain_is_locked(wait->domain));
	while (wait->worker_count)
		zrndv_wait_remove(wait, wait->worker[0]);
	TAILQ_REMOVE(&wait->domain->waits, wait, entry);
	zrndv_lock_ref_set(&wait->lock, NULL);
	zrndv_fd_close(&wait->epoll);
	zrndv_fd_close(&wait->event);
	free(wait->worker);
}

static size_t index_of(const struct zrndv_wait *wait, const struct zrndv_worker *worker)
{
	size_t i = 0;

	while (i < wait->worker_count && wait->worker[i] != worker)
		i++;
	return i;
}

bool zrndv_wait_polls(const struct zrndv_wait *wait, const struct zrndv_worker *worker)
{
	return index_of(wait, worker) < wait->worker_count;
}

static void replace_lock(struct zrndv_lock_ref *ref, const struct zrndv_lock *from,
			 struct zrndv_lock *to)
{
	if (zrndv_lock_of(ref) == from)
		zrndv_lock_ref_set(ref, to);
}

/* Gives one lock to `wait`, to `worker`, and to everything that must share a lock with either. */
static void share_lock(struct zrndv_wait *wait, struct zrndv_worker *worker)
{
	struct zrndv_lock *from = zrndv_lock_of(&worker->lock), *to = zrndv_lock_of(&wait->lock);
	struct zrndv_domain *domain = wait->domain;
	struct zrndv_worker *other_worker;
	struct zrndv_wait *other_wait;

	if (from == to)
		return;
	/* A wait with no other worker is tied to nothing else, so it alone changes its lock. */
	if (wait->worker_count == 1) {
		zrndv_lock_ref_set(&wait->lock, from);
		return;
	}
	/* During fi_enable, `worker` is not in the domain's list yet. */
	replace_lock(&worker->lock, from, to);
	TAILQ_FOREACH(other_worker, &domain->workers, entry)
		replace_lock(&other_worker->lock, from, to);
	TAILQ_FOREACH(other_wait, &domain->waits, entry)
		replace_lock(&other_wait->lock, from, to);
}

int zrndv_wait_add(struct zrndv_wait *wait, struct zrndv_worker *worker)
{
	struct zrndv_worker **grown;
	int err = 0;

	assert(zrndv_domain_is_locked(wait->domain));
	if (index_of(wait, worker) < wait->worker_count)
		return 0;
	grown = reallocarray(wait->worker, wait->worker_count + 1, sizeof(struct zrndv_worker *));
	if (!grown)
		return -FI_ENOMEM;
	wait->worker = grown;
	if (wait->epoll >= 0) {
		err = zrndv_cm_allow_sleep(&worker->cm);
		err = err ? err : watch(wait, worker->cm.epoll);
		worker->cm.env.sleeps |= !worker->cm.nics;
	}
	if (err)
		return err;
	wait->worker[wait->worker_count++] = worker;
	if (wait->in_background) {
		worker->standby = (struct zrndv_standby){ .wait = wait, .serving = true };
		zrndv_wait_signal(wait);
		return 0;
	}
	share_lock(wait, worker);
	worker->sleepers += wait->sleepers;
	zrndv_wait_kick(wait);
	return 0;
}

void zrndv_wait_remove(struct zrndv_wait *wait, struct zrndv_worker *worker)
{
	size_t i = index_of(wait, worker);

	if (i == wait->worker_count)
		return;
	assert(zrndv_domain_is_locked(wait->domain));
	if (wait->epoll >= 0)
		epoll_ctl(wait->epoll, EPOLL_CTL_DEL, worker->cm.epoll, NULL);
	wait->worker[i] = wait->worker[--wait->worker_count];
	worker->sleepers -= wait->sleepers;
	if (wait->in_background)
		zrndv_standby_disarm(worker);
}

int zrndv_wait_add_domain(struct zrndv_wait *wait)
{
	struct zrndv_worker *worker;
	int err = 0;

	assert(zrndv_domain_is_locked(wait->domain));
	wait->polls_all_workers = true;
	TAILQ_FOREACH(worker, &wait->domain->workers, entry)
		if (!err && !worker->closing)
			err = zrndv_wait_add(wait, worker);
	return err;
}

/* False if the worker has work now, so that nobody may sleep. */
static bool arm_worker(struct zrndv_worker *worker)
{
	if (!worker->cm.env.sleeps)
		zrndv_cm_wake_at(&worker->cm, zrndv_now() + POLL_GAP);
	if (worker->recalls.due)
		zrndv_cm_wake_at(&worker->cm, worker->recalls.due);
	return !worker->arbiter.has_runnable && TAILQ_EMPTY(&worker->triggers.due) &&
	       zrndv_cm_arm(&worker->cm);
}

bool zrndv_wait_arm(struct zrndv_wait *wait)
{
	bool idle = true;
	eventfd_t count;

	assert(zrndv_lock_is_held(&wait->lock));
	/* The event is cleared only when all earlier sleepers have left, so one kick wakes all. */
	if (!wait->sleepers++) {
		eventfd_read(wait->event, &count);
		wait->kicked = false;
	}
	for (size_t i = 0; i < wait->worker_count; i++) {
		wait->worker[i]->sleepers++;
		idle = idle && arm_worker(wait->worker[i]);
	}
	if (!idle)
		zrndv_wait_disarm(wait);
	return idle;
}

static void remove_sleeper(struct zrndv_worker *worker)
{
	/* What woke it may be one of the connection manager's sockets or timers. */
	worker->wants_cm_turn = true;
	if (!--worker->sleepers)
		zrndv_cm_disarm(&worker->cm);
}

void zrndv_wait_disarm(struct zrndv_wait *wait)
{
	assert(zrndv_lock_is_held(&wait->lock) && wait->sleepers);
	wait->sleepers--;
	for (size_t i = 0; i < wait->worker_count; i++)
		remove_sleeper(wait->worker[i]);
}

void zrndv_standby_set_serving(struct zrndv_wait *wait, struct zrndv_worker *worker, bool serving)
{
	struct epoll_event event = { .events = serving ? EPOLLIN : 0 };

	worker->standby.serving = serving;
	epoll_ctl(wait->epoll, EPOLL_CTL_MOD, worker->cm.epoll, &event);
}

bool zrndv_standby_arm(struct zrndv_worker *worker)
{
	assert(zrndv_worker_is_locked(worker));
	worker->sleepers += !worker->standby.armed;
	worker->standby.armed = true;
	worker->standby.armed_at = worker->polls;
	return arm_worker(worker);
}

void zrndv_standby_disarm(struct zrndv_worker *worker)
{
	assert(zrndv_worker_is_locked(worker));
	if (worker->standby.armed)
		remove_sleeper(worker);
	worker->standby.armed = false;
}

void zrndv_wait_signal(struct zrndv_wait *wait)
{
	if (wait->event >= 0)
		eventfd_write(wait->event, 1);
}

void zrndv_wait_rearm(struct zrndv_worker *worker)
{
	struct zrndv_standby *standby = &worker->standby;

	assert(zrndv_worker_is_locked(worker));
	/*
	 * The program is back, and may take each wake-up before the progress thread sees it. Left
	 * armed, the worker would have its peers send one with every frame.
	 */
	if (standby->armed && worker->polls - standby->armed_at >= ZRNDV_ENOUGH_POLLS) {
		zrndv_standby_disarm(worker);
		zrndv_wait_signal(standby->wait);
	}
	if (worker->sleepers && !arm_worker(worker))
		zrndv_cm_wake_at(&worker->cm, 0);
}
