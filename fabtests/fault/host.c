/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests that zrndv does not disturb the process that loads it: that program's signals, descriptors,
 * forked children and exit.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include "fault/traffic.h"
#include "harness/hook.h"
#include "harness/rma.h"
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

	ft_detach(parents_node);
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

/* ---- A child that uses what it inherited ---- */

static struct fid_eq *parents_eq;
static struct fid_mr *parents_mr;

#define INHERITED(call) FT_RET(call, -FI_EOPBADSTATE)

static void use_parents_data_path(struct ft_node *node)
{
	fi_addr_t peer = node->peer[!ft_rank];
	struct fid_cntr *cntr = node->cntr[FT_SEND];
	struct fi_cq_err_entry entry = { 0 };
	uint64_t word = 0;

	INHERITED(fi_tinject(node->ep, &word, sizeof(word), peer, 0));
	INHERITED(fi_send(node->ep, &word, sizeof(word), NULL, peer, NULL));
	INHERITED(fi_trecv(node->ep, &word, sizeof(word), NULL, peer, 0, 0, NULL));
	INHERITED(fi_read(node->ep, &word, sizeof(word), NULL, peer, 0, 0, NULL));
	INHERITED(fi_inject_atomic(node->ep, &word, 1, peer, 0, 0, FI_UINT64, FI_SUM));
	INHERITED(fi_cancel(&node->ep->fid, &word));
	INHERITED(fi_cq_read(node->cq, &entry, 1));
	INHERITED(fi_cq_readerr(node->cq, &entry, 0));
	INHERITED(fi_cq_sread(node->cq, &entry, 1, NULL, -1));
	INHERITED(fi_cq_signal(node->cq));
	INHERITED(fi_trywait(node->fabric, &(struct fid *){ &node->cq->fid }, 1));
	INHERITED(fi_trywait(node->fabric, &(struct fid *){ &cntr->fid }, 1));
	INHERITED(fi_cntr_wait(cntr, UINT64_MAX, -1));
	INHERITED(fi_cntr_add(cntr, 1));
	FT_EQ(fi_cntr_readerr(cntr), 1);
}

static void use_parents_objects(unsigned int unused)
{
	struct ft_node *node = parents_node;
	struct ft_name name = node->name[0];
	size_t value = 0;
	uint32_t event;
	void *object;
	int fd;

	use_parents_data_path(node);
	INHERITED(fi_control(&node->cq->fid, FI_GETWAIT, &fd));
	INHERITED(fi_enable(node->ep));
	INHERITED(fi_ep_bind(node->ep, &parents_eq->fid, 0));
	INHERITED(fi_setopt(&node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value,
			    sizeof(value)));
	INHERITED(fi_getname(&node->ep->fid, name.bytes, &name.len));
	INHERITED(fi_av_insert(node->av, name.bytes, 1, NULL, 0, NULL));
	INHERITED(fi_mr_reg(node->domain, &value, 1, FI_READ, 0, 0, 0, (void *)&object, NULL));
	INHERITED(fi_mr_bind(parents_mr, &node->cntr[FT_SEND]->fid, FI_REMOTE_WRITE));
	INHERITED(fi_endpoint(node->domain, node->info, (void *)&object, NULL));
	INHERITED(fi_cq_open(node->domain, &(struct fi_cq_attr){ 0 }, (void *)&object, NULL));
	INHERITED(fi_eq_sread(parents_eq, &event, &value, sizeof(value), -1, 0));
	INHERITED(fi_eq_write(parents_eq, FI_NOTIFY, &value, sizeof(value), 0));
	FT_OK(fi_close(&node->ep->fid));
	FT_OK(fi_close(&node->domain->fid));
}

FT_TEST(host, has_a_child_that_uses_its_endpoint, .seconds = 20)
{
	static const struct ft_setup setups[] = {
		{ .wait = FI_WAIT_FD, .counters = true },
		{ .wait = FI_WAIT_FD, .counters = true, .threading = FI_THREAD_SAFE },
		{ .wait = FI_WAIT_FD, .counters = true, .progress = FI_PROGRESS_AUTO },
	};
	struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_FD };

	for (size_t i = 0; i < FT_COUNT(setups); i++) {
		struct ft_node *node = parents_node = fault_start(&setups[i]);

		ft_case("setup %zu", i);
		FT_OK(fi_eq_open(node->fabric, &attr, &parents_eq, NULL));
		parents_mr = ft_expose(node, &attr, sizeof(attr), FI_READ, 0);
		fault_exchange(node, node->peer[!ft_rank], 0);
		fault_join(fault_spawn(use_parents_objects, 0));
		fault_exchange(node, node->peer[!ft_rank], 1);
		fault_expect_paths(node);
		ft_barrier();
		FT_EQ(ft_output_count("zrndv: a forked child used"), (i + 1) * ft_ranks);
		ft_barrier();
		FT_OK(fi_close(&parents_eq->fid));
		ft_close(node);
	}
}

/* ---- Fork handlers that call zrndv ---- */

static atomic_bool handlers_act;
static unsigned int handled;

static void reopen_in_parents_domain(void)
{
	struct fid_ep *ep;
	struct fid_cq *cq;

	FT_OK(fi_endpoint(parents_node->domain, parents_node->info, &ep, NULL));
	FT_OK(fi_cq_open(parents_node->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &cq,
			 NULL));
	FT_OK(fi_close(&cq->fid));
	FT_OK(fi_close(&ep->fid));
}

static void handle_in_parent(void)
{
	struct fi_cq_tagged_entry entry;

	if (!handlers_act)
		return;
	reopen_in_parents_domain();
	FT_RET(fi_cq_read(parents_node->cq, &entry, 1), -FI_EAGAIN);
	handled++;
}

static void handle_in_child(void)
{
	struct fi_cq_tagged_entry entry;

	if (!handlers_act)
		return;
	INHERITED(fi_cq_read(parents_node->cq, &entry, 1));
	FT_OK(fi_close(&parents_node->ep->fid));
	/* This one must outlive zrndv's own handler, which closes the parent's descriptors. */
	if (handled++ == 2)
		fault_open(CHILD, NULL);
}

/* Before the plug-in is loaded, so these run inside zrndv's own handlers. */
__attribute__((constructor)) static void register_early_handlers(void)
{
	pthread_atfork(handle_in_parent, handle_in_parent, handle_in_child);
}

static void receive_from_parent(unsigned int unused)
{
	FT_EQ(handled, 4);
	fault_step(1);
	fault_await(2);
}

/* It often holds the domain's lock while it waits for the lock that zrndv holds across a fork. */
static void *reopen_until_told(void *unused)
{
	while (handlers_act)
		reopen_in_parents_domain();
	return NULL;
}

FT_TEST(host, has_fork_handlers_that_open_endpoints, .ranks = 1, .seconds = 20)
{
	struct ft_node *node = parents_node = ft_open(NULL), *client;
	struct ft_op send = { 0 };
	struct fi_msg msg = { .context = &send };
	pid_t child;

	ft_detach(node);
	FT_OK(pthread_atfork(handle_in_parent, handle_in_parent, handle_in_child));
	handlers_act = true;
	child = fault_spawn(receive_from_parent, 0);
	handlers_act = false;
	FT_EQ(handled, 4);

	fault_await(1);
	client = ft_open(NULL);
	msg.addr = fault_meet(client, CHILD);
	FT_POST(fi_sendmsg(client->ep, &msg, FI_DELIVERY_COMPLETE));
	ft_done(&send);
	ft_expect_path(client, "eager");
	fault_step(2);
	fault_join(child);
	ft_close(node);
}

FT_TEST(host, has_fork_handlers_beside_a_busy_thread, .ranks = 1, .seconds = 20)
{
	enum { FORKS = 40 };
	pthread_t thread;

	parents_node = ft_open(NULL);
	ft_detach(parents_node);
	handlers_act = true;
	FT_OK(pthread_create(&thread, NULL, reopen_until_told, NULL));
	for (int i = 0; i < FORKS; i++) {
		pid_t child = fork();

		FT_SYS(child);
		if (!child)
			_exit(EXIT_SUCCESS);
		fault_join(child);
	}
	handlers_act = false;
	FT_OK(pthread_join(thread, NULL));
	FT_EQ(handled, 2 * FORKS);
	ft_close(parents_node);
}

/* ---- Exit ---- */

static atomic_uint writes_done;

/* The target's progress thread serves these. */
static void *write_for_ever(void *target)
{
	static uint64_t word;
	struct ft_node *node = ft_open(NULL);
	struct ft_name name = ft_name_of(target);
	fi_addr_t peer = ft_insert(node, &name);

	ft_expose(target, ft_alloc(sizeof(word)), sizeof(word), FI_REMOTE_WRITE, 1);
	for (;; writes_done++) {
		struct ft_op op = { 0 };

		FT_POST(fi_write(node->ep, &word, sizeof(word), NULL, peer, 0, 1, &op));
		ft_done(&op);
		ft_expect_path(node, "eager");
		/* A refusal goes to libfabric's log, which exit tears down. */
		FT_RET(fi_shutdown(node->ep, 0), -FI_ENOSYS);
	}
	return NULL;
}

static void await_writes(void)
{
	for (unsigned int before = writes_done; writes_done - before < 20;)
		ft_sleep(0.001);
}

/* exit flushes streams last of all, after the libraries' destructors. */
static ssize_t flush_slowly(void *cookie, const char *bytes, size_t len)
{
	await_writes();
	fault_step(1);
	return (ssize_t)len;
}

static void leave_all_open(unsigned int unused)
{
	FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = flush_slowly });
	pthread_t thread;

	ft_rma_by_frames();
	FT_OK(pthread_create(&thread, NULL, write_for_ever, ft_open(&threaded)));
	await_writes();
	fputc(0, stream);
}

FT_TEST(host, exits_with_threads_inside, .ranks = 1, .seconds = 20)
{
	fault_join(fault_spawn(leave_all_open, 0));
	FT_EQ(fault_board->step, 1);
}

/* ---- Descriptors ---- */

/* Sets the soft limit so that no descriptor is free. */
static void use_up_descriptors(void)
{
	struct rlimit limit;
	int lowest_free = dup(STDERR_FILENO);

	FT_SYS(lowest_free);
	close(lowest_free);
	FT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = (rlim_t)lowest_free;
	FT_SYS(setrlimit(RLIMIT_NOFILE, &limit));
}

FT_TEST(host, is_at_its_soft_descriptor_limit)
{
	struct ft_node *node = fault_start(NULL);
	struct rlimit limit;
	struct fid_cq *cq;

	use_up_descriptors();
	FT_OK(fi_cq_open(node->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_FD }, &cq, NULL));
	FT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
	FT_EQ(limit.rlim_cur, limit.rlim_max);
	use_up_descriptors();
	fault_exchange(node, node->peer[!ft_rank], 0);
	fault_expect_paths(node);
	FT_OK(fi_close(&cq->fid));
}
