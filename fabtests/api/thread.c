/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Threads at each threading level. The loops call the API directly: the harness's allocator
 * has a lock, which would order the threads and hide a race from ThreadSanitizer.
 */
#include "api/thread_common.h"

enum { THREADS = 3 };

/* One thread that makes data calls. */
struct runner {
	pthread_t thread;
	struct ft_node *node;
	pthread_mutex_t *lock; /* if the level leaves it to the program to keep calls apart */
	uint64_t number;
	char *out, *in;
};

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

/* The program asks for FI_THREAD_DOMAIN, and yet does not keep its calls apart. */
static bool breaks_promise;

static void run_threads(enum fi_threading level, enum sharing shared, enum fi_progress progress)
{
	struct ft_setup setup = { .threading = level, .progress = progress };
	pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	bool by_program = level == FI_THREAD_DOMAIN && shared != NOTHING && !breaks_promise;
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

/* Upstream's fi_rdm_stress does this. */
FT_TEST(thread, domain_level_with_no_lock, .on = FT_ANY)
{
	breaks_promise = true;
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
