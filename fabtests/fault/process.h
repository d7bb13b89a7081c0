/* SPDX-License-Identifier: BSD-2-Clause */
/* Processes that come and go within a test: their order, their confinement and their cost. */
#ifndef FAULT_PROCESS_H
#define FAULT_PROCESS_H

#include <errno.h>
#include <string.h>

#include "harness/node.h"

#define FAULT_SYS(call) FT_CHECK((call) >= 0, "%s: %s", #call, strerror(errno))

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
/* Blocks on this node alone, whose next completion must be the success of `op`. */
void fault_sleep_until(struct ft_node *node, struct ft_op *op);
/* From now on the harness neither drives nor closes the node. */
void fault_set_aside(struct ft_node *node);

/* The child would drive the caller's nodes, so it may wait only if there are none. */
pid_t fault_spawn(void (*body)(unsigned int), unsigned int argument);
/* The child must end well. */
void fault_join(pid_t child);
/* The child must have lived until now. */
void fault_kill(pid_t child);
_Noreturn void fault_wait_for_death(void);

/* Enters new namespaces, under a new user namespace. Skips the test if that is not allowed. */
void fault_unshare(int namespaces);
/* Goes on as process 1 of a new PID namespace. */
void fault_become_init(void);
/* Runs ip(8) with these words. */
void fault_ip(const char *format, ...) FT_PRINTF(1);
/* From now on, seccomp fails this system call. */
void fault_deny(long number, int err);

struct fault_usage {
	size_t memory; /* resident, private and shared */
	size_t descriptors;
	size_t segments; /* mappings of zrndv's shared memory */
};

struct fault_usage fault_usage(void);
/* Calls `visit`, unless it is NULL, on each of those mappings that is writable. */
size_t fault_segments(void (*visit)(char *start, size_t len));
/* Calls `visit`, unless it is NULL, on each open descriptor. */
size_t fault_descriptors(void (*visit)(int fd));

#endif
