/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of fi_rma(3). Each checks its arguments, and describes the read or the write as a
 * struct zrndv_op for api/data.h to post. `direction` is FI_READ or FI_WRITE throughout.
 */
#include "api/data.h"

/* These make no sense for a read, but may be among the endpoint's defaults. */
#define NOT_FOR_READS (FI_INJECT | FI_REMOTE_CQ_DATA)

ZRNDV_INLINE ssize_t post_rma(struct zrndv_ep *ep, uint64_t direction, uint64_t flags,
			      struct zrndv_span local, const struct fi_msg_rma *msg)
{
	bool reads = direction == FI_READ;
	struct zrndv_span none = { 0 };

	return zrndv_submit_if_fits(
		ep, &(struct zrndv_op){ .kind = FI_RMA | direction,
					.flags = reads ? flags & ~NOT_FOR_READS : flags,
					.dest = msg->addr,
					.context = msg->context,
					.data = msg->data,
					.out = reads ? none : local,
					.in = reads ? local : none,
					.desc = msg->desc,
					.range = msg->rma_iov,
					.ranges = msg->rma_iov_count });
}

/* For the calls with one local buffer and one remote range. */
ZRNDV_INLINE ssize_t post_buffer(struct zrndv_ep *ep, uint64_t direction, uint64_t flags,
				 const void *buf, size_t len, void *desc, uint64_t data,
				 fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	struct fi_rma_iov range = { addr, len, key };

	return post_rma(ep, direction, flags, ZRNDV_BUFFER(buf, len),
			&(struct fi_msg_rma){ NULL, &desc, 1, peer, &range, 1, context, data });
}

ZRNDV_INLINE ssize_t post_msg(struct fid_ep *fid, uint64_t direction, const struct fi_msg_rma *msg,
			      uint64_t flags)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);
	uint64_t kind = FI_RMA | direction;
	struct zrndv_span local;
	int err = zrndv_span_of(kind, msg->msg_iov, msg->iov_count, &local);

	err = err ? err : zrndv_check_ranges(kind, msg->rma_iov, msg->rma_iov_count, local.len);
	err = err ? err : zrndv_tx_flags(ep, kind, &flags);
	return err ? zrndv_post_refuse(ep, err) : post_rma(ep, direction, flags, local, msg);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(fid, FI_READ, msg, flags);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(fid, FI_WRITE, msg, flags);
}

/* For fi_readv and fi_writev, whose one remote range is as long as all the local iovecs. */
static ssize_t post_vector(struct fid_ep *fid, bool reads, struct fi_msg_rma msg, uint64_t addr,
			   uint64_t key)
{
	struct fi_rma_iov range = { addr, 0, key };

	/* An error can be ignored here, since post_msg finds it again and reports it. */
	zrndv_iov_total(msg.msg_iov, msg.iov_count, &range.len);
	msg.rma_iov = &range;
	return (reads ? rma_readmsg : rma_writemsg)(fid, &msg,
						    zrndv_ep_of(&fid->fid)->tx.ctx.op_flags);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t from, uint64_t addr, uint64_t key, void *context)
{
	struct fi_msg_rma msg = { iov, desc, count, from, NULL, 1, context, 0 };

	return post_vector(fid, true, msg, addr, key);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t dest, uint64_t addr, uint64_t key, void *context)
{
	struct fi_msg_rma msg = { iov, desc, count, dest, NULL, 1, context, 0 };

	return post_vector(fid, false, msg, addr, key);
}

static ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			uint64_t addr, uint64_t key, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return post_buffer(ep, FI_READ, ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS, buf, len, desc, 0,
			   from, addr, key, context);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			 fi_addr_t dest, uint64_t addr, uint64_t key, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return post_buffer(ep, FI_WRITE, ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS, buf, len, desc, 0,
			   dest, addr, key, context);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t dest, uint64_t addr, uint64_t key,
			     void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return post_buffer(ep, FI_WRITE,
			   (ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS) | FI_REMOTE_CQ_DATA, buf, len,
			   desc, data, dest, addr, key, context);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest,
			  uint64_t addr, uint64_t key)
{
	return post_buffer(zrndv_ep_of(&fid->fid), FI_WRITE, FI_INJECT, buf, len, NULL, 0, dest,
			   addr, key, NULL);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t dest, uint64_t addr, uint64_t key)
{
	return post_buffer(zrndv_ep_of(&fid->fid), FI_WRITE, FI_INJECT | FI_REMOTE_CQ_DATA, buf,
			   len, NULL, data, dest, addr, key, NULL);
}

struct fi_ops_rma zrndv_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
