/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Automatic progress: one thread for each domain. It blocks on a wait that polls every endpoint, as
 * fi_cq_sread would. While the program itself reads CQs or counters, the thread would only compete
 * for the lock, so it then pauses and polls just once after each pause.
 */
#include "api/thread.h"

#include "api/block.h"
#include "base/spawn.h"
#include "proto/progress.h"

/* How long the thread pauses before it looks whether the program has stopped polling. */
#define PAUSE ZRNDV_MS

struct zrndv_progress_thread {
	pthread_t id;
	struct zrndv_wait wait;
	bool stop;
};

static bool should_pause(void *arg)
{
	struct zrndv_progress_thread *thread = arg;

	return thread->stop || thread->wait.domain->lock.program_polled;
}

static void *run(void *arg)
{
	struct zrndv_progress_thread *thread = arg;
	struct zrndv_domain *domain = thread->wait.domain;

	zrndv_domain_lock(domain);
	for (;;) {
		bool worked;

		zrndv_block(&thread->wait, ZRNDV_NEVER, should_pause, thread);
		if (thread->stop)
			break;
		/* The program may be neglecting some endpoint: if that has work, pause less. */
		worked = zrndv_progress_all(&thread->wait);
		domain->lock.program_polled = false;
		zrndv_domain_unlock(domain);
		zrndv_sleep_on(-1, zrndv_now() + (worked ? PAUSE / 16 : PAUSE));
		zrndv_domain_lock(domain);
	}
	zrndv_domain_unlock(domain);
	return NULL;
}

int zrndv_thread_start(struct zrndv_domain *domain)
{
	struct zrndv_progress_thread *thread = calloc(1, sizeof(*thread));
	int err;

	/* The thread's blocking wait lets go of one lock, and that must be all that it holds. */
	assert(!domain->lock_per_worker && zrndv_lock_is_plain(&domain->lock));
	if (!thread)
		return -FI_ENOMEM;
	zrndv_domain_lock(domain);
	err = zrndv_wait_open(&thread->wait, domain, FI_WAIT_FD);
	if (!err) {
		thread->wait.polls_all_workers = true;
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
	zrndv_wait_kick(&thread->wait);
	zrndv_domain_unlock(domain);
	pthread_join(thread->id, NULL);
	zrndv_fork_resume(paused);
	zrndv_domain_lock(domain);
	zrndv_wait_close(&thread->wait);
	zrndv_domain_unlock(domain);
	free(thread);
}
