/* SPDX-License-Identifier: BSD-2-Clause */
/* The fork lock, the pthread_atfork handlers that hold it, and the count of generations. */
#include "base/fork.h"

#include <unistd.h>

struct zrndv_fork_state zrndv_fork_state;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t parent; /* the process that last began a fork */
static void (*child_hook)(void);

/* Whether this thread is the one that is forking, between our prepare handler and the other two. */
static bool holds_for_fork(void)
{
	pthread_t thread = atomic_load_explicit(&zrndv_fork_state.forker, memory_order_relaxed);

	return thread && pthread_equal(thread, pthread_self());
}

static void hold(void)
{
	pthread_mutex_lock(&lock);
	parent = getpid();
	zrndv_fork_state.forker = pthread_self();
}

static void release(void)
{
	zrndv_fork_state.forker = 0;
	pthread_mutex_unlock(&lock);
}

static void enter_child(void)
{
	/* An earlier child handler of the program's may have brought us here already. */
	if (!holds_for_fork())
		return;
	child_hook();
	zrndv_fork_state.generation++;
	release();
}

/*
 * Whether this thread is in a fork handler of the program's that runs inside the lock, in the
 * parent. If it is in such a handler in the child, this does our child handler's work first.
 */
static bool is_forking(void)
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
	if (!is_forking())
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
	is_forking();
	return zrndv_fork_state.generation;
}

bool zrndv_fork_pause(void)
{
	bool mine = is_forking();

	if (mine)
		release();
	return mine;
}

void zrndv_fork_resume(bool paused)
{
	if (paused)
		hold();
}
