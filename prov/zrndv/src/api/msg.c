/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of fi_msg(3). Each checks its arguments, and then ends in zrndv_send or zrndv_receive
 * (api/data.h). The vector calls are written in terms of fi_sendmsg and fi_recvmsg.
 */
#include "api/data.h"

static ssize_t recv_span(struct zrndv_ep *ep, uint64_t flags, struct zrndv_span in, void **desc,
			 fi_addr_t from, void *context)
{
	if (flags & FI_MULTI_RECV && in.count != 1)
		return zrndv_post_refuse(
			ep,
			zrndv_refuse(-FI_EINVAL, "fi_recv: FI_MULTI_RECV takes exactly one iovec"));
	return zrndv_submit_recv(ep, (struct zrndv_recv){ .kind = FI_MSG | FI_RECV,
							  .flags = flags,
							  .from = from,
							  .context = context,
							  .in = in,
							  .desc = desc });
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return recv_span(ep, ep->rx.ctx.op_flags, ZRNDV_BUFFER(buf, len), &desc, from, context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);
	struct zrndv_span in;
	int err = zrndv_span_of(FI_MSG | FI_RECV, msg->msg_iov, msg->iov_count, &in);

	err = err ? err : zrndv_rx_flags(ep, FI_MSG | FI_RECV, &flags, FI_MULTI_RECV);
	return err ? zrndv_post_refuse(ep, err) :
		     recv_span(ep, flags, in, msg->desc, msg->addr, msg->context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t from, void *context)
{
	return msg_recvmsg(fid, &(struct fi_msg){ iov, desc, count, from, context, 0 },
			   zrndv_ep_of(&fid->fid)->rx.ctx.op_flags);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc, fi_addr_t dest,
			void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return zrndv_submit_send(ep, FI_MSG, ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS,
				 ZRNDV_BUFFER(buf, len), &desc, dest, 0, 0, context);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t dest, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return zrndv_submit_send(ep, FI_MSG,
				 (ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS) | FI_REMOTE_CQ_DATA,
				 ZRNDV_BUFFER(buf, len), &desc, dest, 0, data, context);
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return zrndv_submit_send(ep, FI_MSG, zrndv_inject_flags(ep), ZRNDV_BUFFER(buf, len), NULL,
				 dest, 0, 0, NULL);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t dest)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return zrndv_submit_send(ep, FI_MSG, zrndv_inject_flags(ep) | FI_REMOTE_CQ_DATA,
				 ZRNDV_BUFFER(buf, len), NULL, dest, 0, data, NULL);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);
	struct zrndv_span out;
	int err = zrndv_span_of(FI_MSG | FI_SEND, msg->msg_iov, msg->iov_count, &out);

	err = err ? err : zrndv_tx_flags(ep, FI_MSG | FI_SEND, &flags);
	return err ? zrndv_post_refuse(ep, err) :
		     zrndv_submit_send(ep, FI_MSG, flags, out, msg->desc, msg->addr, 0, msg->data,
				       msg->context);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t dest, void *context)
{
	return msg_sendmsg(fid, &(struct fi_msg){ iov, desc, count, dest, context, 0 },
			   zrndv_ep_of(&fid->fid)->tx.ctx.op_flags);
}

struct fi_ops_msg zrndv_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};
