/* SPDX-License-Identifier: BSD-2-Clause */
/* The slow paths of a gate, and the fork handlers that leave a child's gates with no owner. */
#include "base/gate.h"

#include <linux/membarrier.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"

/* Two timer ticks at the slowest rate: each running thread has been interrupted by then. */
#define TICKS (20 * ZRNDV_MS)

/* Every open gate, for the fork handlers. The fork lock guards the list. */
static LIST_HEAD(, zrndv_gate) gates;

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

bool zrndv_gates_have_barrier(void)
{
	long commands = membarrier(MEMBARRIER_CMD_QUERY);

	return commands > 0 && commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED;
}

/* Makes every other thread of the process pass a full memory barrier. */
static void fence_other_threads(void)
{
	/* Registration can take milliseconds, so a program pays for it only when it needs it. */
	if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) ||
	    (!membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
	     !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)))
		return;
	/* A seccomp filter was installed after the gate opened. Wait for interrupts to fence. */
	zrndv_warn("membarrier is refused, so a control call in a second thread takes 20 ms");
	for (uint64_t end = zrndv_now() + TICKS; zrndv_now() < end;)
		poll(NULL, 0, 1);
}

/* Makes sure that no data call is inside a biased gate, whose mutex this thread has just taken. */
static void exclude_owner(struct zrndv_gate *gate)
{
	uintptr_t owner = atomic_load_explicit(&gate->owner, memory_order_relaxed);

	if (owner && owner != zrndv_thread_id() && gate->kind != ZRNDV_GATE_UNIFIED) {
		gate->owner = 0;
		fence_other_threads();
	}
	while (atomic_load_explicit(&gate->inside, memory_order_acquire))
		sched_yield();
}

void zrndv_gate_lock(struct zrndv_gate *gate)
{
	bool paused = zrndv_fork_pause();

	assert(!zrndv_gate_is_locked(gate));
	pthread_mutex_lock(&gate->mutex);
	zrndv_gate_set_holder(gate, zrndv_thread_id());
	if (gate->kind != ZRNDV_GATE_PLAIN)
		exclude_owner(gate);
	zrndv_fork_resume(paused);
}

bool zrndv_gate_enter_slow(struct zrndv_gate *gate)
{
	bool forking;

	if (zrndv_unlikely(zrndv_gate_is_inherited(gate)))
		return false;
	forking = zrndv_fork_pause();
	pthread_mutex_lock(&gate->mutex);
	zrndv_fork_resume(forking);
	if (gate->kind == ZRNDV_GATE_PLAIN) {
		zrndv_gate_set_holder(gate, zrndv_thread_id());
		return true;
	}
	/*
	 * A call from a fork handler does not become the owner, since the child would be one too.
	 */
	atomic_store_explicit(&gate->owner, forking ? 0 : zrndv_thread_id(), memory_order_relaxed);
	atomic_store_explicit(&gate->inside, true, memory_order_relaxed);
	pthread_mutex_unlock(&gate->mutex);
	return true;
}

void zrndv_gate_open(struct zrndv_gate *gate, enum zrndv_gate_kind kind)
{
	*gate = (struct zrndv_gate){ .kind = kind,
				     .fork_generation = zrndv_fork_generation(),
				     .mutex = PTHREAD_MUTEX_INITIALIZER };
	zrndv_fork_lock();
	LIST_INSERT_HEAD(&gates, gate, entry);
	zrndv_fork_unlock();
}

void zrndv_gate_close(struct zrndv_gate *gate)
{
	zrndv_fork_lock();
	LIST_REMOVE(gate, entry);
	zrndv_fork_unlock();
}

/*
 * The forking thread keeps its id in the child, where a fork handler of the program's may make a
 * data call before disown_in_child has run. So that thread gives up its gates beforehand.
 */
static void disown_before_fork(void)
{
	struct zrndv_gate *gate;

	zrndv_fork_lock();
	LIST_FOREACH(gate, &gates, entry)
		atomic_compare_exchange_strong(&gate->owner, &(uintptr_t){ zrndv_thread_id() }, 0);
	zrndv_fork_unlock();
}

/* The child's new threads may get the ids of the parent's other threads. */
static void disown_in_child(void)
{
	struct zrndv_gate *gate;

	zrndv_fork_lock();
	LIST_FOREACH(gate, &gates, entry)
		if (zrndv_gate_is_inherited(gate))
			gate->owner = 0;
	zrndv_fork_unlock();
}

int zrndv_gates_init(void)
{
	return -pthread_atfork(disown_before_fork, NULL, disown_in_child);
}
