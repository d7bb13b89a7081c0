/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns a `struct xfer` into the libfabric call of its form, and checks its completion and data. */
#include "harness/xfer.h"

#include <string.h>
#include <sys/param.h>

enum { SPOILT = 0xee };

static const double a_while = 0.02;

const size_t xfer_classes[3] = { SMALL, MEDIUM, LARGE };

size_t xfer_size(size_t index)
{
	static const size_t edges[] = { 1,    8,     24,    48,	   64,	   256,	   1024,
					4096, 16384, 32768, 65536, 262144, 524288, 1048576 };

	if (index / 3 >= FT_COUNT(edges))
		return SIZE_MAX;
	return edges[index / 3] + index % 3 - 1;
}

static bool injected(const struct xfer *xfer)
{
	return xfer->form == INJECT || xfer->form == INJECT_DATA;
}

static bool has_data(const struct xfer *xfer)
{
	return xfer->form == WITH_DATA || xfer->form == INJECT_DATA ||
	       xfer->flags & FI_REMOTE_CQ_DATA;
}

struct xfer *xfer_new(struct ft_node *node, const struct xfer *plan)
{
	static _Thread_local uint64_t serial = UINT64_C(1) << 32;
	struct xfer *xfer = memcpy(ft_alloc(sizeof(*xfer)), plan, sizeof(*xfer));
	uint64_t cuts = ++serial * ft_opt.seed;

	if (!xfer->from && !xfer->to)
		xfer->to = 1;
	if (!xfer->seed)
		xfer->seed = serial;
	if (!xfer->pieces)
		xfer->pieces = xfer->form == VECTOR || xfer->form == MESSAGE ? FT_IOV_MAX : 1;
	if (xfer->flags)
		xfer->form = MESSAGE;
	xfer->node = node;
	xfer->mine = ft_is(xfer->kind == XFER_RECV ? xfer->to : xfer->from);
	if (!xfer->mine)
		return xfer;
	xfer->vec = ft_vec_cut(xfer->len, xfer->pieces, &cuts);
	if (xfer->kind == XFER_SEND || xfer->kind == XFER_WRITE)
		ft_vec_fill(&xfer->vec, xfer->seed);
	return xfer;
}

static void spoil(const struct xfer *xfer)
{
	memset(xfer->vec.block, SPOILT, xfer->vec.block_len);
}

void xfer_free(struct xfer *xfer)
{
	if (xfer->mine) {
		spoil(xfer);
		ft_free(xfer->vec.block);
	}
	ft_free(xfer);
}

/* What every form of every call takes its arguments from. */
struct call {
	struct fid_ep *ep;
	struct iovec iov[FT_IOV_MAX];
	struct fi_rma_iov target;
	struct fi_msg plain;
	struct fi_msg_tagged tagged;
	struct fi_msg_rma rma;
	void *buf;
	fi_addr_t addr;
};

static ssize_t call_send(struct xfer *x, const struct call *c)
{
	switch (x->form) {
	case PLAIN:
		return fi_send(c->ep, c->buf, x->len, NULL, c->addr, &x->op);
	case VECTOR:
		return fi_sendv(c->ep, c->iov, NULL, x->pieces, c->addr, &x->op);
	case MESSAGE:
		return fi_sendmsg(c->ep, &c->plain, x->flags);
	case WITH_DATA:
		return fi_senddata(c->ep, c->buf, x->len, NULL, x->data, c->addr, &x->op);
	case INJECT:
		return fi_inject(c->ep, c->buf, x->len, c->addr);
	default:
		return fi_injectdata(c->ep, c->buf, x->len, x->data, c->addr);
	}
}

static ssize_t call_tsend(struct xfer *x, const struct call *c)
{
	if (x->form == PLAIN)
		return fi_tsend(c->ep, c->buf, x->len, NULL, c->addr, x->tag, &x->op);
	if (x->form == VECTOR)
		return fi_tsendv(c->ep, c->iov, NULL, x->pieces, c->addr, x->tag, &x->op);
	if (x->form == MESSAGE)
		return fi_tsendmsg(c->ep, &c->tagged, x->flags);
	if (x->form == WITH_DATA)
		return fi_tsenddata(c->ep, c->buf, x->len, NULL, x->data, c->addr, x->tag, &x->op);
	if (x->form == INJECT)
		return fi_tinject(c->ep, c->buf, x->len, c->addr, x->tag);
	return fi_tinjectdata(c->ep, c->buf, x->len, x->data, c->addr, x->tag);
}

static ssize_t call_recv(struct xfer *x, const struct call *c)
{
	if (x->form == MESSAGE)
		return x->tagged ? fi_trecvmsg(c->ep, &c->tagged, x->flags) :
				   fi_recvmsg(c->ep, &c->plain, x->flags);
	if (!x->tagged)
		return x->form == PLAIN ? fi_recv(c->ep, c->buf, x->len, NULL, c->addr, &x->op) :
					  fi_recvv(c->ep, c->iov, NULL, x->pieces, c->addr, &x->op);
	if (x->form == PLAIN)
		return fi_trecv(c->ep, c->buf, x->len, NULL, c->addr, x->tag, x->ignore, &x->op);
	return fi_trecvv(c->ep, c->iov, NULL, x->pieces, c->addr, x->tag, x->ignore, &x->op);
}

static ssize_t call_write(struct xfer *x, const struct call *c)
{
	uint64_t at = x->offset, key = x->key;

	switch (x->form) {
	case PLAIN:
		return fi_write(c->ep, c->buf, x->len, NULL, c->addr, at, key, &x->op);
	case VECTOR:
		return fi_writev(c->ep, c->iov, NULL, x->pieces, c->addr, at, key, &x->op);
	case MESSAGE:
		return fi_writemsg(c->ep, &c->rma, x->flags);
	case WITH_DATA:
		return fi_writedata(c->ep, c->buf, x->len, NULL, x->data, c->addr, at, key, &x->op);
	case INJECT:
		return fi_inject_write(c->ep, c->buf, x->len, c->addr, at, key);
	default:
		return fi_inject_writedata(c->ep, c->buf, x->len, x->data, c->addr, at, key);
	}
}

static ssize_t call_read(struct xfer *x, const struct call *c)
{
	if (x->form == PLAIN)
		return fi_read(c->ep, c->buf, x->len, NULL, c->addr, x->offset, x->key, &x->op);
	if (x->form == VECTOR)
		return fi_readv(c->ep, c->iov, NULL, x->pieces, c->addr, x->offset, x->key, &x->op);
	return fi_readmsg(c->ep, &c->rma, x->flags);
}

static fi_addr_t address_of(const struct xfer *xfer)
{
	if (xfer->addr)
		return *xfer->addr;
	if (xfer->kind != XFER_RECV)
		return xfer->node->peer[xfer->to];
	return xfer->directed ? xfer->node->peer[xfer->from] : FI_ADDR_UNSPEC;
}

ssize_t xfer_try(struct xfer *x)
{
	struct call c = { .ep = x->node->ep, .buf = x->vec.iov[0].iov_base, .addr = address_of(x) };
	ssize_t ret;

	memcpy(c.iov, x->vec.iov, sizeof(c.iov));
	c.target = (struct fi_rma_iov){ x->offset, x->len, x->key };
	c.plain = (struct fi_msg){ c.iov, NULL, x->pieces, c.addr, &x->op, x->data };
	c.tagged = (struct fi_msg_tagged){ c.iov,  NULL,      x->pieces, c.addr,
					   x->tag, x->ignore, &x->op,	 x->data };
	c.rma = (struct fi_msg_rma){
		c.iov, NULL, x->pieces, c.addr, &c.target, 1, &x->op, x->data
	};
	if (x->kind == XFER_SEND)
		ret = x->tagged ? call_tsend(x, &c) : call_send(x, &c);
	else if (x->kind == XFER_RECV)
		ret = call_recv(x, &c);
	else
		ret = x->kind == XFER_WRITE ? call_write(x, &c) : call_read(x, &c);
	explicit_bzero(&c, sizeof(c));
	return ret;
}

struct xfer *xfer_post(struct xfer *xfer)
{
	ssize_t ret;

	if (!xfer->mine)
		return xfer;
	while ((ret = xfer_try(xfer)) == -FI_EAGAIN)
		ft_drive();
	ft_check_return(ret, 0, "posting");
	if (injected(xfer) || xfer->flags & FI_INJECT)
		spoil(xfer);
	return xfer;
}

static void check_flags(const struct xfer *xfer, uint64_t extra)
{
	static const uint64_t directions[] = { FI_SEND, FI_RECV, FI_RMA | FI_WRITE,
					       FI_RMA | FI_READ };
	uint64_t want = directions[xfer->kind] | extra;

	if (!(want & FI_RMA))
		want |= xfer->tagged ? FI_TAGGED : FI_MSG;
	ft_check_equal(xfer->op.entry.flags & ~FI_CLAIM, want, "the completion's flags");
}

void xfer_check_end(struct xfer *xfer, int err)
{
	if (xfer->mine && !injected(xfer)) {
		ft_op_expect(&xfer->op, err);
		check_flags(xfer, 0);
		if (err && (xfer->kind == XFER_RECV || xfer->kind == XFER_READ))
			ft_vec_check(&xfer->vec, 0, 0);
	}
	xfer_free(xfer);
}

void xfer_check_read(struct xfer *read, uint64_t seed)
{
	if (read->mine) {
		ft_op_expect(&read->op, 0);
		ft_vec_check(&read->vec, read->len, seed);
	}
	xfer_check_end(read, 0);
}

void xfer_check_received(struct xfer *recv, const struct xfer *send)
{
	const struct fi_cq_err_entry *entry = &recv->op.entry;
	size_t placed = MIN(recv->len, send->len);

	if (recv->mine) {
		ft_op_expect(&recv->op, placed < send->len ? FI_ETRUNC : 0);
		check_flags(recv, has_data(send) ? FI_REMOTE_CQ_DATA : 0);
		ft_check_equal(entry->len, placed, "len");
		ft_check_equal(entry->olen, send->len - placed, "olen");
		if (recv->tagged)
			ft_check_equal(entry->tag, send->tag, "the tag");
		if (has_data(send))
			ft_check_equal(entry->data, send->data, "the CQ data");
		if (!entry->err && recv->node->info->caps & FI_SOURCE)
			ft_check_equal(recv->op.source, recv->node->peer[send->from], "the source");
		ft_vec_check(&recv->vec, placed, send->seed);
	}
	xfer_free(recv);
}

void xfer_check_delivered(struct xfer *send, struct xfer *recv)
{
	xfer_check_received(recv, send);
	xfer_check_end(send, 0);
}

void xfer_check_pending(struct xfer *xfer)
{
	ft_barrier_wait(true);
	ft_progress_for(a_while);
	if (xfer->op.done)
		ft_fail("an operation completed too early, with error %d", xfer->op.entry.err);
	ft_barrier_wait(true);
}

void xfer_wait_unexpected(struct ft_node *node, int rank, uint64_t count)
{
	while (ft_is(rank) && ft_event(node, "unexpected") < count)
		ft_drive();
	ft_barrier_wait(true);
}

void *xfer_window(struct ft_node *node, size_t len)
{
	void *buf = ft_alloc(len);

	ft_expose(node, buf, len, REMOTE_ACCESS, KEY);
	ft_barrier_wait(true);
	return buf;
}

void xfer_exchange(struct ft_node *node)
{
	for (int turn = 0; turn < 4; turn++) {
		struct xfer plan = { .from = turn % 2, .len = turn < 2 ? SMALL : LARGE };
		struct xfer *send = xfer_post(xfer_new(node, &plan));

		plan.kind = XFER_RECV;
		xfer_check_delivered(send, xfer_post(xfer_new(node, &plan)));
	}
	if (ft_rank < 2)
		ft_check_path(node, "eager");
}
