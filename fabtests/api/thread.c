/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Threads at each threading level. The loops call the API directly: the harness's allocator
 * has a lock, which would order the threads and hide a race from ThreadSanitizer.
 */
#include <linux/membarrier.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/confine.h"
#include "harness/hook.h"
#include "harness/xfer.h"

enum { THREADS = 3 };
/* The keys of the regions, beside KEY, which xfer_window gives to the one for reads and writes. */
enum { KEY_SUM = KEY + 1, KEY_PASSING, KEY_WIDE_SUM };

/* One thread that makes data calls. */
struct runner {
	pthread_t thread;
	struct ft_node *node;
	pthread_mutex_t *lock; /* if the level leaves it to the program to keep calls apart */
	uint64_t number;
	char *out, *in;
};

static int other_rank(void)
{
	return (ft_rank + 1) % ft_ranks;
}

/* Makes a call under the runner's lock, if it has one. */
#define GUARDED(runner, call) \
	do { \
		if ((runner)->lock) \
			pthread_mutex_lock((runner)->lock); \
		call; \
		if ((runner)->lock) \
			pthread_mutex_unlock((runner)->lock); \
	} while (0)

/* Any thread may read the completion. */
static void finish(struct runner *runner, struct ft_op *op)
{
	for (; !op->done; ft_relax())
		GUARDED(runner, ft_poll(runner->node));
	ft_done(op);
	*op = (struct ft_op){ 0 };
}

static void one_round(struct runner *r, uint64_t round, size_t len)
{
	static const uint64_t one = 1;
	static const __uint128_t wide_one = 1;
	uint64_t seed = round * THREADS + r->number, at = r->number * LARGE;
	fi_addr_t peer = r->node->peer[other_rank()];
	struct fid_ep *ep = r->node->ep;
	struct ft_op out = { 0 }, in = { 0 };
	struct iovec iov = { r->out, len };
	struct fi_rma_iov target = { at, len, KEY };
	struct fi_msg_rma write = { &iov, NULL, 1, peer, &target, 1, &out, 0 };

	ft_fill(r->out, len, seed);
	GUARDED(r, FT_POST(fi_tsend(ep, r->out, len, NULL, peer, r->number, &out)));
	GUARDED(r, FT_POST(fi_trecv(ep, r->in, len, NULL, peer, r->number, 0, &in)));
	finish(r, &in);
	finish(r, &out);
	ft_verify(r->in, len, seed);

	ft_fill(r->out, len, ~seed);
	GUARDED(r, FT_POST(fi_writemsg(ep, &write, FI_DELIVERY_COMPLETE)));
	finish(r, &out);
	GUARDED(r, FT_POST(fi_read(ep, r->in, len, NULL, peer, at, KEY, &in)));
	GUARDED(r, FT_POST(fi_fetch_atomic(ep, &one, 1, NULL, r->out, NULL, peer, 0, KEY_SUM,
					   FI_UINT64, FI_SUM, &out)));
	finish(r, &in);
	finish(r, &out);
	ft_verify(r->in, len, ~seed);

	/*
	 * No instruction adds this atomically, so the target's endpoints must exclude each other.
	 */
	GUARDED(r, FT_POST(fi_fetch_atomic(ep, &wide_one, 1, NULL, r->out, NULL, peer, 0,
					   KEY_WIDE_SUM, FI_UINT128, FI_SUM, &out)));
	finish(r, &out);
}

static size_t rounds(void)
{
	return ft_scale(150, 30);
}

static atomic_int working;

/* A thread that has finished goes on serving, since its peer may not have. */
static void *work(void *argument)
{
	struct runner *runner = argument;
	atomic_int *finished = ft_shared();

	for (size_t round = 0; round < rounds(); round++)
		one_round(runner, round, xfer_classes[round % 15 ? round % 2 : 2]);
	working--;
	for (++*finished; *finished % (THREADS * ft_ranks); ft_relax())
		GUARDED(runner, ft_poll(runner->node));
	return NULL;
}

/* Control calls may come from any thread at any level. */
static void make_control_calls(struct ft_node *node)
{
	struct ft_name name = ft_name_of(node);
	struct fid_mr *mr;
	fi_addr_t addr;

	name.bytes[TOKEN_AT]++;
	addr = ft_insert(node, &name);
	FT_OK(fi_mr_reg(node->domain, &name, sizeof(name), REMOTE_ACCESS, 0, KEY_PASSING, 0, &mr,
			NULL));
	FT_OK(fi_av_lookup(node->av, addr, name.bytes, &name.len));
	FT_OK(fi_close(&mr->fid));
	FT_OK(fi_av_remove(node->av, &addr, 1, 0));
	ft_sleep(0.0002);
}

/*
 * Ties endpoints that had nothing in common to one counter, while their threads make data calls:
 * the first two by binding it to them, and the rest by binding it to a region.
 */
static struct fid_cntr *bind_counter_late(struct runner *runners, struct fid_mr *region)
{
	struct fid_cntr *counter;

	FT_OK(fi_cntr_open(runners[0].node->domain, &(struct fi_cntr_attr){ 0 }, &counter, NULL));
	for (int i = 0; i < 2; i++) {
		make_control_calls(runners[0].node);
		FT_OK(fi_ep_bind(runners[i].node->ep, &counter->fid, FI_SEND));
		fi_cntr_read(counter);
	}
	FT_OK(fi_mr_bind(region, &counter->fid, FI_REMOTE_WRITE));
	return counter;
}

/* What the threads have in common. */
enum sharing { ENDPOINT, QUEUE, DOMAIN, DOMAIN_THEN_COUNTER, NOTHING };

static void run_threads(enum fi_threading level, enum sharing shared, enum fi_progress progress)
{
	struct ft_setup setup = { .threading = level, .progress = progress };
	pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	bool by_program = level == FI_THREAD_DOMAIN && shared != NOTHING;
	struct runner runners[THREADS];
	uint64_t *sums = ft_zeroed(THREADS * sizeof(*sums));
	__uint128_t *wide_sums = ft_zeroed(THREADS * sizeof(*wide_sums));
	struct fid_cntr *counter = NULL;
	struct fid_mr *region = NULL;

	for (int i = 0; i < THREADS; i++) {
		struct ft_node *node = i && shared == ENDPOINT ? runners[0].node : ft_start(&setup);

		runners[i] = (struct runner){ .node = node,
					      .lock = by_program ? &lock : NULL,
					      .number = i,
					      .out = ft_alloc(LARGE),
					      .in = ft_alloc(LARGE) };
		if (i && shared != NOTHING)
			continue;
		region = ft_expose(node, &sums[i], sizeof(*sums), REMOTE_ACCESS, KEY_SUM);
		ft_expose(node, &wide_sums[i], sizeof(*wide_sums), REMOTE_ACCESS, KEY_WIDE_SUM);
		xfer_window(node, THREADS * (size_t)LARGE);
		setup.sibling = shared == NOTHING ? NULL : node;
		setup.share_av = setup.share_cq = shared == QUEUE;
	}
	working = THREADS;
	for (int i = 0; i < THREADS; i++)
		FT_OK(pthread_create(&runners[i].thread, NULL, work, &runners[i]));
	if (shared == DOMAIN_THEN_COUNTER)
		counter = bind_counter_late(runners, region);
	while (working)
		make_control_calls(runners[0].node);
	for (int i = 0; i < THREADS; i++)
		FT_OK(pthread_join(runners[i].thread, NULL));
	for (int i = 0; i < THREADS; i++)
		ft_expect_rendezvous(runners[i].node);
	FT_EQ(sums[0] + sums[1] + sums[2], THREADS * rounds());
	FT_EQ((uint64_t)(wide_sums[0] + wide_sums[1] + wide_sums[2]), THREADS * rounds());
	/* The harness closes it with the node that is closed last. */
	runners[0].node->cntr[FT_SEND] = counter;
}

FT_TEST(thread, safe_on_one_endpoint, .on = FT_ANY)
{
	run_threads(FI_THREAD_SAFE, ENDPOINT, FI_PROGRESS_MANUAL);
}

FT_TEST(thread, safe_on_one_queue, .on = FT_ANY)
{
	run_threads(FI_THREAD_SAFE, QUEUE, FI_PROGRESS_MANUAL);
}

FT_TEST(thread, safe_on_separate_queues, .on = FT_ANY)
{
	run_threads(FI_THREAD_SAFE, DOMAIN, FI_PROGRESS_MANUAL);
}

FT_TEST(thread, safe_while_a_counter_is_bound_late, .on = FT_ANY)
{
	run_threads(FI_THREAD_SAFE, DOMAIN_THEN_COUNTER, FI_PROGRESS_MANUAL);
}

FT_TEST(thread, safe_beside_a_progress_thread, .on = FT_ANY)
{
	run_threads(FI_THREAD_SAFE, ENDPOINT, FI_PROGRESS_AUTO);
}

FT_TEST(thread, fid_level, .on = FT_ANY)
{
	run_threads(FI_THREAD_FID, DOMAIN, FI_PROGRESS_MANUAL);
}

FT_TEST(thread, endpoint_level, .on = FT_ANY)
{
	run_threads(FI_THREAD_ENDPOINT, DOMAIN, FI_PROGRESS_MANUAL);
}

FT_TEST(thread, completion_level, .on = FT_ANY)
{
	run_threads(FI_THREAD_COMPLETION, DOMAIN, FI_PROGRESS_MANUAL);
}

FT_TEST(thread, domain_level_under_a_lock, .on = FT_ANY)
{
	run_threads(FI_THREAD_DOMAIN, ENDPOINT, FI_PROGRESS_MANUAL);
}

FT_TEST(thread, domain_level_beside_a_progress_thread, .on = FT_ANY)
{
	run_threads(FI_THREAD_DOMAIN, QUEUE, FI_PROGRESS_AUTO);
}

FT_TEST(thread, a_domain_each, .on = FT_ANY)
{
	run_threads(FI_THREAD_DOMAIN, NOTHING, FI_PROGRESS_MANUAL);
}

static void *open_use_and_close(void *unused)
{
	for (int i = 0; i < 5; i++) {
		struct ft_node *node = ft_open(NULL), *other = ft_open(NULL);
		struct ft_name name = ft_name_of(other);
		struct ft_op send = { 0 }, recv = { 0 };
		int got = -1;

		FT_POST(fi_send(node->ep, &i, sizeof(i), NULL, ft_insert(node, &name), &send));
		FT_POST(fi_recv(other->ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, &recv));
		ft_done(&send);
		ft_done(&recv);
		FT_EQ(got, i);
		ft_expect_path(node, "eager");
		ft_close(node);
		ft_close(other);
	}
	return NULL;
}

FT_TEST(thread, opens_and_closes_at_once, .ranks = 1)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		FT_OK(pthread_create(&threads[i], NULL, open_use_and_close, NULL));
	for (int i = 0; i < THREADS; i++)
		FT_OK(pthread_join(threads[i], NULL));
}

static const pthread_mutex_t *only_lock;

static int noted_lock(pthread_mutex_t *lock)
{
	FT_CHECK(!only_lock || lock == only_lock, "the data path took a second lock");
	only_lock = lock;
	return pthread_mutex_lock(lock);
}

/* Once connected, a domain takes one lock of its own, or none at FI_THREAD_DOMAIN. */
FT_TEST(thread, domains_share_no_lock, .on = FT_SELF | FT_SHM | FT_TCP)
{
	const pthread_mutex_t *locks[3];
	struct ft_node *nodes[3];
	struct fid_cq *queues[3];

	/* A link's first single copy opens a descriptor, under `auto` at any time. */
	if (!strcmp(ft_opt.mover, "auto"))
		setenv("FI_ZRNDV_SINGLE_COPY", "none", true);
	for (int i = 0; i < 3; i++) {
		struct ft_node *node = ft_start(
			&(struct ft_setup){ .threading = i ? FI_THREAD_SAFE : FI_THREAD_DOMAIN });

		USABLE(node);
		ft_barrier();
		only_lock = NULL;
		FT_TRUE(ft_hook("pthread_mutex_lock", noted_lock));
		EACH_CLASS(len) {
			struct xfer *send = SEND(node, .len = len);

			DELIVERED(send, RECV(node, .len = len));
		}
		ft_hook("pthread_mutex_lock", pthread_mutex_lock);
		locks[i] = only_lock;
		ft_barrier();
		/* It stays open, so that its lock's address is not used again, but undriven. */
		queues[i] = node->cq;
		nodes[i] = node;
		node->cq = NULL;
	}
	for (int i = 0; i < 3; i++)
		nodes[i]->cq = queues[i];
	FT_TRUE(!locks[0] && locks[1] && locks[2] && locks[1] != locks[2]);
}

/* A progress thread polls every endpoint of its domain, which then all share its lock. */
static struct ft_node *start_without_progress_thread(struct ft_node *sibling, bool share_cq)
{
	unsetenv("FI_ZRNDV_AUTO_PROGRESS");
	return ft_start(&(struct ft_setup){
		.threading = FI_THREAD_SAFE, .sibling = sibling, .share_cq = share_cq });
}

static _Thread_local bool stalls;
static atomic_bool stalled, may_go_on;

/* Keeps the thread that `stalls` inside its call, with the lock held. */
static int stalling_lock(pthread_mutex_t *lock)
{
	int err = pthread_mutex_lock(lock);

	if (stalls) {
		stalled = true;
		while (!may_go_on)
			ft_sleep(0.001);
	}
	return err;
}

static void *stall_in_a_read(void *cq)
{
	stalls = true;
	FT_RET(fi_cq_read(cq, &(struct fi_cq_tagged_entry){ 0 }, 1), -FI_EAGAIN);
	return NULL;
}

/* If the two endpoints had a lock in common, this would hang until the watchdog ended it. */
FT_TEST(thread, an_endpoint_works_while_its_sibling_is_locked, .on = FT_ANY)
{
	struct ft_node *held = start_without_progress_thread(NULL, false);
	struct ft_node *node = start_without_progress_thread(held, false);
	struct fid_cq *cq = held->cq;
	pthread_t thread;

	FT_TRUE(ft_hook("pthread_mutex_lock", stalling_lock));
	held->cq = NULL; /* so that the harness does not poll it */
	FT_OK(pthread_create(&thread, NULL, stall_in_a_read, cq));
	while (!stalled)
		ft_sleep(0.001);
	USABLE(node);
	ft_expect_path(node, "eager");
	ft_expect_rendezvous(node);
	may_go_on = true;
	FT_OK(pthread_join(thread, NULL));
	held->cq = cq;
	USABLE(held);
}

/* The one lock that both posting to the node's endpoint and reading its CQ take. */
static const pthread_mutex_t *lock_of(struct ft_node *node)
{
	only_lock = NULL;
	FT_TRUE(ft_hook("pthread_mutex_lock", noted_lock));
	FT_OK(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	FT_RET(fi_cq_read(node->cq, &(struct fi_cq_tagged_entry){ 0 }, 1), -FI_EAGAIN);
	ft_hook("pthread_mutex_lock", pthread_mutex_lock);
	FT_TRUE(only_lock);
	return only_lock;
}

FT_TEST(thread, only_what_is_bound_together_shares_a_lock, .on = FT_SELF)
{
	struct ft_node *first = start_without_progress_thread(NULL, false);
	struct ft_node *same_cq = start_without_progress_thread(first, true);
	struct ft_node *same_counter = start_without_progress_thread(first, false);
	struct ft_node *apart = start_without_progress_thread(first, false);
	struct fid_cntr **counter = &first->cntr[FT_SEND];
	struct fid_mr *region = ft_expose(first, ft_alloc(1), 1, REMOTE_ACCESS, KEY);

	FT_TRUE(lock_of(same_cq) == lock_of(first));
	FT_TRUE(lock_of(same_counter) != lock_of(first));

	FT_OK(fi_cntr_open(first->domain, &(struct fi_cntr_attr){ 0 }, counter, NULL));
	FT_OK(fi_ep_bind(same_counter->ep, &(*counter)->fid, FI_SEND));
	FT_OK(fi_ep_bind(same_cq->ep, &(*counter)->fid, FI_SEND));
	FT_TRUE(lock_of(same_counter) == lock_of(first));
	FT_TRUE(lock_of(apart) != lock_of(first));

	/* A write to the region may come through any endpoint, even one that is opened later. */
	FT_OK(fi_mr_bind(region, &(*counter)->fid, FI_REMOTE_WRITE));
	FT_TRUE(lock_of(apart) == lock_of(first));
	apart = start_without_progress_thread(first, false);
	FT_TRUE(lock_of(apart) == lock_of(first));
}

/* ---- FI_THREAD_DOMAIN: one thread makes the data calls, and another the control calls ---- */

static atomic_uint control_rounds;

/* Enough regions to grow the table of keys, and objects that join the domain's lists. */
static void *control(void *argument)
{
	enum { REGIONS = 100 };
	struct ft_node *node = argument;
	struct fid_mr *mr[REGIONS];

	for (; working; control_rounds++) {
		struct ft_setup setup = {
			.sibling = node, .share_av = true, .share_cq = true, .counters = true
		};
		struct ft_node *sibling = ft_open(&setup);

		for (int i = 0; i < REGIONS; i++)
			FT_OK(fi_mr_reg(node->domain, mr, sizeof(mr), REMOTE_ACCESS, 0,
					KEY + 10 + i, 0, &mr[i], NULL));
		for (int i = 0; i < REGIONS; i++)
			FT_OK(fi_close(&mr[i]->fid));
		ft_close(sibling);
		FT_EQ(ft_event(node, "peer_lost"), 0);
		make_control_calls(node);
	}
	return NULL;
}

static void control_beside_data(struct ft_node *node)
{
	enum { WINDOW = 32 };
	uint64_t *words = ft_zeroed(WINDOW * sizeof(*words)), round = 0;
	fi_addr_t peer = node->peer[other_rank()];
	unsigned int goal = control_rounds + ft_scale(1000, 200);
	pthread_t thread;

	/* Two keys in turn, so that the target looks each one up. */
	for (int key = 0; key < 2; key++)
		ft_expose(node, ft_alloc(sizeof(*words)), sizeof(*words), REMOTE_ACCESS, KEY + key);
	ft_barrier();
	working = 1;
	FT_OK(pthread_create(&thread, NULL, control, node));
	for (; control_rounds < goal || round < rounds(); round++) {
		struct ft_op ops[WINDOW] = { 0 };

		for (int i = 0; i < WINDOW; i += 2) {
			words[i] = round * WINDOW + i;
			FT_POST(fi_write(node->ep, &words[i], sizeof(*words), NULL, peer, 0,
					 KEY + i / 2 % 2, &ops[i]));
			FT_POST(fi_read(node->ep, &words[i + 1], sizeof(*words), NULL, peer, 0,
					KEY + i / 2 % 2, &ops[i + 1]));
		}
		for (int i = 0; i < WINDOW; i++)
			ft_done(&ops[i]);
		for (int i = 0; i < WINDOW; i += 2)
			FT_EQ(words[i + 1], words[i]);
	}
	working = 0;
	ft_barrier();
	FT_OK(pthread_join(thread, NULL));
	ft_expect_path(node, "eager");
	ft_barrier();
}

FT_TEST(thread, control_beside_data, .on = FT_ANY)
{
	control_beside_data(ft_start(NULL));
}

FT_TEST(thread, control_beside_a_blocking_read, .on = FT_ANY)
{
	control_beside_data(
		ft_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC, .waiting = FT_IN_SREAD }));
}

FT_TEST(thread, control_without_membarrier, .on = FT_SELF | FT_SHM)
{
	ft_deny(SYS_membarrier, EPERM);
	control_beside_data(ft_start(NULL));
}

static atomic_uint barriers;

static long noted_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	long result = syscall(number, a, b, c, d, e, f);

	barriers +=
		number == SYS_membarrier && (int)a == MEMBARRIER_CMD_PRIVATE_EXPEDITED && !result;
	return result;
}

static void *control_in_thread(void *node)
{
	make_control_calls(node);
	return NULL;
}

/* MPI libraries register memory on their data path, which must not cost a system call. */
FT_TEST(thread, only_a_second_thread_pays_for_control, .on = FT_SELF)
{
	struct ft_node *node = ft_start(NULL);
	pthread_t thread;

	if (syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0) < 0)
		ft_skip("the kernel refuses membarrier");
	FT_TRUE(ft_hook("syscall", noted_syscall));
	USABLE(node);
	make_control_calls(node);
	USABLE(node);
	FT_EQ(barriers, 0);
	FT_OK(pthread_create(&thread, NULL, control_in_thread, node));
	FT_OK(pthread_join(thread, NULL));
	FT_EQ(barriers, 1);
}

/* ---- One thread sleeps while another makes calls ---- */

static struct ft_node *start_for_sleepers(enum fi_wait_obj wait)
{
	setenv("FI_ZRNDV_PEER_TIMEOUT", "600min", true);
	return ft_start(
		&(struct ft_setup){ .threading = FI_THREAD_SAFE, .wait = wait, .counters = true });
}

static void *wait_for_signal(void *cq)
{
	struct fi_cq_tagged_entry entry;
	ssize_t ret = fi_cq_sread(cq, &entry, 1, NULL, -1);

	FT_CHECK(ret == -FI_EAGAIN || ret == -FI_ECANCELED, "fi_cq_sread returned %zd", ret);
	return NULL;
}

static void *wait_for_two(void *cntr)
{
	FT_OK(fi_cntr_wait(cntr, 2, -1));
	return NULL;
}

/* A signal counts even if it comes just before the wait. */
FT_TEST(thread, wakes_another, .on = FT_SELF)
{
	static const enum fi_wait_obj waits[] = { FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD };

	for (size_t i = 0; i < 2 * FT_COUNT(waits); i++) {
		struct ft_node *node = start_for_sleepers(waits[i / 2]);
		pthread_t sleepers[3];

		ft_case("case %zu", i);
		FT_OK(pthread_create(&sleepers[0], NULL, wait_for_signal, node->cq));
		for (int j = 1; j < 3; j++)
			FT_OK(pthread_create(&sleepers[j], NULL, wait_for_two,
					     node->cntr[FT_SEND]));
		ft_sleep(i % 2 ? 0.01 : 0);
		FT_OK(fi_cq_signal(node->cq));
		FT_OK(pthread_join(sleepers[0], NULL));
		FT_OK(fi_cntr_add(node->cntr[FT_SEND], 1));
		FT_OK(fi_cntr_set(node->cntr[FT_SEND], 2));
		for (int j = 1; j < 3; j++)
			FT_OK(pthread_join(sleepers[j], NULL));
	}
}

/* It reads until it is handed a completion with no context. */
static void *reap(void *cq)
{
	struct fi_cq_tagged_entry entry;

	for (;;) {
		FT_RET(fi_cq_sread(cq, &entry, 1, NULL, -1), 1);
		if (!entry.op_context)
			return NULL;
		((struct ft_op *)entry.op_context)->done = true;
	}
}

/* The thread that posts never reads, so all progress is up to those that sleep. */
FT_TEST(thread, posts_while_others_sleep, .on = FT_ANY)
{
	enum { REAPERS = 2 };
	struct ft_node *node = start_for_sleepers(FI_WAIT_UNSPEC);
	char *out = ft_alloc(LARGE), *in = ft_alloc(LARGE);
	fi_addr_t peer = node->peer[other_rank()];
	pthread_t reapers[REAPERS];

	for (int i = 0; i < REAPERS; i++)
		FT_OK(pthread_create(&reapers[i], NULL, reap, node->cq));
	for (size_t round = 0; round < rounds(); round++) {
		size_t len = xfer_classes[round % 3];
		struct ft_op send = { 0 }, recv = { 0 };

		ft_fill(out, len, round);
		ft_sleep(round % 2 ? 0 : 0.001);
		FT_OK(fi_send(node->ep, out, len, NULL, peer, &send));
		ft_sleep(round % 4 ? 0 : 0.001);
		FT_OK(fi_recv(node->ep, in, len, NULL, peer, &recv));
		while (!send.done || !recv.done)
			ft_sleep(0.0001);
		ft_verify(in, len, round);
	}
	ft_barrier_idle();
	for (int i = 0; i < REAPERS; i++) {
		FT_OK(fi_recv(node->ep, NULL, 0, NULL, peer, NULL));
		FT_OK(fi_inject(node->ep, NULL, 0, peer));
	}
	for (int i = 0; i < REAPERS; i++)
		FT_OK(pthread_join(reapers[i], NULL));
	ft_expect_rendezvous(node);
}
