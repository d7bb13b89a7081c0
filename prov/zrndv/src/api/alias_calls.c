/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An alias's data calls. One that takes no flags becomes the *msg call of the alias's base, with
 * the alias's flags. The *msg and inject calls use no default flags, and are passed on as they are.
 */
#include "api/alias_calls.h"

#include "api/alias.h"

/* These macros use the parameters of the calls below by name. */
#define BASE (zrndv_alias_of(fid)->base)
#define TX_FLAGS (zrndv_alias_of(fid)->tx_flags)
#define RX_FLAGS (zrndv_alias_of(fid)->rx_flags)
#define BUFFER (&(struct iovec){ (void *)buf, len })
#define ELEMENTS(array) (&(struct fi_ioc){ (void *)(array), count })

/* ---- Messages ---- */

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return fi_recvmsg(BASE, msg, flags);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t from, void *context)
{
	return fi_recvmsg(BASE, &(struct fi_msg){ iov, desc, count, from, context, 0 }, RX_FLAGS);
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			void *context)
{
	return msg_recvv(fid, BUFFER, &desc, 1, from, context);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return fi_sendmsg(BASE, msg, flags);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t dest, void *context)
{
	return fi_sendmsg(BASE, &(struct fi_msg){ iov, desc, count, dest, context, 0 }, TX_FLAGS);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc, fi_addr_t dest,
			void *context)
{
	return msg_sendv(fid, BUFFER, &desc, 1, dest, context);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t dest, void *context)
{
	return fi_sendmsg(BASE, &(struct fi_msg){ BUFFER, &desc, 1, dest, context, data },
			  TX_FLAGS | FI_REMOTE_CQ_DATA);
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest)
{
	return fi_inject(BASE, buf, len, dest);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t dest)
{
	return fi_injectdata(BASE, buf, len, data, dest);
}

struct fi_ops_msg zrndv_alias_msg_ops = {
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

/* ---- Tagged messages ---- */

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return fi_trecvmsg(BASE, msg, flags);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	struct fi_msg_tagged msg = { iov, desc, count, from, tag, ignore, context, 0 };
	bool has_multi = zrndv_alias_of(fid)->ctx->caps & ZRNDV_TAGGED_MULTI_RECV;

	return fi_trecvmsg(BASE, &msg, has_multi ? RX_FLAGS : RX_FLAGS & ~FI_MULTI_RECV);
}

static ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			   uint64_t tag, uint64_t ignore, void *context)
{
	return tagged_recvv(fid, BUFFER, &desc, 1, from, tag, ignore, context);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return fi_tsendmsg(BASE, msg, flags);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t dest, uint64_t tag, void *context)
{
	struct fi_msg_tagged msg = { iov, desc, count, dest, tag, 0, context, 0 };

	return fi_tsendmsg(BASE, &msg, TX_FLAGS);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			   fi_addr_t dest, uint64_t tag, void *context)
{
	return tagged_sendv(fid, BUFFER, &desc, 1, dest, tag, context);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t dest, uint64_t tag, void *context)
{
	struct fi_msg_tagged msg = { BUFFER, &desc, 1, dest, tag, 0, context, data };

	return fi_tsendmsg(BASE, &msg, TX_FLAGS | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest,
			     uint64_t tag)
{
	return fi_tinject(BASE, buf, len, dest, tag);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
				 fi_addr_t dest, uint64_t tag)
{
	return fi_tinjectdata(BASE, buf, len, data, dest, tag);
}

struct fi_ops_tagged zrndv_alias_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};

/* ---- RMA ---- */

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return fi_readmsg(BASE, msg, flags);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return fi_writemsg(BASE, msg, flags);
}

/* A bad array is left for the *msg call to refuse. */
static size_t total_bytes(const struct iovec *iov, size_t count)
{
	size_t len = 0;

	zrndv_iov_total(iov, count, &len);
	return len;
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t from, uint64_t addr, uint64_t key, void *context)
{
	struct fi_rma_iov range = { addr, total_bytes(iov, count), key };
	struct fi_msg_rma msg = { iov, desc, count, from, &range, 1, context, 0 };

	return fi_readmsg(BASE, &msg, TX_FLAGS);
}

static ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			uint64_t addr, uint64_t key, void *context)
{
	return rma_readv(fid, BUFFER, &desc, 1, from, addr, key, context);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t dest, uint64_t addr, uint64_t key, void *context)
{
	struct fi_rma_iov range = { addr, total_bytes(iov, count), key };
	struct fi_msg_rma msg = { iov, desc, count, dest, &range, 1, context, 0 };

	return fi_writemsg(BASE, &msg, TX_FLAGS);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			 fi_addr_t dest, uint64_t addr, uint64_t key, void *context)
{
	return rma_writev(fid, BUFFER, &desc, 1, dest, addr, key, context);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t dest, uint64_t addr, uint64_t key,
			     void *context)
{
	struct fi_rma_iov range = { addr, len, key };
	struct fi_msg_rma msg = { BUFFER, &desc, 1, dest, &range, 1, context, data };

	return fi_writemsg(BASE, &msg, TX_FLAGS | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest,
			  uint64_t addr, uint64_t key)
{
	return fi_inject_write(BASE, buf, len, dest, addr, key);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t dest, uint64_t addr, uint64_t key)
{
	return fi_inject_writedata(BASE, buf, len, data, dest, addr, key);
}

struct fi_ops_rma zrndv_alias_rma_ops = {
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

/* ---- Atomics ---- */

static size_t total_elements(const struct fi_ioc *ioc, size_t count)
{
	size_t total = 0;

	for (size_t i = 0; ioc && i < zrndv_min(count, ZRNDV_IOV_MAX); i++)
		total += ioc[i].count;
	return total;
}

/* The fi_msg_atomic that a vector call's arguments stand for, with a range of so many elements. */
#define ATOMIC_MESSAGE(elements) \
	(&(struct fi_msg_atomic){ iov, desc, count, dest, \
				  &(struct fi_rma_ioc){ addr, (elements), key }, 1, datatype, op, \
				  context, 0 })

static ssize_t base_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return fi_atomicmsg(BASE, msg, flags);
}

static ssize_t base_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
			   fi_addr_t dest, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			   enum fi_op op, void *context)
{
	return fi_atomicmsg(BASE, ATOMIC_MESSAGE(total_elements(iov, count)), TX_FLAGS);
}

static ssize_t base_buffer(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			   fi_addr_t dest, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			   enum fi_op op, void *context)
{
	return base_vector(fid, ELEMENTS(buf), &desc, 1, dest, addr, key, datatype, op, context);
}

static ssize_t base_inject(struct fid_ep *fid, const void *buf, size_t count, fi_addr_t dest,
			   uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	return fi_inject_atomic(BASE, buf, count, dest, addr, key, datatype, op);
}

static ssize_t fetch_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg, struct fi_ioc *result,
			 void **result_desc, size_t results, uint64_t flags)
{
	return fi_fetch_atomicmsg(BASE, msg, result, result_desc, results, flags);
}

static ssize_t fetch_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
			    struct fi_ioc *result, void **result_desc, size_t results,
			    fi_addr_t dest, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			    enum fi_op op, void *context)
{
	return fi_fetch_atomicmsg(BASE, ATOMIC_MESSAGE(total_elements(result, results)), result,
				  result_desc, results, TX_FLAGS);
}

static ssize_t fetch_buffer(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			    void *result, void *result_desc, fi_addr_t dest, uint64_t addr,
			    uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	return fetch_vector(fid, ELEMENTS(buf), &desc, 1, ELEMENTS(result), &result_desc, 1, dest,
			    addr, key, datatype, op, context);
}

static ssize_t compare_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			   const struct fi_ioc *compare, void **compare_desc, size_t compares,
			   struct fi_ioc *result, void **result_desc, size_t results,
			   uint64_t flags)
{
	return fi_compare_atomicmsg(BASE, msg, compare, compare_desc, compares, result, result_desc,
				    results, flags);
}

static ssize_t compare_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
			      size_t count, const struct fi_ioc *compare, void **compare_desc,
			      size_t compares, struct fi_ioc *result, void **result_desc,
			      size_t results, fi_addr_t dest, uint64_t addr, uint64_t key,
			      enum fi_datatype datatype, enum fi_op op, void *context)
{
	return fi_compare_atomicmsg(BASE, ATOMIC_MESSAGE(total_elements(iov, count)), compare,
				    compare_desc, compares, result, result_desc, results, TX_FLAGS);
}

static ssize_t compare_buffer(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			      const void *compare, void *compare_desc, void *result,
			      void *result_desc, fi_addr_t dest, uint64_t addr, uint64_t key,
			      enum fi_datatype datatype, enum fi_op op, void *context)
{
	return compare_vector(fid, ELEMENTS(buf), &desc, 1, ELEMENTS(compare), &compare_desc, 1,
			      ELEMENTS(result), &result_desc, 1, dest, addr, key, datatype, op,
			      context);
}

static int base_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return fi_atomicvalid(BASE, datatype, op, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return fi_fetch_atomicvalid(BASE, datatype, op, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
			 size_t *count)
{
	return fi_compare_atomicvalid(BASE, datatype, op, count);
}

struct fi_ops_atomic zrndv_alias_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = base_buffer,
	.writev = base_vector,
	.writemsg = base_msg,
	.inject = base_inject,
	.readwrite = fetch_buffer,
	.readwritev = fetch_vector,
	.readwritemsg = fetch_msg,
	.compwrite = compare_buffer,
	.compwritev = compare_vector,
	.compwritemsg = compare_msg,
	.writevalid = base_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
