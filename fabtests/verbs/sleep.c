/* SPDX-License-Identifier: BSD-2-Clause */
/* Blocking waits and automatic progress over verbs. No wait here has a timeout to hide behind. */
#include <poll.h>
#include <stdio.h>

#include "verbs/lab.h"

static void wait_on_the_descriptor(struct ft_node *node, struct ft_op *op)
{
	struct pollfd wait = { .events = POLLIN };

	FT_OK(fi_control(&node->cq->fid, FI_GETWAIT, &wait.fd));
	for (ft_poll(node); !op->done; ft_poll(node))
		if (!fi_trywait(node->fabric, (struct fid *[]){ &node->cq->fid }, 1))
			FT_SYS(poll(&wait, 1, -1));
	ft_done(op);
}

/* From the first message on, so that the move to verbs is made by sleepers too. */
static void play(void (*sleep_for)(struct ft_node *, struct ft_op *), uint64_t rounds)
{
	static const size_t sizes[] = { 8, SMALL, MEDIUM, LAB_LONG, 100000 };
	struct ft_node *node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_FD });
	char *buf = lab_map(LAB_LONG);

	ft_barrier_idle();
	for (uint64_t round = 0; round < rounds; round++) {
		size_t len = sizes[round % FT_COUNT(sizes)];
		struct ft_op op = { 0 };

		ft_case("round %d", (int)round);
		if (ft_is(round % 2)) {
			ft_fill(buf, len, round);
			FT_OK(fi_send(node->ep, buf, len, NULL, node->peer[!ft_rank], &op));
		} else {
			FT_OK(fi_recv(node->ep, buf, len, NULL, FI_ADDR_UNSPEC, &op));
		}
		sleep_for(node, &op);
		ft_verify(buf, len, round);
	}
	ft_expect_path(node, "eager");
}

LAB_TEST(sleep, in_sread, .on = LAB_VERBS)
{
	play(ft_sleep_until, 100);
}

LAB_TEST(sleep, on_the_descriptor, .on = LAB_VERBS)
{
	play(wait_on_the_descriptor, 100);
}

/* Only a timer can wake a UD sender whose packet was lost. */
LAB_TEST(sleep, under_loss, .on = FT_UD)
{
	lab_netem("loss 10%");
	play(ft_sleep_until, 40);
	lab_mend();
}

/* A busy host can spoil one spell. A wait that spins fails them all. */
LAB_TEST(sleep, is_idle, .on = LAB_VERBS)
{
	enum { SPELL_MS = 1500, SPELLS_MAX = 5 };
	struct ft_node *node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	struct fi_cq_tagged_entry entry;
	const double limit = 0.02;
	double share = 1;

	USABLE(node);
	ft_barrier();
	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, 300), -FI_EAGAIN);
	for (int spell = 0; spell < SPELLS_MAX && share >= limit; spell++) {
		double before = ft_cpu_time();

		FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, SPELL_MS), -FI_EAGAIN);
		share = (ft_cpu_time() - before) / (SPELL_MS / 1e3);
	}
	printf("%.1f%% of a core\n", 100 * share);
	FT_TRUE(share < limit);
}

static void write_and_read_back(struct ft_node *node)
{
	EACH_CLASS(len) {
		DONE(WRITE(node, .len = len, .key = KEY, .seed = len,
			   .flags = FI_DELIVERY_COMPLETE));
		READ_AS(READ(node, .len = len, .key = KEY), len);
	}
}

LAB_TEST(sleep, serves_rma, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	struct xfer *end;

	xfer_window(node, LARGE);
	end = RECV(node);
	write_and_read_back(node);
	DONE(SEND(node));
	if (ft_is(1))
		ft_sleep_until(node, &end->op);
	FT_TRUE(lab_bytes(node, "get") + lab_bytes(node, "put"));
}

LAB_TEST(sleep, automatic_progress, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .progress = FI_PROGRESS_AUTO });

	xfer_window(node, LARGE);
	write_and_read_back(node);
	ft_barrier_idle();
	FT_TRUE(lab_bytes(node, "get") + lab_bytes(node, "put"));
}
