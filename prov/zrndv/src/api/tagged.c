/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of fi_tagged(3). Each checks its arguments, and then ends in zrndv_send or
 * zrndv_receive (api/data.h). The vector calls are written in terms of fi_tsendmsg and fi_trecvmsg.
 */
#include "api/data.h"

#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

static ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			   uint64_t tag, uint64_t ignore, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return zrndv_submit_recv(ep, (struct zrndv_recv){ FI_TAGGED | FI_RECV,
							  ep->rx.ctx.op_flags & FI_COMPLETION, from,
							  context, tag, ignore,
							  ZRNDV_BUFFER(buf, len), &desc });
}

/* FI_MULTI_RECV if that applies to the endpoint's tagged receives, and otherwise 0. */
static uint64_t multi_recv_flag(const struct zrndv_ep *ep)
{
	return ep->rx.ctx.caps & ZRNDV_TAGGED_MULTI_RECV ? FI_MULTI_RECV : 0;
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);
	/* FI_DISCARD needs exactly one of FI_PEEK and FI_CLAIM, to say which message it means. */
	bool bad_discard =
		(flags & PROBE_FLAGS) == FI_DISCARD || (flags & PROBE_FLAGS) == PROBE_FLAGS;
	/* A peek or a discard stores no data, so its buffers are ignored and may be anything. */
	size_t count = flags & (FI_PEEK | FI_DISCARD) ? 0 : msg->iov_count;
	struct zrndv_span in;
	int err = zrndv_span_of(FI_TAGGED | FI_RECV, msg->msg_iov, count, &in);

	if (!err && bad_discard)
		err = zrndv_refuse(-FI_EBADFLAGS,
				   "fi_trecvmsg: FI_DISCARD needs either FI_PEEK or FI_CLAIM");
	if (!err && flags & FI_MULTI_RECV && (flags & PROBE_FLAGS || count != 1))
		err = zrndv_refuse(flags & PROBE_FLAGS ? -FI_EBADFLAGS : -FI_EINVAL,
				   "fi_trecvmsg: FI_MULTI_RECV takes one iovec, and is no probe");
	err = err ? err :
		    zrndv_rx_flags(ep, FI_TAGGED | FI_RECV, &flags,
				   PROBE_FLAGS | multi_recv_flag(ep));
	if (err)
		return zrndv_post_refuse(ep, err);
	return zrndv_submit_recv(ep, (struct zrndv_recv){ FI_TAGGED | FI_RECV, flags, msg->addr,
							  msg->context, msg->tag, msg->ignore, in,
							  msg->desc });
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	struct fi_msg_tagged msg = { iov, desc, count, from, tag, ignore, context, 0 };
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return tagged_recvmsg(fid, &msg,
			      ep->rx.ctx.op_flags & (FI_COMPLETION | multi_recv_flag(ep)));
}

static ssize_t tagged_recv_multi(struct fid_ep *fid, void *buf, size_t len, void *desc,
				 fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	return tagged_recvv(fid, &(struct iovec){ buf, len }, &desc, 1, from, tag, ignore, context);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			   fi_addr_t dest, uint64_t tag, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return zrndv_submit_send(ep, FI_TAGGED, ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS,
				 ZRNDV_BUFFER(buf, len), &desc, dest, tag, 0, context);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t dest, uint64_t tag, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return zrndv_submit_send(ep, FI_TAGGED,
				 (ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS) | FI_REMOTE_CQ_DATA,
				 ZRNDV_BUFFER(buf, len), &desc, dest, tag, data, context);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest,
			     uint64_t tag)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return zrndv_submit_send(ep, FI_TAGGED, zrndv_inject_flags(ep), ZRNDV_BUFFER(buf, len),
				 NULL, dest, tag, 0, NULL);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
				 fi_addr_t dest, uint64_t tag)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return zrndv_submit_send(ep, FI_TAGGED, zrndv_inject_flags(ep) | FI_REMOTE_CQ_DATA,
				 ZRNDV_BUFFER(buf, len), NULL, dest, tag, data, NULL);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);
	struct zrndv_span out;
	int err = zrndv_span_of(FI_TAGGED | FI_SEND, msg->msg_iov, msg->iov_count, &out);

	err = err ? err : zrndv_tx_flags(ep, FI_TAGGED | FI_SEND, &flags);
	return err ? zrndv_post_refuse(ep, err) :
		     zrndv_submit_send(ep, FI_TAGGED, flags, out, msg->desc, msg->addr, msg->tag,
				       msg->data, msg->context);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t dest, uint64_t tag, void *context)
{
	struct fi_msg_tagged msg = { iov, desc, count, dest, tag, 0, context, 0 };

	return tagged_sendmsg(fid, &msg, zrndv_ep_of(&fid->fid)->tx.ctx.op_flags);
}

#define TAGGED_OPS(plain_recv) \
	{ \
		.size = sizeof(struct fi_ops_tagged), .recv = (plain_recv), .recvv = tagged_recvv, \
		.recvmsg = tagged_recvmsg, .send = tagged_send, .sendv = tagged_sendv, \
		.sendmsg = tagged_sendmsg, .inject = tagged_inject, .senddata = tagged_senddata, \
		.injectdata = tagged_injectdata \
	}

struct fi_ops_tagged zrndv_tagged_ops = TAGGED_OPS(tagged_recv);
/* FI_TAGGED_MULTI_RECV has a table of its own, so that the usual fi_trecv need not test for it. */
struct fi_ops_tagged zrndv_tagged_multi_ops = TAGGED_OPS(tagged_recv_multi);
