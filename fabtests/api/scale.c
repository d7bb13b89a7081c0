/* SPDX-License-Identifier: BSD-2-Clause */
/* Large messages, many messages and many ranks. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness/xfer.h"

/*
 * A buffer past 4 GiB in little memory: the same pages again and again, with a period that
 * does not divide 4 GiB, and then a tail of its own, which an offset cut to 32 bits misses.
 */
enum { PERIOD = 3 << 20, PERIODS = 1366, TAIL = LARGE };
#define BODY ((size_t)PERIOD * PERIODS)

static char *huge_buffer(void)
{
	int fd = memfd_create("period", MFD_CLOEXEC), prot = PROT_READ | PROT_WRITE;
	char *buf =
		mmap(NULL, BODY + TAIL, prot, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	FT_TRUE(buf != MAP_FAILED && fd >= 0 && !ftruncate(fd, PERIOD));
	for (size_t at = 0; at < BODY; at += PERIOD)
		FT_TRUE(mmap(buf + at, PERIOD, prot, MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd,
			     0) != MAP_FAILED);
	close(fd);
	return buf;
}

static void past_4_gib(enum xfer_kind kind)
{
	struct ft_node *node = ft_start(NULL);
	char *out = ft_is(0) ? huge_buffer() : NULL, *in = ft_is(1) ? huge_buffer() : NULL;
	struct ft_op send = { .done = !out || kind == XFER_READ },
		     recv = { .done = !in || kind == XFER_WRITE };

	if (out) {
		ft_fill(out, PERIOD, 1);
		ft_fill(out + BODY, TAIL, 2);
	}
	ft_expose(node, kind == XFER_READ ? out : in, BODY + TAIL, REMOTE_ACCESS, KEY);
	ft_barrier();
	if (!send.done)
		FT_POST(kind == XFER_SEND ?
				fi_send(node->ep, out, BODY + TAIL, NULL, node->peer[1], &send) :
				fi_write(node->ep, out, BODY + TAIL, NULL, node->peer[1], 0, KEY,
					 &send));
	if (!recv.done)
		FT_POST(kind == XFER_SEND ?
				fi_recv(node->ep, in, BODY + TAIL, NULL, FI_ADDR_UNSPEC, &recv) :
				fi_read(node->ep, in, BODY + TAIL, NULL, node->peer[0], 0, KEY,
					&recv));
	ft_done(&send);
	ft_done(&recv);
	ft_barrier();
	DELIVERED(SEND(node, .flags = FI_FENCE, .seed = 1), RECV(node));
	if (in) {
		FT_TRUE(kind != XFER_SEND || recv.entry.len == BODY + TAIL);
		ft_verify(in, PERIOD, 1);
		ft_verify(in + BODY, TAIL, 2);
	}
	ft_expect_rendezvous(node);
	FT_EQ(ft_path_bytes(node, NULL, NULL), (ft_ranks == 1 ? 2 : 1) * (BODY + TAIL));
}

FT_TEST(huge, message, .on = FT_ANY, .by_name = true, .seconds = 120)
{
	past_4_gib(XFER_SEND);
}

FT_TEST(huge, write, .on = FT_ANY, .by_name = true, .seconds = 120)
{
	past_4_gib(XFER_WRITE);
}

FT_TEST(huge, read, .on = FT_ANY, .by_name = true, .seconds = 120)
{
	past_4_gib(XFER_READ);
}

/* New endpoints each round, so that every pair connects from both sides at once. */
static void all_to_all(size_t rounds)
{
	enum { BURST = 3 };

	for (size_t round = 0; round < rounds; round++) {
		struct ft_node *node = ft_start(NULL);
		size_t next[FT_RANKS_MAX] = { 0 };

		ft_case("round %zu", round);
		for (int i = 0; i < BURST * ft_ranks; i++) {
			uint64_t body[2] = { ft_rank, i / ft_ranks };

			FT_POST(fi_tinject(node->ep, body, sizeof(body),
					   node->peer[(ft_rank + i) % ft_ranks], round));
		}
		for (int i = 0; i < BURST * ft_ranks; i++) {
			struct ft_op op = { 0 };
			uint64_t body[2];

			FT_POST(fi_trecv(node->ep, body, sizeof(body), NULL, FI_ADDR_UNSPEC, round,
					 0, &op));
			ft_done(&op);
			FT_TRUE(body[0] < (uint64_t)ft_ranks && op.source == node->peer[body[0]]);
			FT_EQ(body[1], next[body[0]]++);
		}
		ft_barrier();
		FT_EQ(ft_path_ops(node, NULL, "eager"), 2 * BURST * ft_ranks);
		ft_expect_path(node, "eager");
		ft_close(node);
	}
}

FT_TEST(scale, first_contact, .ranks = 6)
{
	all_to_all(ft_scale(10, 2));
}

FT_TEST(scale, first_contact_of_16, .ranks = 16, .by_name = true, .seconds = 300)
{
	all_to_all(100);
}

/* The ranks spin as MPI does, with no yield of their own. */
FT_TEST(scale, barriers, .ranks = 8, .by_name = true)
{
	struct ft_node *node = ft_start(NULL);
	atomic_int *reached = ft_shared();
	double start = ft_now();

	for (int round = 1; round <= 1000; round++) {
		reached[ft_rank] = round;
		for (int step = 1; step < ft_ranks; step *= 2) {
			struct ft_op op = { 0 };

			FT_POST(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, step, 0, &op));
			FT_POST(fi_tinject(node->ep, NULL, 0,
					   node->peer[(ft_rank + step) % ft_ranks], step));
			while (!op.done)
				ft_poll(node);
			ft_done(&op);
		}
		for (int rank = 0; rank < ft_ranks; rank++)
			FT_TRUE(reached[rank] >= round);
	}
	if (ft_is(0))
		printf("1000 barriers took %.3f s\n", ft_now() - start);
	ft_expect_path(node, "eager");
}

/* More senders than are polled directly, all at one receiver, with every protocol. */
FT_TEST(scale, incast, .ranks = 12)
{
	enum { EACH = 9 };
	struct ft_node *node = ft_start(NULL);
	struct xfer *send[FT_RANKS_MAX * EACH];
	int count = (ft_ranks - 1) * EACH;

	for (int i = 0; i < count; i++)
		send[i] =
			SEND(node, .from = 1 + i / EACH, .len = xfer_classes[i % EACH ? i % 2 : 2]);
	for (int i = 0; i < count; i++)
		RECEIVED(RECV(node, .from = send[i]->from, .len = send[i]->len, .directed = true),
			 send[i]);
	for (int i = 0; i < count; i++)
		DONE(send[i]);
	ft_expect_rendezvous(node);
}

/* A peer that has stopped polling, with all that it could be sent, starves no other. */
FT_TEST(scale, stalled_peer, .ranks = 3)
{
	enum { COUNT = 2500 };
	struct ft_node *node = ft_start(NULL);
	size_t count = ft_scale(COUNT, COUNT / 10);
	struct xfer *stuck[COUNT];

	USABLE(node);
	ft_barrier_idle();
	for (size_t i = 0; i < count; i++)
		stuck[i] = SEND(node, .len = i % 2 ? MEDIUM : INJECT_SIZE,
				.form = i % 2 ? PLAIN : INJECT);
	EACH_CLASS(len) {
		struct xfer *send = SEND(node, .to = 2, .len = len);

		DELIVERED(send, RECV(node, .to = 2, .len = len));
	}
	/* How much a socket takes is up to the kernel, but shared memory must have filled up. */
	if (ft_is(0) && ft_opt.transport == FT_SHM && !getenv("FI_ZRNDV_AUTO_PROGRESS"))
		FT_CHECK(!stuck[count - 1]->op.done, "no send to the stalled peer had to wait");
	ft_barrier_idle();
	for (size_t i = 0; i < count; i++)
		DELIVERED(stuck[i], RECV(node, .len = MEDIUM));
	ft_expect_path(node, "eager");
}

/* The ranks take single turns in step, so that the order does not depend on the scheduler. */
static void race_a_huge_one(struct ft_node *node, bool inward)
{
	const size_t huge = 32 * FT_MIB;
	struct xfer *send[2], *recv[2];
	atomic_int *arrived = ft_shared();

	for (int i = 0; i < 2; i++) {
		int from = inward ? 1 + i : 0, to = inward ? 0 : 1 + i;

		send[i] = SEND(node, .from = from, .to = to, .len = i ? LARGE : huge);
		recv[i] = RECV(node, .from = from, .to = to, .len = send[i]->len, .directed = true);
		ft_barrier_idle();
	}
	for (bool over = false; !over; ft_barrier_idle()) {
		ft_poll(node);
		if (recv[1]->op.done)
			arrived[inward] = true;
		ft_barrier_idle();
		over = arrived[inward];
	}
	FT_CHECK(!recv[0]->op.done, "%zu bytes held up another peer's %d", huge, LARGE);
	ft_barrier_idle();
	for (int i = 0; i < 2; i++)
		DELIVERED(send[i], recv[i]);
	ft_barrier();
}

/* A transfer that began later, with another peer, ends first: at a sender and at a receiver. */
FT_TEST(scale, peers_take_turns, .ranks = 3)
{
	struct ft_node *node = ft_start(NULL);

	for (int i = 0; i < 4; i++) {
		struct xfer *send = SEND(node, .from = i % 2 * (1 + i / 2),
					 .to = !(i % 2) * (1 + i / 2), .len = SMALL);

		DELIVERED(send, RECV(node, .from = send->from, .to = send->to, .len = SMALL));
	}
	ft_barrier();
	race_a_huge_one(node, false);
	race_a_huge_one(node, true);
	ft_expect_rendezvous(node);
}

/* The eager fragment of an RTS may exceed the credit, which must then grow all the same. */
FT_TEST(scale, credit_grows_for_large_eager_fragments, .on = FT_ANY)
{
	enum { COUNT = 12 };
	struct ft_node *node = ft_start(NULL);

	for (int i = 0; i < COUNT; i++) {
		struct xfer *recv = RECV(node, .len = i ? LARGE : MEDIUM);

		ft_barrier();
		DELIVERED(SEND(node, .len = i ? LARGE : MEDIUM), recv);
	}
	FT_TRUE(ft_event(node, "over_budget") < COUNT / 2);
	ft_expect_rendezvous(node);
}

/* Past the budget for unexpected payload, messages wait at the sender and block nothing. */
FT_TEST(scale, over_budget, .on = FT_ANY)
{
	enum { COUNT = 1200 };
	struct xfer *send[COUNT], *last;
	struct ft_node *node;

	setenv("FI_ZRNDV_UNEXPECTED_LIMIT", "16M", true);
	node = ft_start(NULL);
	for (int i = 0; i < COUNT; i++) {
		send[i] = TSEND(node, .len = MEDIUM, .tag = 1);
		if (i % 50 == 0) {
			UNEXPECTED(node, 1, i + 1);
			ft_drive();
		}
	}
	last = TSEND(node, .len = MEDIUM, .tag = 2);
	DELIVERED(last, TRECV(node, .len = MEDIUM, .tag = 2));
	for (int i = 0; i < COUNT; i++)
		DELIVERED(send[i], TRECV(node, .len = MEDIUM, .tag = 1));
	ft_expect_path(node, "eager");
	ft_expect_rendezvous(node);
}
