/* SPDX-License-Identifier: BSD-2-Clause */
/* Blocking on CQs, counters and EQs. Most waits here have no timeout, so a lost wake-up hangs. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "harness/rma.h"
#include "harness/xfer.h"

static const double time_to_doze = 0.01;

static const struct ft_setup wait_modes[] = {
	{ .wait = FI_WAIT_UNSPEC, .waiting = FT_IN_SREAD },
	{ .wait = FI_WAIT_FD, .waiting = FT_IN_POLL },
	{ .wait = FI_WAIT_FD, .waiting = FT_IN_SREAD, .threading = FI_THREAD_SAFE },
	{ .wait = FI_WAIT_FD, .waiting = FT_IN_POLL, .progress = FI_PROGRESS_AUTO },
	{ .wait = FI_WAIT_UNSPEC, .waiting = FT_IN_SREAD, .progress = FI_PROGRESS_AUTO },
	{ .wait = FI_WAIT_YIELD, .waiting = FT_IN_SREAD },
};

static void with_each_wait_mode(void (*body)(struct ft_node *), bool counters)
{
	/* A long timeout, or the liveness timer would end a sleep and hide a lost wake-up. */
	setenv("FI_ZRNDV_PEER_TIMEOUT", "600min", true);
	for (size_t i = 0; i < FT_COUNT(wait_modes); i++) {
		struct ft_setup setup = wait_modes[i];
		struct ft_node *node;

		ft_case("wait mode %zu", i);
		setup.counters = counters;
		setup.caps = counters ? FI_RMA_EVENT : 0;
		node = ft_start(&setup);
		body(node);
		ft_barrier();
		ft_close(node);
	}
}

/* Rank 0 lets the others fall asleep. */
static void let_doze(void)
{
	if (ft_is(0))
		ft_sleep(time_to_doze);
}

static void messages(struct ft_node *node)
{
	EACH_CLASS(len) {
		struct xfer *recv = RECV(node, .len = len);

		let_doze();
		DELIVERED(SEND(node, .len = len), recv);
	}
	/* Now it is the sender that sleeps, until its rendezvous is answered. */
	struct xfer *send = SEND(node, .from = 1, .len = LARGE);

	let_doze();
	DELIVERED(send, RECV(node, .from = 1, .len = LARGE));
	ft_expect_rendezvous(node);
}

FT_TEST(wait, for_messages)
{
	with_each_wait_mode(messages, false);
}

/* The target has no completion to wake for until the very end. */
static void serve(struct ft_node *node)
{
	struct xfer *last = RECV(node, .len = SMALL);

	xfer_window(node, LARGE);
	EACH_CLASS(len) {
		let_doze();
		DONE(WRITE(node, .len = len, .key = KEY, .seed = len,
			   .flags = FI_DELIVERY_COMPLETE));
		let_doze();
		READ_AS(READ(node, .len = len, .key = KEY), len);
	}
	DELIVERED(SEND(node, .len = SMALL), last);
	ft_expect_rendezvous(node);
}

FT_TEST(wait, serves_remote_access)
{
	ft_rma_by_frames();
	with_each_wait_mode(serve, false);
}

/* More than a ring or a socket holds: the sender sleeps until the receiver makes room. */
static void full_link(struct ft_node *node)
{
	enum { COUNT = 1500 };
	size_t count = ft_scale(COUNT, COUNT / 3);
	struct xfer *send[COUNT];

	USABLE(node);
	ft_barrier_idle();
	for (size_t i = 0; i < count; i++)
		send[i] = SEND(node, .from = 1, .len = i % 4 ? MEDIUM : SMALL);
	/* How much a socket takes is up to the kernel, but shared memory must have filled up. */
	if (ft_is(1) && ft_opt.transport == FT_SHM && node->setup.progress != FI_PROGRESS_AUTO &&
	    !getenv("FI_ZRNDV_AUTO_PROGRESS")) {
		ft_poll(node);
		FT_CHECK(!send[count - 1]->op.done, "the link never filled");
	}
	ft_barrier_idle();
	let_doze();
	for (size_t i = 0; i < count; i++)
		DELIVERED(send[i], RECV(node, .from = 1, .len = MEDIUM));
}

FT_TEST(wait, for_room)
{
	with_each_wait_mode(full_link, false);
}

/* Each answer comes after a random delay, so that some meet the peer as it falls asleep. */
static void ping_pong(struct ft_node *node)
{
	uint64_t random = ft_opt.seed + ft_rank;

	for (size_t i = 0; i < ft_scale(1500, 150); i++) {
		double until = ft_now() + 1e-7 * (double)ft_below(&random, 2 << i % 11);
		struct xfer *recv = RECV(node, .from = i % 2, .len = SMALL);

		while (ft_is(i % 2) && ft_now() < until)
			;
		DELIVERED(SEND(node, .from = i % 2, .len = SMALL, .form = INJECT), recv);
	}
	ft_expect_path(node, "eager");
}

FT_TEST(wait, loses_no_wake_up)
{
	with_each_wait_mode(ping_pong, false);
}

/* More peers than are polled directly, each quiet for long enough to be left to the doorbell. */
FT_TEST(wait, for_any_of_many, .ranks = 8)
{
	struct ft_node *node = ft_start(&wait_modes[0]);

	for (int i = 0; i < 4 * (ft_ranks - 1); i++) {
		int peer = 1 + i % (ft_ranks - 1);
		struct xfer *ping = SEND(node, .to = peer, .len = SMALL);

		DELIVERED(ping, RECV(node, .to = peer, .len = SMALL));
		if (ft_is(peer))
			ft_sleep(0.003);
		ping = SEND(node, .from = peer, .len = SMALL);
		DELIVERED(ping, RECV(node, .from = peer, .len = SMALL));
	}
	ft_expect_path(node, "eager");
}

/* One descriptor, watched edge-triggered, wakes for a peer on either transport. */
FT_TEST(wait, on_two_transports, .ranks = 3, .on = FT_SHM)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(EPOLL_CLOEXEC), fd;
	struct ft_node *node;

	setenv("FI_ZRNDV_TRANSPORTS", ft_is(2) ? "tcp" : "shm,tcp", true);
	node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_FD, .any_path = true });
	FT_OK(fi_control(&node->cq->fid, FI_GETWAIT, &fd));
	FT_OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	for (int i = 0; i < 12; i++) {
		struct xfer *recv = RECV(node, .from = 1, .len = LARGE), *send;

		if (!ft_is(0))
			ft_sleep(0.003);
		send = SEND(node, .from = 1 + i % 2, .len = xfer_classes[i % 3]);
		for (; recv->mine && !recv->op.done; ft_poll(node))
			if (!fi_trywait(node->fabric, &(struct fid *){ &node->cq->fid }, 1))
				epoll_wait(epoll, &event, 1, -1);
		DELIVERED(send, recv);
		ft_barrier();
	}
	FT_TRUE(!ft_is(0) || (ft_path_ops(node, "shm", NULL) && ft_path_ops(node, "tcp", NULL)));
	close(epoll);
}

static void await_count(struct ft_node *node, enum ft_cntr which, uint64_t count)
{
	struct fid_cntr *cntr = node->cntr[which];
	struct pollfd fd = { .events = POLLIN };

	if (node->setup.waiting == FT_IN_SREAD)
		FT_OK(fi_cntr_wait(cntr, count, -1));
	else
		FT_OK(fi_control(&cntr->fid, FI_GETWAIT, &fd.fd));
	while (fi_cntr_read(cntr) < count)
		if (!fi_trywait(node->fabric, &(struct fid *){ &cntr->fid }, 1))
			poll(&fd, 1, -1);
	FT_EQ(fi_cntr_read(cntr), count);
}

static void counted(struct ft_node *node)
{
	char *buf = xfer_window(node, LARGE);
	uint64_t count = 0;

	EACH_CLASS(len) {
		let_doze();
		WRITE(node, .len = len, .key = KEY, .seed = len);
		await_count(node, ft_is(0) ? FT_WRITE : FT_REMOTE_WRITE, ++count);
		if (ft_is(1))
			ft_verify(buf, len, len);
		ft_barrier();
	}
	ft_expect_rendezvous(node);
}

FT_TEST(wait, on_counters)
{
	with_each_wait_mode(counted, true);
}

static void time_out(struct ft_node *node)
{
	struct fi_cq_tagged_entry entry;
	double start = ft_now();

	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, 0), -FI_EAGAIN);
	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, 10), -FI_EAGAIN);
	FT_CHECK(ft_now() - start >= 0.01, "the CQ's wait ended early");
	start = ft_now();
	FT_RET(fi_cntr_wait(node->cntr[FT_RECV], 1, 10), -FI_ETIMEDOUT);
	FT_CHECK(ft_now() - start >= 0.01, "the counter's wait ended early");
}

FT_TEST(wait, timeouts, .on = FT_SELF)
{
	with_each_wait_mode(time_out, true);
}

FT_TEST(wait, trywait, .on = FT_ANY)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_FD, .counters = true });
	struct ft_node *plain = ft_open(&(struct ft_setup){ .wait = FI_WAIT_YIELD });
	struct fid *cq = &node->cq->fid;
	struct xfer *recv = RECV(node, .len = SMALL), *send = SEND(node, .len = SMALL);
	struct pollfd fd = { .events = POLLIN };
	enum fi_wait_obj kind;

	FT_RET(fi_trywait(plain->fabric, &(struct fid *){ &plain->cq->fid }, 1), -FI_EINVAL);
	FT_RET(fi_trywait(node->fabric, &(struct fid *){ &node->av->fid }, 1), -FI_EINVAL);
	FT_OK(fi_control(cq, FI_GETWAITOBJ, &kind));
	FT_EQ(kind, FI_WAIT_FD);
	while (!fi_cntr_read(node->cntr[ft_is(1) ? FT_RECV : FT_SEND]))
		ft_relax();
	FT_RET(fi_trywait(node->fabric, &cq, 1), -FI_EAGAIN);
	DELIVERED(send, recv);

	/* With nothing to do, the descriptor comes to rest. */
	FT_OK(fi_control(cq, FI_GETWAIT, &fd.fd));
	while (fi_trywait(node->fabric, &cq, 1) || poll(&fd, 1, 10))
		ft_poll(node);
	ft_expect_path(node, "eager");
}

/* fi_cq_sread with this condition must wait for all three messages. */
static void await_three(const void *condition, size_t count)
{
	enum { THREE = 3 };
	struct ft_node *node = ft_open(&(struct ft_setup){ .no_cq = true, .disabled = true });
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED,
				   .wait_obj = FI_WAIT_UNSPEC,
				   .wait_cond = FI_CQ_COND_THRESHOLD };
	struct fi_cq_tagged_entry entries[8];

	FT_OK(fi_cq_open(node->domain, &attr, &node->cq, NULL));
	FT_OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	FT_OK(fi_enable(node->ep));
	ft_connect(node);
	USABLE(node);
	for (size_t i = 0; i < THREE; i++)
		RECV(node, .len = SMALL);
	for (size_t i = 0; i < THREE; i++) {
		let_doze();
		SEND(node, .len = SMALL, .form = INJECT);
	}
	if (ft_is(1))
		FT_RET(fi_cq_sread(node->cq, entries, count, condition, -1), THREE);
	ft_expect_path(node, "eager");
}

FT_TEST(wait, for_a_threshold, .on = FT_ANY)
{
	await_three(&(size_t){ 3 }, 8);
}

/* A threshold above the count waits for the count. */
FT_TEST(wait, for_a_threshold_by_value, .on = FT_ANY)
{
	await_three((void *)3, 8);
	await_three((void *)0x100000, 3);
	await_three((void *)SIZE_MAX, 3); /* NOLINT(performance-no-int-to-ptr) */
}

static atomic_bool pestering;
static atomic_int caught;

static void catch_signal(int number)
{
	caught++;
}

/* Again and again, since a signal that comes before the wait begins does not end it. */
static void *pester(void *thread)
{
	while (pestering) {
		ft_sleep(0.002);
		pthread_kill(*(pthread_t *)thread, SIGUSR1);
	}
	return NULL;
}

static void interrupted(struct ft_node *node)
{
	struct fi_eq_attr attr = { .wait_obj = node->setup.wait };
	pthread_t self = pthread_self(), thread;
	struct fi_cq_tagged_entry entry;
	struct fid_eq *eq;
	uint32_t event;
	sigset_t mask;

	USABLE(node);
	FT_OK(fi_eq_open(node->fabric, &attr, &eq, NULL));
	FT_SYS(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = catch_signal }, NULL));
	caught = 0;
	pestering = true;
	FT_OK(pthread_create(&thread, NULL, pester, &self));
	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	FT_RET(fi_cntr_wait(node->cntr[FT_RECV], UINT64_MAX, -1), -FI_EINTR);
	FT_RET(fi_eq_sread(eq, &event, &entry, sizeof(entry), -1, 0), -FI_EAGAIN);
	pestering = false;
	FT_OK(pthread_join(thread, NULL));
	FT_TRUE(caught);
	FT_OK(pthread_sigmask(SIG_SETMASK, NULL, &mask));
	FT_TRUE(!sigismember(&mask, SIGUSR1));
	FT_OK(fi_close(&eq->fid));
	ft_barrier();
	USABLE(node);
	ft_expect_path(node, "eager");
}

/* One of the wait modes never sleeps, and must notice the signal all the same. */
FT_TEST(wait, ends_on_a_signal, .on = FT_ANY, .seconds = 20)
{
	with_each_wait_mode(interrupted, true);
}

/* A wait admits no signal that the program has blocked. */
FT_TEST(wait, keeps_a_blocked_signal_pending, .on = FT_SELF)
{
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, SIGUSR1);
	FT_OK(pthread_sigmask(SIG_BLOCK, &one, NULL));
	FT_OK(raise(SIGUSR1));
	with_each_wait_mode(time_out, true);
	FT_EQ(sigwaitinfo(&one, NULL), SIGUSR1);
}

static void *write_event(void *eq)
{
	ft_sleep(time_to_doze);
	FT_RET(fi_eq_write(eq, FI_NOTIFY, "event", 6, 0), 6);
	return NULL;
}

FT_TEST(wait, on_an_event_queue, .on = FT_SELF)
{
	struct ft_node *node = ft_open(NULL);

	for (size_t i = 0; i < FT_COUNT(wait_modes); i++) {
		struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = wait_modes[i].wait };
		struct pollfd fd = { .events = POLLIN };
		struct fid_eq *eq;
		pthread_t writer;
		uint32_t event;
		char text[8];

		ft_case("wait mode %zu", i);
		FT_OK(fi_eq_open(node->fabric, &attr, &eq, NULL));
		FT_RET(fi_eq_sread(eq, &event, text, sizeof(text), 5, 0), -FI_EAGAIN);
		if (wait_modes[i].waiting == FT_IN_POLL) {
			FT_OK(fi_control(&eq->fid, FI_GETWAIT, &fd.fd));
			FT_OK(fi_trywait(node->fabric, &(struct fid *){ &eq->fid }, 1));
			FT_RET(poll(&fd, 1, 0), 0);
		}
		FT_OK(pthread_create(&writer, NULL, write_event, eq));
		if (wait_modes[i].waiting == FT_IN_POLL) {
			FT_RET(poll(&fd, 1, -1), 1);
			FT_RET(fi_trywait(node->fabric, &(struct fid *){ &eq->fid }, 1),
			       -FI_EAGAIN);
		}
		FT_RET(fi_eq_sread(eq, &event, text, sizeof(text), -1, 0), 6);
		FT_EQ(event, FI_NOTIFY);
		FT_OK(pthread_join(writer, NULL));
		FT_OK(fi_close(&eq->fid));
	}
}
