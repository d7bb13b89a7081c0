/* SPDX-License-Identifier: BSD-2-Clause */
/* The process that zrndv lives in: its signals, its descriptors and its children. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#include "fault/traffic.h"
#include "harness/hook.h"
#include "harness/usage.h"

static const struct ft_setup threaded = { .wait = FI_WAIT_FD, .progress = FI_PROGRESS_AUTO };

struct signals {
	sighandler_t handler[NSIG];
	bool blocked[NSIG];
};

static void note_signals(struct signals *signals)
{
	sigset_t mask;

	sigprocmask(SIG_SETMASK, NULL, &mask);
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = { 0 };

		sigaction(number, NULL, &action);
		signals->handler[number] = action.sa_handler;
		signals->blocked[number] = sigismember(&mask, number) == 1;
	}
}

FT_TEST(host, keeps_its_signal_dispositions)
{
	struct signals before, after;
	struct ft_node *node;

	note_signals(&before);
	node = fault_start(&threaded);
	fault_exchange(node, node->peer[!ft_rank], 0);
	note_signals(&after);
	for (int number = 1; number < NSIG; number++)
		FT_CHECK(after.handler[number] == before.handler[number] &&
				 after.blocked[number] == before.blocked[number],
			 "signal %d has changed", number);
	/* The plug-in was loaded before the test began. */
	FT_TRUE(!ft_hook("sigaction", abort) && !ft_hook("signal", abort));
	fault_expect_paths(node);
}

/* If the progress thread took the signal, it would end the process. */
FT_TEST(host, keeps_a_signal_that_it_blocks)
{
	struct ft_node *node = fault_start(&threaded);
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &one, NULL);
	kill(getpid(), SIGUSR1);
	fault_exchange(node, node->peer[!ft_rank], 0);
	FT_EQ(sigwaitinfo(&one, NULL), SIGUSR1);
	fault_expect_paths(node);
}

FT_TEST(host, gets_no_sigpipe)
{
	struct ft_node *node = fault_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	struct fault_round round = { .node = node, .peer = node->peer[1], .number = 1 };
	struct fi_cq_tagged_entry entry;

	signal(SIGPIPE, SIG_DFL);
	fault_exchange(node, node->peer[!ft_rank], 0);
	ft_barrier();
	/* It dies asleep, so that on shared memory too we write to its socket. */
	while (ft_rank == 1)
		fi_cq_sread(node->cq, &entry, 1, NULL, -1);
	ft_sleep(0.05);
	ft_kill(1);
	for (int i = 0; i < 3; i++) {
		fi_tinject(node->ep, NULL, 0, node->peer[1], 0);
		ft_sleep(0.001);
	}
	fault_round_post(&round);
	FT_TRUE(fault_round_finish(&round));
	fault_expect_paths(node);
}

static volatile sig_atomic_t alarms;

static void count_alarm(int number)
{
	alarms++;
}

FT_TEST(host, is_interrupted_all_the_time)
{
	struct itimerval often = { { 0, 100 }, { 0, 100 } }, never = { 0 };
	struct fi_cq_tagged_entry entry;

	FT_SYS(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_alarm }, NULL));
	FT_SYS(setitimer(ITIMER_REAL, &often, NULL));
	for (uint64_t number = 0; number < 20; number++) {
		struct ft_node *node = fault_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
		ssize_t ret = fi_cq_sread(node->cq, &entry, 1, NULL, 1);

		FT_TRUE(ret == -FI_EAGAIN || ret == -FI_EINTR);
		fault_exchange(node, node->peer[!ft_rank], number);
		fault_expect_paths(node);
		ft_barrier();
		fault_send(node, node->peer[!ft_rank], 8, 1);
		if (ft_rank == 0)
			fault_receive(node, node->peer[1], 8, 1);
		else
			fault_await(number + 1);
		fault_step(number + 1);
		ft_close(node);
	}
	FT_SYS(setitimer(ITIMER_REAL, &never, NULL));
	FT_TRUE(alarms);
}

static size_t inherited;

static void count_inherited(int fd)
{
	inherited += !(fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

FT_TEST(host, passes_no_descriptor_to_exec)
{
	size_t open = ft_descriptors(count_inherited), before = inherited;
	struct ft_node *node = fault_start(&threaded);

	fault_exchange(node, node->peer[!ft_rank], 0);
	inherited = 0;
	FT_TRUE(ft_descriptors(count_inherited) > open);
	FT_EQ(inherited, before);
	fault_expect_paths(node);
}

static struct ft_node *parents_node;
static char *parents_buffer;

static void read_and_exit(unsigned int closes)
{
	ft_verify(parents_buffer, FAULT_LARGE, 1);
	memset(parents_buffer, 0, FAULT_LARGE);
	/* As an atexit handler of the parent's would. */
	if (closes)
		fi_close(&parents_node->ep->fid);
}

static void fork_in_mid_transfer(const struct ft_setup *setup)
{
	struct ft_node *node = parents_node = fault_start(setup);
	struct fault_round round = { .node = node, .peer = node->peer[!ft_rank] };

	parents_buffer = ft_pattern(FAULT_LARGE, 1);
	for (; round.number < 4; round.number++) {
		struct ft_op op = { 0 };

		FT_POST(fi_tsend(node->ep, parents_buffer, FAULT_LARGE, NULL, round.peer, 1, &op));
		fault_round_post(&round);
		fault_join(fault_spawn(read_and_exit, round.number % 2));
		fault_receive(node, round.peer, FAULT_LARGE, 1);
		FT_CHECK(!fault_round_finish(&round), "%s", round.error);
		ft_done(&op);
	}
	FT_EQ(ft_event(node, "peer_lost"), 0);
	fault_expect_paths(node);
}

FT_TEST(host, forks_in_mid_transfer)
{
	fork_in_mid_transfer(NULL);
}

FT_TEST(host, forks_beside_a_progress_thread)
{
	fork_in_mid_transfer(&threaded);
}

enum { CHILD = 2 };

static void open_own_endpoint(unsigned int unused)
{
	struct ft_node *node;

	ft_set_aside(parents_node);
	node = fault_serve(CHILD, NULL);
	fault_step(1);
	fault_exchange(node, ft_insert(node, &parents_node->name[0]), 1);
	fault_await(2);
	ft_close(node);
}

FT_TEST(host, has_a_child_with_an_endpoint)
{
	struct ft_node *node = parents_node = fault_start(NULL);

	fault_exchange(node, node->peer[!ft_rank], 0);
	ft_barrier();
	if (ft_rank == 1) {
		fault_join(fault_spawn(open_own_endpoint, 0));
	} else {
		fault_await(1);
		fault_exchange(node, fault_meet(node, CHILD), 1);
		ft_drive_for(0.05);
		fault_step(2);
	}
	fault_exchange(node, node->peer[!ft_rank], 2);
	fault_expect_paths(node);
}

FT_TEST(host, dies_before_its_child)
{
	struct ft_node *node = fault_start(NULL);
	struct ft_op op = { 0 };

	fault_exchange(node, node->peer[!ft_rank], 0);
	ft_barrier();
	if (ft_rank == 1) {
		/* The runner ends the orphan with the test. */
		if (!fork())
			fault_wait_for_death();
		ft_kill(1);
	}
	FT_POST(fi_trecv(node->ep, NULL, 0, NULL, node->peer[1], 0, 0, &op));
	ft_failed(&op, FI_ECONNRESET);
	fault_expect_paths(node);
}
