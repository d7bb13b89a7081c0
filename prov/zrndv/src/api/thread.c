/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Automatic progress: one thread for each domain, which serves the workers that the program
 * neglects. It polls those as fi_cq_sread would, and sleeps when they have no work.
 *
 * A worker that the program is polling is left alone. The thread only reads its count of polls
 * after each PERIOD, and does not take its lock, so the program keeps the bias of its gate.
 */
#include "api/thread.h"

#include <sched.h>
#include <sys/eventfd.h>

#include "api/block.h"
#include "base/spawn.h"
#include "proto/progress.h"

#define PERIOD ZRNDV_MS

struct zrndv_progress_thread {
	pthread_t id;
	struct zrndv_wait wait; /* its lock is the domain's own, which no worker has */
	bool stop;
};

/* Decides whether it is the program or the thread that polls the worker from now on. */
static bool is_neglected(struct zrndv_worker *worker, uint64_t now)
{
	struct zrndv_standby *standby = &worker->standby;
	uint64_t polls = __atomic_load_n(&worker->polls, __ATOMIC_RELAXED);
	uint64_t periods = (now - standby->since) / PERIOD;
	bool enough = polls - standby->polls >= ZRNDV_ENOUGH_POLLS * zrndv_max(periods, 1);

	if (!enough && !periods)
		return standby->serving;
	standby->polls = polls;
	standby->since = now;
	return !enough;
}

/* What one round of the workers has found. */
struct round {
	bool wants_sleep; /* given: nothing has happened for a while */
	bool worked, busy;
	uint64_t next_look; /* at the workers that the program is polling */
};

static void visit(struct zrndv_wait *wait, struct zrndv_worker *worker, uint64_t now,
		  struct round *round)
{
	struct zrndv_standby *standby = &worker->standby;
	bool neglected = is_neglected(worker, now);

	if (neglected != standby->serving)
		zrndv_standby_set_serving(wait, worker, neglected);
	if (!neglected)
		round->next_look = zrndv_min(round->next_look, standby->since + PERIOD);
	if (!neglected && !standby->armed)
		return;
	zrndv_lock_acquire(&worker->lock);
	zrndv_standby_disarm(worker);
	if (neglected) {
		bool worked = zrndv_progress_once(worker);

		standby->polls++;
		round->worked |= worked;
		if (worked || !round->wants_sleep || !zrndv_standby_arm(worker))
			round->busy = true;
		if (worker->sleepers > standby->armed)
			zrndv_wait_rearm(worker);
	}
	zrndv_lock_release(&worker->lock);
}

static void *run(void *arg)
{
	struct zrndv_progress_thread *thread = arg;
	struct zrndv_wait *wait = &thread->wait;
	uint64_t worked_at = 0;

	zrndv_lock_acquire(&wait->lock);
	while (!thread->stop) {
		uint64_t now = zrndv_now();
		struct round round = { .wants_sleep = now - worked_at >= ZRNDV_SPIN,
				       .next_look = ZRNDV_NEVER };

		for (size_t i = 0; i < wait->worker_count; i++)
			visit(wait, wait->worker[i], now, &round);
		zrndv_lock_release(&wait->lock);
		if (round.worked)
			worked_at = zrndv_now();
		else if (round.busy)
			sched_yield();
		else if (zrndv_sleep_on(wait->epoll, round.next_look) &&
			 zrndv_now() < round.next_look)
			eventfd_read(wait->event, &(eventfd_t){ 0 });
		zrndv_lock_acquire(&wait->lock);
	}
	zrndv_lock_release(&wait->lock);
	return NULL;
}

int zrndv_thread_start(struct zrndv_domain *domain)
{
	struct zrndv_progress_thread *thread = calloc(1, sizeof(*thread));
	int err;

	assert(domain->lock_per_worker);
	if (!thread)
		return -FI_ENOMEM;
	zrndv_domain_lock(domain);
	err = zrndv_wait_open(&thread->wait, domain, FI_WAIT_FD);
	if (!err) {
		thread->wait.polls_all_workers = thread->wait.in_background = true;
		err = zrndv_spawn(&thread->id, run, thread);
		if (err)
			zrndv_wait_close(&thread->wait);
	}
	if (err)
		free(thread);
	else
		domain->thread = thread;
	zrndv_domain_unlock(domain);
	return err;
}

void zrndv_thread_stop(struct zrndv_domain *domain)
{
	struct zrndv_progress_thread *thread = domain->thread;
	bool paused = zrndv_fork_pause();

	zrndv_domain_lock(domain);
	thread->stop = true;
	zrndv_wait_signal(&thread->wait);
	zrndv_domain_unlock(domain);
	pthread_join(thread->id, NULL);
	zrndv_fork_resume(paused);
	zrndv_domain_lock(domain);
	zrndv_wait_close(&thread->wait);
	zrndv_domain_unlock(domain);
	free(thread);
}
