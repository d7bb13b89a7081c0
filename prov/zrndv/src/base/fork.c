/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/fork.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pthread_t forker; /* the thread that holds the lock for a fork, or 0 */
static pid_t parent;
static unsigned int generation;
static void (*child_hook)(void);

static bool holds_for_fork(void)
{
	pthread_t thread = atomic_load_explicit(&forker, memory_order_relaxed);

	return thread && pthread_equal(thread, pthread_self());
}

static void hold(void)
{
	pthread_mutex_lock(&lock);
	parent = getpid();
	forker = pthread_self();
}

static void release(void)
{
	forker = 0;
	pthread_mutex_unlock(&lock);
}

static void enter_child(void)
{
	/* An earlier child handler of the program's may have brought us here already. */
	if (!holds_for_fork())
		return;
	child_hook();
	generation++;
	release();
}

bool zrndv_fork_is_mine(void)
{
	if (zrndv_likely(!holds_for_fork()))
		return false;
	if (getpid() == parent)
		return true;
	enter_child();
	return false;
}

int zrndv_fork_init(void (*in_child)(void))
{
	/* libfabric loads a plug-in twice if its search path names the folder twice. */
	if (child_hook)
		return 0;
	child_hook = in_child;
	return -pthread_atfork(hold, release, enter_child);
}

void zrndv_fork_lock(void)
{
	if (!zrndv_fork_is_mine())
		pthread_mutex_lock(&lock);
}

void zrndv_fork_unlock(void)
{
	if (!holds_for_fork())
		pthread_mutex_unlock(&lock);
}

unsigned int zrndv_fork_generation(void)
{
	/* This notices a child in which our own handler has not run yet. */
	zrndv_fork_is_mine();
	return generation;
}

bool zrndv_fork_pause(void)
{
	bool mine = zrndv_fork_is_mine();

	if (mine)
		release();
	return mine;
}

void zrndv_fork_resume(bool paused)
{
	if (paused)
		hold();
}
