/* SPDX-License-Identifier: BSD-2-Clause */
/* Triggered operations, and deferred work queues. */
#include <rdma/fi_trigger.h>

#include "harness/shared.h"
#include "harness/xfer.h"

static struct ft_node *start(enum fi_progress progress)
{
	return ft_start(&(struct ft_setup){ .caps = FI_TRIGGER | FI_RMA_EVENT,
					    .counters = true,
					    .wait = FI_WAIT_UNSPEC,
					    .threading = FI_THREAD_SAFE,
					    .progress = progress });
}

static struct fid_cntr *new_counter(struct ft_node *node)
{
	struct fi_cntr_attr attr = { .events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr *cntr;

	FT_OK(fi_cntr_open(node->domain, &attr, &cntr, NULL));
	return cntr;
}

static struct ft_op *when(struct ft_op *op, struct fid_cntr *cntr, size_t threshold)
{
	struct fi_triggered_context context = { FI_TRIGGER_THRESHOLD,
						{ .threshold = { cntr, threshold } } };

	return memcpy(op, &context, sizeof(context));
}

static struct xfer *post_when(struct xfer *xfer, struct fid_cntr *cntr, size_t threshold)
{
	when(&xfer->op, cntr, threshold);
	return xfer_post(xfer);
}

#define WHEN(cntr, threshold, node, kind, ...) \
	FT_AT(post_when(XFER(node, kind, .flags = FI_TRIGGER, __VA_ARGS__), cntr, threshold))

FT_TEST(trigger, buffers_are_read_only_at_the_threshold, .on = FT_ANY)
{
	struct ft_node *node = start(0);
	struct fid_cntr *cntr = new_counter(node);
	void *window = xfer_window(node, LARGE);

	EACH_CLASS(len) {
		struct xfer *send = WHEN(cntr, 2, node, XFER_SEND, .len = len, .tagged = len % 2);
		struct xfer *recv = WHEN(cntr, 3, node, XFER_RECV, .len = len, .tagged = len % 2);
		struct xfer *write = WHEN(cntr, 3, node, XFER_WRITE, .len = len, .key = KEY);
		struct xfer *read = WHEN(cntr, 4, node, XFER_READ, .len = len, .key = KEY);

		FT_OK(fi_cntr_add(cntr, 1));
		FT_OK(fi_cntr_adderr(cntr, 5));
		PENDING(send);
		send->seed = write->seed = len;
		if (send->mine) {
			ft_vec_fill(&send->vec, len);
			ft_vec_fill(&write->vec, len);
		}
		FT_OK(fi_cntr_add(cntr, 2));
		DELIVERED(send, recv);
		DONE(write);
		ft_barrier();
		if (ft_is(1))
			ft_verify(window, len, len);
		FT_TRUE(!read->op.done);
		FT_OK(fi_cntr_set(cntr, 4));
		READ_AS(read, len);
		FT_OK(fi_cntr_set(cntr, 0));
	}
	ft_expect_rendezvous(node);
	FT_OK(fi_close(&cntr->fid));
}

FT_TEST(trigger, order_is_by_threshold_and_then_by_posting, .on = FT_ANY)
{
	enum { COUNT = 60, THRESHOLDS = 7 };
	struct ft_node *node = start(0);
	struct fid_cntr *cntr = new_counter(node);
	struct xfer *send[COUNT];

	for (size_t i = 0; i < COUNT; i++)
		send[i] = WHEN(cntr, 1 + i * 3 % THRESHOLDS, node, XFER_SEND, .len = SMALL);
	FT_OK(fi_cntr_add(cntr, THRESHOLDS));
	for (size_t threshold = 0; threshold < THRESHOLDS; threshold++)
		for (size_t i = 0; i < COUNT; i++)
			if (i * 3 % THRESHOLDS == threshold)
				DELIVERED(send[i], RECV(node, .len = SMALL));
	/* One whose threshold has been reached starts at once, and FI_INJECT copies at once. */
	send[0] = WHEN(cntr, 0, node, XFER_SEND, .len = SMALL);
	DELIVERED(send[0], RECV(node, .len = SMALL));
	send[0] = post_when(XFER(node, XFER_SEND, .len = SMALL, .flags = FI_TRIGGER | FI_INJECT),
			    cntr, 100);
	FT_OK(fi_cntr_set(cntr, 100));
	DELIVERED(send[0], RECV(node, .len = SMALL));
	ft_expect_path(node, "eager");
	FT_OK(fi_close(&cntr->fid));
}

/* Rank 1 sends back what it receives, with no call of its own in between. */
static void relay(struct ft_node *node, bool computes)
{
	void *buf = ft_alloc(LARGE);
	struct ft_op in = { 0 }, out = { 0 };
	struct xfer *send, *recv;
	struct fid_ep *alias = NULL;

	if (ft_is(1)) {
		FT_OK(fi_ep_alias(node->ep, &alias, FI_TRANSMIT | FI_TRIGGER));
		FT_POST(fi_recv(node->ep, buf, LARGE, NULL, FI_ADDR_UNSPEC, &in));
		FT_POST(fi_send(alias, buf, LARGE, NULL, node->peer[0],
				when(&out, node->cntr[FT_RECV], 1)));
		FT_OK(fi_close(&alias->fid));
	}
	ft_barrier();
	send = SEND(node, .len = LARGE);
	recv = RECV(node, .from = 1, .len = LARGE);
	RECEIVED(recv, (&(struct xfer){ .from = 1, .len = LARGE, .seed = send->seed }));
	DONE(send);
	if (computes)
		ft_barrier_idle();
	if (ft_is(1))
		ft_done(&out);
	ft_expect_rendezvous(node);
}

FT_TEST(trigger, a_receive_triggers_a_send)
{
	relay(start(0), false);
}

FT_TEST(trigger, automatic_progress_starts_it)
{
	relay(start(FI_PROGRESS_AUTO), true);
}

/* The harness reads only the members' CQs, and never the counter. */
FT_TEST(trigger, polling_a_member_starts_a_shared_receive, .on = FT_ANY)
{
	struct ft_sharing *sharing =
		ft_sharing_start(&(struct ft_setup){ .caps = FI_TRIGGER, .counters = true });
	struct ft_node *first = sharing->member[0];
	struct xfer *second = WHEN(first->cntr[FT_RECV], 1, &sharing->srx, XFER_RECV, .len = SMALL);
	struct xfer *recv = RECV(&sharing->srx, .len = SMALL);

	DELIVERED(SEND(first, .len = SMALL), recv);
	DELIVERED(SEND(first, .len = SMALL), second);
	ft_expect_path(first, "eager");
	ft_sharing_close(sharing);
}

FT_TEST(trigger, atomics, .on = FT_ANY)
{
	struct ft_node *node = start(0);
	struct fid_cntr *cntr = new_counter(node);
	uint64_t *word = xfer_window(node, 8), operand = 0, compare = 0, before[2];
	struct ft_op ops[3] = { 0 };
	fi_addr_t peer = node->peer[1];
	struct fid_ep *ep = NULL;

	*word = 0;
	ft_barrier();
	FT_OK(fi_ep_alias(node->ep, &ep, FI_TRANSMIT | FI_TRIGGER));
	if (ft_is(0)) {
		FT_POST(fi_compare_atomic(ep, &operand, 1, NULL, &compare, NULL, &before[1], NULL,
					  peer, 0, KEY, FI_UINT64, FI_CSWAP,
					  when(&ops[2], cntr, 3)));
		FT_POST(fi_fetch_atomic(ep, &operand, 1, NULL, &before[0], NULL, peer, 0, KEY,
					FI_UINT64, FI_SUM, when(&ops[1], cntr, 2)));
		FT_POST(fi_atomic(ep, &operand, 1, NULL, peer, 0, KEY, FI_UINT64, FI_SUM,
				  when(&ops[0], cntr, 1)));
		operand = 5;
		compare = 10;
		FT_OK(fi_cntr_add(cntr, 3));
		for (int i = 0; i < 3; i++)
			ft_done(&ops[i]);
		FT_EQ(before[0], 5);
		FT_EQ(before[1], 10);
	}
	ft_barrier();
	FT_EQ(*word, ft_is(1) ? 5 : 0);
	ft_expect_path(node, "atomic");
	FT_OK(fi_close(&ep->fid));
	FT_OK(fi_close(&cntr->fid));
}

FT_TEST(trigger, cancel_close_and_bad_input, .on = FT_SELF)
{
	struct ft_node *node = start(0), *stranger = start(0);
	struct fid_cntr *cntr = new_counter(node);
	struct xfer *send = WHEN(cntr, 1, node, XFER_SEND, .len = SMALL);
	struct xfer *recv = WHEN(cntr, 1, node, XFER_RECV, .len = SMALL);
	struct ft_op op = { 0 };
	struct fi_msg msg = { .addr = node->peer[0] };

	FT_OK(fi_cancel(&node->ep->fid, &send->op));
	FT_OK(fi_cancel(&node->ep->fid, &recv->op));
	FAILED(send, FI_ECANCELED);
	FAILED(recv, FI_ECANCELED);

	FT_RET(fi_sendmsg(node->ep, &msg, FI_TRIGGER), -FI_EINVAL);
	msg.context = when(&op, NULL, 1);
	FT_RET(fi_sendmsg(node->ep, &msg, FI_TRIGGER), -FI_EINVAL);
	when(&op, stranger->cntr[FT_SEND], 1);
	FT_RET(fi_recvmsg(node->ep, &msg, FI_TRIGGER), -FI_EINVAL);
	when(&op, cntr, 1);
	msg.addr = 77;
	FT_RET(fi_sendmsg(node->ep, &msg, FI_TRIGGER), -FI_EINVAL);
	msg.addr = node->peer[0];
	((struct fi_triggered_context *)&op)->event_type = FI_TRIGGER_XPU;
	FT_RET(fi_sendmsg(node->ep, &msg, FI_TRIGGER), -FI_ENOSYS);

	/* Its address is removed while it waits. */
	send = WHEN(cntr, 1, node, XFER_SEND, .len = SMALL);
	FT_OK(fi_av_remove(node->av, node->peer, 1, 0));
	FT_OK(fi_cntr_add(cntr, 1));
	FAILED(send, FI_EINVAL);

	WHEN(cntr, 2, node, XFER_RECV, .len = SMALL);
	FT_RET(fi_close(&cntr->fid), -FI_EBUSY);
	FT_OK(fi_close(&node->ep->fid));
	node->ep = NULL;
	FT_OK(fi_cntr_add(cntr, 1));
	FT_OK(fi_close(&cntr->fid));
}

/* One piece of deferred work, with room for any operation on one buffer. */
struct work {
	struct fi_deferred_work work;
	union {
		struct fi_op_msg msg;
		struct fi_op_tagged tagged;
		struct fi_op_rma rma;
		struct fi_op_compare_atomic atomic;
		struct fi_op_cntr cntr;
	};
	struct iovec iov;
	struct fi_rma_iov range;
	struct ft_op op;
};

static struct work *new_work(enum fi_op_type type, struct fid_cntr *trigger, uint64_t threshold,
			     struct fid_cntr *completion)
{
	struct work *work = ft_zeroed(sizeof(*work));

	work->work = (struct fi_deferred_work){ .threshold = threshold,
						.triggering_cntr = trigger,
						.completion_cntr = completion,
						.op_type = type,
						.op.msg = &work->msg };
	return work;
}

static int submit(struct ft_node *node, int command, struct work *work)
{
	return fi_control(&node->domain->fid, command, work);
}

static struct work *transfer(struct work *work, struct ft_node *node, void *buf, size_t len,
			     uint64_t flags)
{
	enum fi_op_type type = work->work.op_type;
	fi_addr_t peer = node->peer[type == FI_OP_RECV || type == FI_OP_TRECV ? 0 : 1];

	work->iov = (struct iovec){ buf, len };
	work->range = (struct fi_rma_iov){ 0, len, KEY };
	if (type == FI_OP_RECV || type == FI_OP_SEND)
		work->msg = (struct fi_op_msg){ node->ep,
						{ &work->iov, NULL, 1, peer, &work->op, 0 },
						flags };
	else if (type == FI_OP_TRECV || type == FI_OP_TSEND)
		work->tagged = (struct fi_op_tagged){
			node->ep, { &work->iov, NULL, 1, peer, 7, 0, &work->op, 0 }, flags
		};
	else
		work->rma = (struct fi_op_rma){ node->ep,
						{ &work->iov, NULL, 1, peer, &work->range, 1,
						  &work->op, 0 },
						flags };
	FT_OK(submit(node, FI_QUEUE_WORK, work));
	return work;
}

static struct work *change(struct work *work, struct ft_node *node, struct fid_cntr *cntr,
			   uint64_t value)
{
	work->cntr = (struct fi_op_cntr){ cntr, value };
	FT_OK(submit(node, FI_QUEUE_WORK, work));
	return work;
}

/* Each step waits for the one before it, on the one counter by which the program follows them. */
FT_TEST(deferred, a_chain_reports_only_to_its_counter, .on = FT_ANY)
{
	struct ft_node *node = start(0);
	struct fid_cntr *sent = new_counter(node), *got = new_counter(node);

	xfer_window(node, LARGE);
	EACH_CLASS(len) {
		void *out = ft_pattern(len, len), *back = ft_alloc(len);
		void *in[2] = { ft_alloc(len), ft_alloc(len) };

		if (ft_is(1)) {
			transfer(new_work(FI_OP_TRECV, got, 1, got), node, in[1], len, 0);
			transfer(new_work(FI_OP_RECV, got, 0, got), node, in[0], len, 0);
		}
		ft_barrier();
		if (ft_is(0)) {
			transfer(new_work(FI_OP_TSEND, sent, 4, sent), node, back, len, 0);
			transfer(new_work(FI_OP_SEND, sent, 3, sent), node, back, len, 0);
			transfer(new_work(FI_OP_READ, sent, 2, sent), node, back, len, 0);
			transfer(new_work(FI_OP_WRITE, sent, 1, sent), node, out, len, 0);
			FT_OK(fi_cntr_add(sent, 1));
			FT_OK(fi_cntr_wait(sent, 5, -1));
		}
		if (ft_is(1)) {
			FT_OK(fi_cntr_wait(got, 2, -1));
			ft_verify(in[0], len, len);
			ft_verify(in[1], len, len);
		}
		ft_barrier();
		FT_OK(fi_cntr_set(sent, 0));
		FT_OK(fi_cntr_set(got, 0));
	}
	FT_RET(fi_cq_read(node->cq, &(struct fi_cq_tagged_entry){ 0 }, 1), -FI_EAGAIN);
	for (int i = FT_SEND; i <= FT_WRITE; i++)
		FT_EQ(fi_cntr_read(node->cntr[i]), 0);
	ft_expect_rendezvous(node);
	FT_OK(fi_close(&sent->fid));
	FT_OK(fi_close(&got->fid));
}

FT_TEST(deferred, completions_on_request_and_errors, .on = FT_ANY)
{
	struct ft_node *node = start(0);
	struct fid_cntr *cntr = new_counter(node);
	struct work *refused, *send;
	struct xfer *recv = RECV(node, .len = SMALL);

	if (ft_is(0)) {
		/* No region has the key, and deferred work counts that error towards its threshold.
		 */
		send = transfer(new_work(FI_OP_SEND, cntr, 1, cntr), node, ft_pattern(SMALL, 4),
				SMALL, FI_COMPLETION);
		refused = transfer(new_work(FI_OP_WRITE, cntr, 0, cntr), node, ft_alloc(8), 8, 0);
		ft_failed(&refused->op, FI_EKEYREJECTED);
		ft_done(&send->op);
		FT_EQ(fi_cntr_read(cntr), 1);
		FT_EQ(fi_cntr_readerr(cntr), 1);
		FT_EQ(fi_cntr_read(node->cntr[FT_SEND]), 1);
		FT_EQ(fi_cntr_readerr(node->cntr[FT_WRITE]), 0);
	}
	RECEIVED(recv, (&(struct xfer){ .len = SMALL, .seed = 4 }));
	FT_OK(fi_close(&cntr->fid));
}

FT_TEST(deferred, atomics, .on = FT_ANY)
{
	struct ft_node *node = start(0);
	struct fid_cntr *cntr = new_counter(node);
	uint64_t *word = xfer_window(node, 8), operand = 0, compare = 0, before[2];
	struct fi_ioc operands = { &operand, 1 }, compares = { &compare, 1 };
	struct fi_ioc results[2] = { { &before[0], 1 }, { &before[1], 1 } };
	struct fi_msg_atomic sum = {
		&operands, NULL,      1,      node->peer[1], &(struct fi_rma_ioc){ 0, 1, KEY },
		1,	   FI_UINT64, FI_SUM, NULL,	     0
	};
	struct fi_op_atomic base = { node->ep, sum, 0 };
	struct fi_op_fetch_atomic fetch = { node->ep, sum, { &results[0], NULL, 1 }, 0 };
	struct fi_op_compare_atomic swap = {
		node->ep, sum, { &results[1], NULL, 1 }, { &compares, NULL, 1 }, 0
	};
	void *ops[3] = { &base, &fetch, &swap };

	*word = 0;
	swap.msg.op = FI_CSWAP;
	ft_barrier();
	for (unsigned int i = 0; ft_is(0) && i < 3; i++) {
		struct work *work = new_work(FI_OP_ATOMIC + i, cntr, 1 + i, cntr);

		work->work.op.atomic = ops[i];
		FT_OK(submit(node, FI_QUEUE_WORK, work));
	}
	if (ft_is(0)) {
		operand = 5;
		compare = 10;
		FT_OK(fi_cntr_add(cntr, 1));
		FT_OK(fi_cntr_wait(cntr, 4, -1));
		FT_EQ(before[0], 5);
		FT_EQ(before[1], 10);
	}
	ft_barrier();
	FT_EQ(*word, ft_is(1) ? 5 : 0);
	ft_expect_path(node, "atomic");
	FT_OK(fi_close(&cntr->fid));
}

/* Waiting on the last counter alone must drive the endpoint that increments the first. */
FT_TEST(deferred, counters_change_one_another, .on = FT_ANY)
{
	size_t steps = ft_scale(50000, 2000);
	struct ft_node *node = start(0);
	struct fid_cntr *ping = new_counter(node), *pong = new_counter(node);
	struct xfer *recv = RECV(node, .len = SMALL);
	struct work *work = new_work(FI_OP_CNTR_ADD, NULL, 0, NULL);

	change(new_work(FI_OP_CNTR_SET, node->cntr[FT_RECV], 1, NULL), node, ping, 1);
	/* The arguments are copied, so one structure serves a chain far deeper than any stack. */
	for (size_t i = 2 * steps; i > 0; i--) {
		work->work.triggering_cntr = i % 2 ? ping : pong;
		work->work.threshold = (i + 1) / 2;
		change(work, node, i % 2 ? pong : ping, 1);
	}
	FT_EQ(fi_cntr_read(pong), 0);
	ft_barrier_idle();
	struct xfer *send = SEND(node, .len = SMALL);

	if (ft_is(1))
		FT_OK(fi_cntr_wait(ping, steps + 1, -1));
	DELIVERED(send, recv);
	FT_EQ(fi_cntr_read(pong), ft_is(1) ? steps : 0);
	FT_OK(submit(node, FI_FLUSH_WORK, NULL));
	FT_OK(fi_close(&ping->fid));
	FT_OK(fi_close(&pong->fid));
}

FT_TEST(deferred, cancel_flush_and_bad_input, .on = FT_SELF)
{
	struct ft_node *node = start(0), *plain = ft_start(&(struct ft_setup){ .sibling = node });
	struct fid_cntr *a = new_counter(node), *b = new_counter(node), *sum = new_counter(node);
	struct work *cancelled = change(new_work(FI_OP_CNTR_ADD, a, 1, NULL), node, sum, 1);
	struct work *done = change(new_work(FI_OP_CNTR_ADD, a, 1, NULL), node, sum, 10), *bad;
	struct work *flushed = transfer(new_work(FI_OP_SEND, b, 1, sum), node, NULL, 0, 0);

	change(new_work(FI_OP_CNTR_ADD, b, 1, NULL), node, sum, 100);
	FT_RET(fi_close(&sum->fid), -FI_EBUSY);
	FT_OK(submit(node, FI_CANCEL_WORK, cancelled));
	FT_RET(submit(node, FI_CANCEL_WORK, cancelled), -FI_ENOENT);
	FT_OK(submit(node, FI_FLUSH_WORK, flushed));
	FT_OK(fi_cntr_add(a, 1));
	FT_OK(fi_cntr_add(b, 1));
	FT_RET(submit(node, FI_CANCEL_WORK, done), -FI_ENOENT);
	FT_EQ(fi_cntr_read(sum), 10);
	FT_EQ(ft_path_ops(node, NULL, NULL), 0);

	FT_RET(submit(node, FI_QUEUE_WORK, NULL), -FI_EINVAL);
	FT_RET(submit(node, FI_QUEUE_WORK, new_work(FI_OP_SEND, NULL, 1, NULL)), -FI_EINVAL);
	FT_RET(submit(node, FI_QUEUE_WORK, new_work(FI_OP_SEND, a, 1, NULL)), -FI_EINVAL);
	FT_RET(submit(node, FI_QUEUE_WORK, new_work(FI_OP_CNTR_ADD + 1, a, 1, NULL)), -FI_ENOSYS);
	done->work.completion_cntr = sum;
	FT_RET(submit(node, FI_QUEUE_WORK, done), -FI_EINVAL);
	bad = new_work(FI_OP_RECV, a, 9, NULL);
	bad->msg = (struct fi_op_msg){ node->ep,
				       { &bad->iov, NULL, 1, FI_ADDR_UNSPEC, NULL, 0 },
				       FI_MULTI_RECV };
	FT_RET(submit(node, FI_QUEUE_WORK, bad), -FI_ENOSYS);
	bad->msg.ep = plain->ep;
	bad->msg.flags = 0;
	FT_RET(submit(node, FI_QUEUE_WORK, bad), -FI_EBADFLAGS);

	/* Closing the endpoint drops work that has started too, and counts nothing. */
	transfer(new_work(FI_OP_RECV, a, 0, sum), node, NULL, 0, 0);
	FT_OK(fi_close(&node->ep->fid));
	node->ep = NULL;
	FT_EQ(fi_cntr_readerr(sum), 0);
	FT_OK(fi_close(&a->fid));
	FT_OK(fi_close(&b->fid));
	FT_OK(fi_close(&sum->fid));
}

FT_TEST(deferred, a_shared_receive_outlasts_the_member_that_posted_it, .on = FT_ANY)
{
	struct ft_sharing *sharing = ft_sharing_start(&(struct ft_setup){ .caps = FI_TRIGGER });
	struct ft_node *first = sharing->member[0];
	struct fid_cntr *cntr = new_counter(first);
	void *buf = ft_alloc(MEDIUM);
	struct xfer *send;

	sharing->member[1]->peer[0] = first->peer[0];
	if (ft_is(1))
		transfer(new_work(FI_OP_RECV, cntr, 0, cntr), sharing->member[1], buf, MEDIUM, 0);
	ft_close(sharing->member[1]);
	sharing->member[1] = NULL;
	ft_barrier();
	send = SEND(first, .len = MEDIUM, .seed = 8);
	if (ft_is(1)) {
		FT_OK(fi_cntr_wait(cntr, 1, -1));
		ft_verify(buf, MEDIUM, 8);
	}
	DONE(send);
	ft_expect_path(first, "eager");
	FT_OK(fi_close(&cntr->fid));
	ft_sharing_close(sharing);
}

FT_TEST(deferred, a_counter_drives_a_member_that_joins_later, .on = FT_SHM | FT_TCP)
{
	struct ft_sharing *sharing = ft_sharing_start(&(struct ft_setup){ .caps = FI_TRIGGER });
	struct ft_node *first = sharing->member[0], *late;
	struct fid_cntr *start = new_counter(first), *done = new_counter(first);
	void *buf = ft_alloc(MEDIUM);
	struct xfer *send;

	if (ft_is(1))
		transfer(new_work(FI_OP_RECV, start, 0, done), first, buf, MEDIUM, 0);
	late = ft_open(&(struct ft_setup){ .sibling = first, .share_av = true, .disabled = true });
	FT_OK(fi_ep_bind(late->ep, &sharing->srx.ep->fid, 0));
	FT_OK(fi_enable(late->ep));
	ft_connect(late);
	ft_barrier_idle();
	send = SEND(first, .len = MEDIUM, .seed = 8, .addr = &late->peer[1]);
	if (ft_is(1)) {
		FT_OK(fi_cntr_wait(done, 1, -1));
		ft_verify(buf, MEDIUM, 8);
	}
	DONE(send);
	ft_expect_path(ft_is(1) ? late : first, "eager");
	ft_barrier();
	ft_close(late);
	FT_OK(fi_close(&start->fid));
	FT_OK(fi_close(&done->fid));
	ft_sharing_close(sharing);
}

FT_TEST(deferred, counters_keep_one_lock_with_no_endpoint, .on = FT_SELF)
{
	struct ft_node *node = start(0);
	struct fid_cntr *a = new_counter(node), *b = new_counter(node), *c = new_counter(node);

	change(new_work(FI_OP_CNTR_ADD, a, 1, NULL), node, b, 2);
	FT_OK(fi_close(&node->ep->fid));
	node->ep = NULL;
	change(new_work(FI_OP_CNTR_ADD, b, 2, NULL), node, c, 3);
	FT_OK(fi_cntr_add(a, 1));
	FT_EQ(fi_cntr_read(c), 3);
	FT_OK(fi_close(&a->fid));
	FT_OK(fi_close(&b->fid));
	FT_OK(fi_close(&c->fid));
}
