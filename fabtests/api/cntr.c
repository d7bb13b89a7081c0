/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters, on endpoints and on regions. */
#include "harness/rma.h"
#include "harness/xfer.h"

static struct ft_node *counting(uint64_t caps)
{
	return ft_start(&(struct ft_setup){
		.caps = caps, .counters = true, .no_cq = true, .wait = FI_WAIT_UNSPEC });
}

/* Waits until the counter of `rank` shows just these values. */
static void reaches(struct fid_cntr *cntr, int rank, uint64_t successes, uint64_t errors)
{
	while (ft_is(rank) && (fi_cntr_read(cntr) < successes || fi_cntr_readerr(cntr) < errors))
		ft_relax();
	ft_barrier_wait(true);
	ft_check_equal(fi_cntr_read(cntr), ft_is(rank) ? successes : 0, "the count");
	ft_check_equal(fi_cntr_readerr(cntr), ft_is(rank) ? errors : 0, "the error count");
	ft_barrier_wait(true);
}

FT_TEST(cntr, values, .on = FT_SELF)
{
	struct fid_cntr *cntr = counting(0)->cntr[FT_SEND];

	FT_OK(fi_cntr_add(cntr, 5));
	FT_OK(fi_cntr_adderr(cntr, 2));
	FT_OK(fi_cntr_add(cntr, UINT64_C(1) << 40));
	FT_AT(reaches(cntr, 0, (UINT64_C(1) << 40) + 5, 2));
	FT_OK(fi_cntr_set(cntr, 3));
	FT_OK(fi_cntr_seterr(cntr, 1));
	FT_AT(reaches(cntr, 0, 3, 1));
	FT_OK(fi_cntr_wait(cntr, 3, -1));
	FT_RET(fi_cntr_wait(cntr, 4, 0), -FI_ETIMEDOUT);
	FT_RET(fi_cntr_wait(cntr, 4, 5), -FI_ETIMEDOUT);
}

/* An endpoint with no CQ: reading a counter is all that drives it. */
FT_TEST(cntr, messages, .on = FT_ANY)
{
	struct ft_node *node = counting(0);
	uint64_t count = 0;

	EACH_CLASS(len) {
		for (enum xfer_form form = 0; form < (len > INJECT_SIZE ? INJECT : FORMS); form++) {
			struct xfer *send =
				SEND(node, .len = len, .form = form, .tagged = form % 2);
			struct xfer *recv = RECV(node, .len = len, .tagged = form % 2);

			FT_AT(reaches(node->cntr[FT_RECV], 1, ++count, 0));
			FT_AT(reaches(node->cntr[FT_SEND], 0, count, 0));
			if (recv->mine)
				ft_vec_verify(&recv->vec, len, send->seed);
		}
	}
	SEND(node, .len = SMALL);
	RECV(node, .len = 1);
	FT_AT(reaches(node->cntr[FT_RECV], 1, count, 1));
	FT_AT(reaches(node->cntr[FT_SEND], 0, count + 1, 0));
	FT_AT(reaches(node->cntr[FT_WRITE], 0, 0, 0));
	ft_expect_rendezvous(node);
}

/* Five writes and five reads: an atomic that fetches counts as a read, any other as a write. */
static void touch(struct ft_node *node, uint64_t key)
{
	static uint64_t one = 1, results[2];

	EACH_CLASS(len) {
		WRITE(node, .len = len, .key = key, .form = VECTOR);
		READ(node, .len = len, .key = key);
	}
	WRITE(node, .len = SMALL, .key = key, .form = INJECT);
	if (!ft_is(0))
		return;
	FT_POST(fi_inject_atomic(node->ep, &one, 1, node->peer[1], 0, key, FI_UINT64, FI_SUM));
	FT_POST(fi_fetch_atomic(node->ep, &one, 1, NULL, &results[0], NULL, node->peer[1], 0, key,
				FI_UINT64, FI_ATOMIC_READ, NULL));
	FT_POST(fi_compare_atomic(node->ep, &one, 1, NULL, &one, NULL, &results[1], NULL,
				  node->peer[1], 0, key, FI_UINT64, FI_CSWAP, NULL));
}

FT_TEST(cntr, rma_and_atomics, .on = FT_ANY)
{
	struct ft_node *node = counting(FI_RMA_EVENT);

	xfer_window(node, LARGE);
	touch(node, KEY);
	FT_AT(reaches(node->cntr[FT_WRITE], 0, 5, 0));
	FT_AT(reaches(node->cntr[FT_READ], 0, 5, 0));
	FT_AT(reaches(node->cntr[FT_REMOTE_WRITE], 1, 5, 0));
	FT_AT(reaches(node->cntr[FT_REMOTE_READ], 1, 5, 0));
	FT_AT(reaches(node->cntr[FT_SEND], 0, 0, 0));
	ft_expect_path(node, "atomic");
	ft_expect_rendezvous(node);
}

/* What a target refuses is not its event, and not its error. */
FT_TEST(cntr, refused, .on = FT_ANY)
{
	struct ft_node *node = counting(FI_RMA_EVENT);

	EACH_CLASS(len) {
		WRITE(node, .len = len, .key = KEY);
		READ(node, .len = len, .key = KEY);
	}
	FT_AT(reaches(node->cntr[FT_WRITE], 0, 0, 3));
	FT_AT(reaches(node->cntr[FT_READ], 0, 0, 3));
	FT_AT(reaches(node->cntr[FT_REMOTE_WRITE], 1, 0, 0));
	FT_AT(reaches(node->cntr[FT_REMOTE_READ], 1, 0, 0));
}

/* When the target's counter moves, the data is there. It serves the writes while it waits. */
FT_TEST(cntr, on_a_region, .on = FT_ANY)
{
	struct ft_node *node = counting(FI_RMA_EVENT);
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	char *buf = ft_alloc(LARGE);
	struct fid_cntr *cntr;
	struct fid_mr *mr;
	uint64_t count = 0;

	FT_OK(fi_cntr_open(node->domain, &attr, &cntr, NULL));
	FT_OK(fi_mr_reg(node->domain, buf, LARGE, REMOTE_ACCESS, 0, KEY + 1, FI_RMA_EVENT, &mr,
			NULL));
	FT_RET(fi_mr_bind(mr, NULL, FI_REMOTE_WRITE), -FI_EINVAL);
	FT_RET(fi_domain_bind(node->domain, NULL, 0), -FI_EINVAL);
	FT_OK(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE));
	FT_OK(fi_mr_enable(mr));
	xfer_window(node, LARGE);
	EACH_CLASS(len) {
		WRITE(node, .len = len, .key = KEY);
		WRITE(node, .len = len, .key = KEY + 1, .seed = len);
		count++;
		if (ft_is(1)) {
			FT_OK(fi_cntr_wait(cntr, count, -1));
			ft_verify(buf, len, len);
		}
		ft_barrier();
	}
	touch(node, KEY + 1);
	FT_AT(reaches(node->cntr[FT_READ], 0, 5, 0));
	FT_AT(reaches(node->cntr[FT_WRITE], 0, 2 * count + 5, 0));
	/* For a region, the swap counts too: it modifies the memory. */
	FT_AT(reaches(cntr, 1, count + 6, 0));
	ft_expect_rendezvous(node);
	FT_RET(fi_close(&cntr->fid), -FI_EBUSY);
	FT_OK(fi_close(&mr->fid));
	FT_OK(fi_close(&cntr->fid));
}

FT_TEST(cntr, wait_ends_on_an_error)
{
	struct ft_node *node = counting(0);

	ft_barrier_idle();
	READ(node, .len = SMALL, .key = KEY);
	if (ft_is(0))
		FT_RET(fi_cntr_wait(node->cntr[FT_READ], 1, -1), -FI_EAVAIL);
	else
		ft_sleep(0.02);
	FT_AT(reaches(node->cntr[FT_READ], 0, 0, 1));
}

FT_TEST(cntr, one_for_several_events, .on = FT_SELF)
{
	struct ft_node *node = ft_open(&(struct ft_setup){ .disabled = true });

	FT_OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ 0 }, &node->cntr[0], NULL));
	FT_OK(fi_ep_bind(node->ep, &node->cntr[0]->fid, FI_SEND | FI_RECV));
	FT_RET(fi_ep_bind(node->ep, &node->cntr[0]->fid, FI_RECV), -FI_EINVAL);
	FT_OK(fi_enable(node->ep));
	ft_connect(node);
	USABLE(node);
	FT_EQ(fi_cntr_read(node->cntr[0]), 8);
}

static void bind_late(struct ft_node *node, enum ft_cntr which, uint64_t flags)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };

	FT_OK(fi_cntr_open(node->domain, &attr, &node->cntr[which], NULL));
	FT_OK(fi_ep_bind(node->ep, &node->cntr[which]->fid, flags));
}

/* As Sandia OpenSHMEM does. Waiting on the late counter is all that drives the endpoint. */
FT_TEST(cntr, bound_after_enable, .on = FT_ANY)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .selective = FI_TRANSMIT });
	char *window = xfer_window(node, LARGE);
	uint64_t count = 0;

	bind_late(node, FT_WRITE, FI_WRITE);
	FT_RET(fi_ep_bind(node->ep, &node->cntr[FT_WRITE]->fid, FI_WRITE), -FI_EINVAL);
	EACH_CLASS(len) {
		WRITE(node, .len = len, .key = KEY, .seed = len);
		if (ft_is(0))
			FT_OK(fi_cntr_wait(node->cntr[FT_WRITE], ++count, -1));
		ft_barrier();
		if (ft_is(1))
			ft_verify(window, len, len);
		ft_barrier();
	}
	FT_RET(fi_close(&node->cntr[FT_WRITE]->fid), -FI_EBUSY);
	ft_expect_long_rma(node);
}

FT_TEST(cntr, late_binding_enables_a_direction, .on = FT_ANY)
{
	struct ft_node *node = ft_open(&(struct ft_setup){ .no_cq = true, .disabled = true });
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct xfer *send, *recv;

	bind_late(node, FT_READ, FI_READ);
	FT_OK(fi_enable(node->ep));
	ft_connect(node);
	FT_RET(fi_inject(node->ep, NULL, 0, node->peer[1]), -FI_ENOCQ);
	FT_RET(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_ENOCQ);

	bind_late(node, FT_SEND, FI_SEND);
	FT_OK(fi_cq_open(node->domain, &attr, &node->cq, NULL));
	FT_OK(fi_ep_bind(node->ep, &node->cq->fid, FI_RECV));
	send = SEND(node, .len = SMALL);
	recv = RECV(node, .len = SMALL);
	FT_AT(reaches(node->cntr[FT_SEND], 0, 1, 0));
	RECEIVED(recv, send);
	ft_expect_path(node, "eager");
}

FT_TEST(cntr, has_no_operation_flags, .on = FT_SELF)
{
	struct fid *cntr = &counting(0)->cntr[FT_SEND]->fid;
	uint64_t flags = FI_COMPLETION;

	FT_RET(fi_control(cntr, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
	FT_OK(fi_control(cntr, FI_GETOPSFLAG, &flags));
	FT_EQ(flags, 0);
	FT_OK(fi_control(cntr, FI_SETOPSFLAG, &flags));
}
