/* SPDX-License-Identifier: BSD-2-Clause */
/* The slow paths of a gate, and the fork handlers that leave a child's gates with no owner. */
#include "base/gate.h"

#include <linux/membarrier.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"

/* Two timer ticks at the slowest rate: each running thread has been interrupted by then. */
#define TICKS (20 * ZRNDV_MS)

/*
 * Where threads compete, one becomes the owner after so many data calls in a row. The mutex has by
 * then cost it several times what a revocation will, so threads that take turns lose little.
 */
enum { STREAK = 1024 };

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

/* Registration can take milliseconds, so a program pays for it only when it needs it. */
static void register_for_membarrier(void)
{
	static atomic_uint registered_in; /* 1 + the fork generation */

	if (registered_in != zrndv_fork_generation() + 1)
		membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
	registered_in = zrndv_fork_generation() + 1;
}

/* Takes the bias from a thread that may be entering the gate just now. */
static void revoke_with_barrier(struct zrndv_gate *gate)
{
	/* This comes first, so that the owner can go on working meanwhile. */
	register_for_membarrier();
	zrndv_gate_seat(gate)->owner = 0;
	if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		return;
	/* A seccomp filter was installed after the gate opened. Wait for interrupts to fence. */
	zrndv_warn("membarrier is now refused, so data calls take a mutex");
	gate->may_bias = false;
	for (uint64_t end = zrndv_now() + TICKS; zrndv_now() < end;)
		poll(NULL, 0, 1);
}

/* Takes the mutex, and makes sure that the owner is not inside. */
static void lock(struct zrndv_gate *gate)
{
	uintptr_t me = zrndv_thread_id(), owner;
	struct zrndv_seat *seat;

	assert(!zrndv_gate_is_locked(gate));
	pthread_mutex_lock(&gate->mutex);
	seat = zrndv_gate_seat(gate);
	owner = atomic_load_explicit(&seat->owner, memory_order_relaxed);
	if (owner && owner != me && gate->kind != ZRNDV_GATE_UNIFIED)
		revoke_with_barrier(gate);
	while (atomic_load_explicit(&seat->inside, memory_order_acquire))
		sched_yield();
	atomic_store_explicit(&gate->holder, me, memory_order_relaxed);
	if (gate->last_holder != me)
		gate->streak = 0;
	gate->last_holder = me;
}

void zrndv_gate_lock(struct zrndv_gate *gate)
{
	bool paused = zrndv_fork_pause();

	lock(gate);
	zrndv_fork_resume(paused);
}

void zrndv_gate_unlock(struct zrndv_gate *gate)
{
	assert(zrndv_gate_is_locked(gate));
	atomic_store_explicit(&gate->holder, 0, memory_order_relaxed);
	pthread_mutex_unlock(&gate->mutex);
}

/* Finds or makes a seat that no other thread could be using. NULL if there is no memory. */
static struct zrndv_seat *seat_for(struct zrndv_gate *gate, uintptr_t thread)
{
	struct zrndv_seat *seat = &gate->seats;

	if (gate->kind == ZRNDV_GATE_UNIFIED || !seat->thread)
		seat->thread = thread;
	while (seat && seat->thread != thread)
		seat = seat->next;
	/* A whole cache line, since the owners of other gates write to their seats too. */
	if (!seat && (seat = aligned_alloc(ZRNDV_LINE, ZRNDV_LINE))) {
		*seat = (struct zrndv_seat){ .thread = thread, .next = gate->seats.next };
		gate->seats.next = seat;
	}
	return seat;
}

static void become_owner(struct zrndv_gate *gate)
{
	struct zrndv_seat *seat = seat_for(gate, zrndv_thread_id());

	gate->streak = 0;
	if (!seat)
		return;
	atomic_store_explicit(&seat->owner, seat->thread, memory_order_relaxed);
	atomic_store_explicit(&gate->seat, seat, memory_order_release);
}

/* Counts a data call that has the mutex, and says whether its thread should become the owner. */
static bool has_earned_bias(struct zrndv_gate *gate)
{
	if (gate->kind == ZRNDV_GATE_UNIFIED)
		return true;
	gate->has_many_callers |= gate->seats.thread && gate->seats.thread != zrndv_thread_id();
	return (gate->kind == ZRNDV_GATE_SERIALIZED && !gate->has_many_callers) ||
	       ++gate->streak == STREAK;
}

bool zrndv_gate_enter_slow(struct zrndv_gate *gate)
{
	bool forking = false;

	if (zrndv_unlikely(!zrndv_fork_none_since(gate->fork_generation))) {
		if (zrndv_gate_is_inherited(gate))
			return false;
		forking = zrndv_fork_pause();
	}
	lock(gate);
	/* A call from a fork handler does not become the owner, since the child would be one too.
	 */
	if (zrndv_unlikely(forking))
		zrndv_fork_resume(true);
	else if (gate->may_bias && has_earned_bias(gate))
		become_owner(gate);
	return true;
}

void zrndv_gate_open(struct zrndv_gate *gate, enum zrndv_gate_kind kind)
{
	*gate = (struct zrndv_gate){ .seat = &gate->seats,
				     .kind = kind,
				     .may_bias = kind == ZRNDV_GATE_UNIFIED ||
						 zrndv_gates_have_barrier(),
				     .fork_generation = zrndv_fork_generation(),
				     .mutex = PTHREAD_MUTEX_INITIALIZER };
	if (!gate->may_bias)
		zrndv_warn("the kernel refuses membarrier, so data calls take a mutex");
	zrndv_fork_lock();
	LIST_INSERT_HEAD(&gates, gate, entry);
	zrndv_fork_unlock();
}

void zrndv_gate_close(struct zrndv_gate *gate)
{
	zrndv_fork_lock();
	LIST_REMOVE(gate, entry);
	zrndv_fork_unlock();
	while (gate->seats.next) {
		struct zrndv_seat *seat = gate->seats.next;

		gate->seats.next = seat->next;
		free(seat);
	}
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
		atomic_compare_exchange_strong(&zrndv_gate_seat(gate)->owner,
					       &(uintptr_t){ zrndv_thread_id() }, 0);
	zrndv_fork_unlock();
}

/* The child's new threads may get the ids of the parent's other threads. */
static void disown_in_child(void)
{
	struct zrndv_gate *gate;

	zrndv_fork_lock();
	LIST_FOREACH(gate, &gates, entry)
		if (zrndv_gate_is_inherited(gate))
			zrndv_gate_seat(gate)->owner = 0;
	zrndv_fork_unlock();
}

int zrndv_gates_init(void)
{
	return -pthread_atfork(disown_before_fork, NULL, disown_in_child);
}
