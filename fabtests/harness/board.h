/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Private to the harness. The board is the memory that the runner process shares with the ranks
 * that it forks: it holds the test's result, and the state behind barriers and ft_allgather.
 */
#ifndef FT_BOARD_H
#define FT_BOARD_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "harness/harness.h"

/* Unlike FT_OK, it leaves the test's own line in the report. */
#define MUST(call) ft_check_return(call, 0, #call)

enum { FT_TEXT_MAX = 512 };

enum ft_result { FT_PASSED, FT_FAILED, FT_SKIPPED, FT_RESULTS };

struct ft_rank_state {
	_Atomic pid_t pid;
	atomic_uint barriers;	    /* how many it has reached */
	atomic_bool killed_by_test; /* its death is part of the test */
	atomic_bool finished;	    /* it ran the body to its end */
	atomic_bool gone;

	/* Its last check. Ranks are forked, so the pointer is valid in the runner too. */
	_Atomic(const char *) file;
	atomic_int line;
	char note[FT_TEXT_MAX];

	char share[FT_SHARE_MAX];
};

struct ft_board {
	_Atomic enum ft_result result;
	char reason[2 * FT_TEXT_MAX];
	struct ft_rank_state ranks[FT_RANKS_MAX];
	_Alignas(64) char shared[FT_SHARED_SIZE];
};

extern struct ft_board *ft_board;

/* In the runner: forks the ranks, waits for them, and prints the result. */
enum ft_result ft_job_run(const struct ft_test *test);
/* In a rank: the whole of its life. */
_Noreturn void ft_rank_main(const struct ft_test *test);

/* The name of a rank's interface, good until the next call. */
const char *ft_iface(int rank);

/* This thread's nodes, the newest first, which is also the order to close them in. */
LIST_HEAD(ft_node_list, ft_node);
extern _Thread_local struct ft_node_list ft_nodes;

void ft_nodes_close(void);
void ft_buffers_free(void);

#endif
