/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/thread.h"

#include "api/block.h"
#include "base/spawn.h"
#include "proto/progress.h"

/* How often it looks whether the program has stopped polling. */
#define NAP ZRNDV_MS

struct zrndv_progress_thread {
	pthread_t id;
	struct zrndv_wait wait;
	bool stop;
};

static bool is_relieved(void *arg)
{
	struct zrndv_progress_thread *thread = arg;

	return thread->stop || thread->wait.domain->lock.attended;
}

static void *run(void *arg)
{
	struct zrndv_progress_thread *thread = arg;
	struct zrndv_domain *domain = thread->wait.domain;

	zrndv_domain_lock(domain);
	for (;;) {
		bool worked;

		zrndv_block(&thread->wait, ZRNDV_NEVER, is_relieved, thread);
		if (thread->stop)
			break;
		/* An endpoint that the program does not read gets no nap while it has work. */
		worked = zrndv_progress_all(&thread->wait);
		domain->lock.attended = false;
		zrndv_domain_unlock(domain);
		zrndv_sleep_on(-1, zrndv_now() + (worked ? NAP / 16 : NAP));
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
		thread->wait.whole_domain = true;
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
