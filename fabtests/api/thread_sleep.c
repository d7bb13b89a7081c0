/* SPDX-License-Identifier: BSD-2-Clause */
/* One thread sleeps while another makes calls. */
#include "api/thread_common.h"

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
