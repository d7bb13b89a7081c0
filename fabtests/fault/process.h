/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Child processes that a rank starts and kills within a test. They are not ranks, so they have no
 * ft_barrier or ft_allgather: they exchange endpoint names and keep in step through shared memory.
 */
#ifndef FAULT_PROCESS_H
#define FAULT_PROCESS_H

#include "harness/node.h"

/* The start of ft_shared(). */
struct fault_board {
	atomic_uint step;
	struct ft_name name[FT_RANKS_MAX];
	_Atomic double killed_at;
	_Alignas(64) char rest[];
};

#define fault_board ((struct fault_board *)ft_shared())

/*
 * fault_step sets the shared step number, and the other two wait until it reaches `step`.
 * fault_await makes progress meanwhile; fault_await_idle makes no libfabric call.
 */
void fault_step(unsigned int step);
void fault_await(unsigned int step);
void fault_await_idle(unsigned int step);

/*
 * fault_open opens a node and publishes its name in fault_board->name[slot]. fault_meet inserts the
 * name from a slot into the node's AV, and fault_forget removes an address.
 */
struct ft_node *fault_open(int slot, const struct ft_setup *setup);
fi_addr_t fault_meet(struct ft_node *node, int slot);
void fault_forget(struct ft_node *node, fi_addr_t peer);

/*
 * Forks a child that runs `body`. The harness's waits drive every node of the thread, inherited
 * ones too, so the child may use them only if the parent had no node open.
 */
pid_t fault_spawn(void (*body)(unsigned int), unsigned int argument);
/* Waits for the child, which must exit with status 0. */
void fault_join(pid_t child);
/* Kills the child, and fails the test if it had ended already. */
void fault_kill(pid_t child);
_Noreturn void fault_wait_for_death(void);

/* Goes on as process 1 of a new PID namespace. */
void fault_become_init(void);

#endif
