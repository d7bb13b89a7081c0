/* SPDX-License-Identifier: BSD-2-Clause */
/* Processes that come and go within a test: their names, their order and their ends. */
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

/* Children cannot join a barrier, so they count steps. Only fault_await makes progress. */
void fault_step(unsigned int step);
void fault_await(unsigned int step);
void fault_await_idle(unsigned int step);

/* Opens a node, and leaves its name on the board. */
struct ft_node *fault_open(int slot, const struct ft_setup *setup);
fi_addr_t fault_meet(struct ft_node *node, int slot);
void fault_forget(struct ft_node *node, fi_addr_t peer);

/* The child would drive the caller's nodes, so it may wait only if there are none. */
pid_t fault_spawn(void (*body)(unsigned int), unsigned int argument);
/* The child must end well. */
void fault_join(pid_t child);
/* The child must have lived until now. */
void fault_kill(pid_t child);
_Noreturn void fault_wait_for_death(void);

/* Goes on as process 1 of a new PID namespace. */
void fault_become_init(void);

#endif
