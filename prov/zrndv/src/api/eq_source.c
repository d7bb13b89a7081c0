/* SPDX-License-Identifier: BSD-2-Clause */
/* Polling an EQ's sources: their descriptors, their timer, and the thread of automatic progress. */
#include "api/eq_source.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "api/block.h"
#include "base/fd.h"
#include "base/spawn.h"

enum { EVENTS = 64 };
/* A poll is a system call, and some programs read their EQ each time that they read their CQ. */
#define POLL_GAP (10 * ZRNDV_US)

void zrndv_eq_sources_init(struct zrndv_eq_sources *set)
{
	*set = (struct zrndv_eq_sources){ .lock = PTHREAD_MUTEX_INITIALIZER,
					  .all = TAILQ_HEAD_INITIALIZER(set->all),
					  .epoll = -1,
					  .timer = -1,
					  .timer_set = ZRNDV_NEVER,
					  .next_due = ZRNDV_NEVER,
					  .polled_at = ZRNDV_NEVER };
}

/* Setting the timer also clears an expiry. A time of zero would switch it off, hence the `| 1`. */
static void set_timer(struct zrndv_eq_sources *set, uint64_t when)
{
	struct itimerspec at = { .it_value = { (time_t)(when / ZRNDV_SEC),
					       (long)(when % ZRNDV_SEC) | 1 } };

	if (when == set->timer_set)
		return;
	timerfd_settime(set->timer, TFD_TIMER_ABSTIME,
			when == ZRNDV_NEVER ? &(struct itimerspec){ 0 } : &at, NULL);
	set->timer_set = when;
}

static void poll_sources(struct zrndv_eq_sources *set, uint64_t now)
{
	struct epoll_event events[EVENTS];
	int count = epoll_wait(set->epoll, events, EVENTS, 0);
	struct zrndv_eq_source *source;

	for (int i = 0; i < count; i++) {
		source = events[i].data.ptr;
		if (source)
			source->due = set->next_due = 0;
	}
	if (now >= set->next_due) {
		set->next_due = ZRNDV_NEVER;
		TAILQ_FOREACH(source, &set->all, entry) {
			if (now >= source->due)
				source->due = source->poll(source, now);
			set->next_due = zrndv_min(set->next_due, source->due);
		}
	}
	set_timer(set, set->next_due);
	set->polled_at = TAILQ_EMPTY(&set->all) ? ZRNDV_NEVER : now;
}

void zrndv_eq_sources_poll(struct zrndv_eq_sources *set, bool before_sleep)
{
	uint64_t last = set->polled_at;

	if (last == ZRNDV_NEVER || (!before_sleep && zrndv_now() - last < POLL_GAP))
		return;
	pthread_mutex_lock(&set->lock);
	poll_sources(set, zrndv_now());
	pthread_mutex_unlock(&set->lock);
}

static void *run(void *arg)
{
	struct zrndv_eq_sources *set = arg;

	pthread_mutex_lock(&set->lock);
	while (!set->stop) {
		poll_sources(set, zrndv_now());
		pthread_mutex_unlock(&set->lock);
		zrndv_sleep_on(set->epoll, ZRNDV_NEVER);
		pthread_mutex_lock(&set->lock);
	}
	pthread_mutex_unlock(&set->lock);
	return NULL;
}

void zrndv_eq_sources_close(struct zrndv_eq_sources *set)
{
	assert(TAILQ_EMPTY(&set->all));
	if (set->has_thread) {
		bool paused = zrndv_fork_pause();

		pthread_mutex_lock(&set->lock);
		set->stop = true;
		set_timer(set, 0);
		pthread_mutex_unlock(&set->lock);
		pthread_join(set->thread, NULL);
		zrndv_fork_resume(paused);
	}
	zrndv_fd_close(&set->timer);
	zrndv_fd_close(&set->epoll);
}

static int watch(int epoll, int fd, uint32_t events, struct zrndv_eq_source *source)
{
	return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ events, { source } }) ?
		       -errno :
		       0;
}

static int open_descriptors(struct zrndv_eq_sources *set, int outer)
{
	int err = set->epoll = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));

	if (err >= 0)
		err = set->timer = ZRNDV_FD_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
	if (err >= 0)
		err = watch(set->epoll, set->timer, EPOLLIN, NULL);
	if (!err)
		err = watch(outer, set->epoll, EPOLLIN, NULL);
	if (err) {
		zrndv_fd_close(&set->timer);
		zrndv_fd_close(&set->epoll);
	}
	return err;
}

int zrndv_eq_source_add(struct zrndv_eq_sources *set, struct zrndv_eq_source *source, int outer,
			bool automatic)
{
	int err;

	pthread_mutex_lock(&set->lock);
	err = set->epoll < 0 ? open_descriptors(set, outer) : 0;
	if (!err && automatic && !set->has_thread) {
		err = zrndv_spawn(&set->thread, run, set);
		set->has_thread = !err;
	}
	if (!err) {
		source->set = set;
		source->fd = -1;
		TAILQ_INSERT_TAIL(&set->all, source, entry);
		set->polled_at = 0;
		source->due = source->poll(source, zrndv_now());
		set->next_due = zrndv_min(set->next_due, source->due);
		set_timer(set, set->next_due);
	}
	pthread_mutex_unlock(&set->lock);
	return err;
}

void zrndv_eq_source_remove(struct zrndv_eq_source *source)
{
	struct zrndv_eq_sources *set = source->set;

	if (!set)
		return;
	pthread_mutex_lock(&set->lock);
	zrndv_eq_source_watch(source, -1, 0);
	TAILQ_REMOVE(&set->all, source, entry);
	source->set = NULL;
	if (TAILQ_EMPTY(&set->all))
		set_timer(set, set->next_due = ZRNDV_NEVER);
	pthread_mutex_unlock(&set->lock);
}

int zrndv_eq_source_watch(struct zrndv_eq_source *source, int fd, uint32_t events)
{
	int err;

	if (fd == source->fd && events == source->events)
		return 0;
	if (source->fd >= 0)
		epoll_ctl(source->set->epoll, EPOLL_CTL_DEL, source->fd, NULL);
	err = fd >= 0 ? watch(source->set->epoll, fd, events, source) : 0;
	source->fd = err ? -1 : fd;
	source->events = events;
	return err;
}
