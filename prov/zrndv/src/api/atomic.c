/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_atomic(3). Every operation fits one frame, so its operands are free when the call returns. */
#include "api/data.h"
#include "proto/arithmetic.h"

enum form { PLAIN, FETCH, COMPARE };

/* One of a call's arrays of elements. */
struct elements {
	const struct fi_ioc *ioc;
	size_t count;
};

/* The most elements of one operation, or 0 if it is not offered. */
ZRNDV_INLINE size_t most_elements(enum form form, unsigned int datatype, unsigned int op)
{
	if (!zrndv_arithmetic_has(datatype, op) ||
	    (zrndv_arithmetic_operands(op) == 2) != (form == COMPARE) ||
	    (op == FI_ATOMIC_READ && form != FETCH))
		return 0;
	return (ZRNDV_INJECT_MAX >> (form == COMPARE)) / zrndv_arithmetic_size(datatype);
}

ZRNDV_INLINE uint64_t kind_of(enum form form)
{
	return FI_ATOMIC | (form == PLAIN ? FI_WRITE : FI_READ);
}

ZRNDV_INLINE int too_many(uint64_t kind, size_t count)
{
	return zrndv_refuse_data(-FI_EMSGSIZE, kind,
				 "%zu elements are more than fi_query_atomic allows", count);
}

ZRNDV_INLINE int in_bytes(uint64_t kind, struct elements elements, size_t size, struct iovec *iov,
			  struct zrndv_span *span)
{
	int err = zrndv_check_count(kind, elements.ioc, elements.count);

	if (err)
		return err;
	*span = (struct zrndv_span){ iov, elements.count, 0, 0 };
	for (size_t i = 0; i < elements.count; i++) {
		if (elements.ioc[i].count > ZRNDV_INJECT_MAX)
			return too_many(kind, elements.ioc[i].count);
		iov[i] = (struct iovec){ elements.ioc[i].addr, elements.ioc[i].count * size };
		span->len += iov[i].iov_len;
	}
	return 0;
}

ZRNDV_INLINE int ranges_in_bytes(uint64_t kind, const struct fi_msg_atomic *msg, size_t size,
				 struct fi_rma_iov *range, size_t len)
{
	int err = zrndv_check_count(kind, msg->rma_iov, msg->rma_iov_count);

	if (err)
		return err;
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		range[i] = (struct fi_rma_iov){ msg->rma_iov[i].addr, 0, msg->rma_iov[i].key };
		if (__builtin_mul_overflow(msg->rma_iov[i].count, size, &range[i].len))
			return zrndv_refuse_data(-FI_EINVAL, kind, "remote range %zu is too long",
						 i);
	}
	return zrndv_check_ranges(kind, range, msg->rma_iov_count, len);
}

ZRNDV_INLINE ssize_t begin(struct zrndv_ep *ep, enum form form, const struct fi_msg_atomic *msg,
			   struct elements compare, struct elements result, uint64_t flags)
{
	struct iovec out_iov[ZRNDV_IOV_MAX], compare_iov[ZRNDV_IOV_MAX], in_iov[ZRNDV_IOV_MAX];
	struct zrndv_span out = { 0 }, compared = { 0 }, in = { 0 };
	struct fi_rma_iov range[ZRNDV_IOV_MAX];
	char both[ZRNDV_INJECT_MAX];
	uint64_t kind = kind_of(form);
	size_t size, len;
	int err = 0;

	if (!most_elements(form, msg->datatype, msg->op))
		return zrndv_post_refuse(ep,
					 zrndv_refuse_data(-FI_EOPNOTSUPP, kind,
							   "op %d is not offered for datatype %d",
							   msg->op, msg->datatype));
	size = zrndv_arithmetic_size(msg->datatype);
	if (msg->op != FI_ATOMIC_READ)
		err = in_bytes(kind, (struct elements){ msg->msg_iov, msg->iov_count }, size,
			       out_iov, &out);
	if (!err && form == COMPARE)
		err = in_bytes(kind, compare, size, compare_iov, &compared);
	if (!err && form != PLAIN)
		err = in_bytes(kind, result, size, in_iov, &in);
	len = msg->op == FI_ATOMIC_READ ? in.len : out.len;
	if (!err && len > ZRNDV_INJECT_MAX >> (form == COMPARE))
		err = too_many(kind, len / size);
	if (!err && ((form != PLAIN && in.len != len) || (form == COMPARE && compared.len != len)))
		err = zrndv_refuse_data(-FI_EINVAL, kind, "not all arrays have %zu elements",
					len / size);
	err = err ? err : ranges_in_bytes(kind, msg, size, range, len);
	if (err)
		return zrndv_post_refuse(ep, err);
	if (form == COMPARE) {
		zrndv_span_gather(both, out);
		zrndv_span_gather(both + len, compared);
		out_iov[0] = (struct iovec){ both, 2 * len };
		out = (struct zrndv_span){ out_iov, 1, 0, 2 * len };
	}
	return zrndv_begin(ep, &(struct zrndv_op){
				       .kind = kind,
				       .flags = flags | FI_INJECT,
				       .dest = msg->addr,
				       .context = msg->context,
				       .data = msg->data,
				       .out = out,
				       .in = in,
				       .range = range,
				       .ranges = msg->rma_iov_count,
				       .datatype = msg->datatype,
				       .arithmetic = msg->op,
				       .atomic_len = len,
			       });
}

/* The calls that take arrays share this one copy. */
static ssize_t begin_msg(struct fid_ep *fid, enum form form, const struct fi_msg_atomic *msg,
			 struct elements compare, struct elements result, uint64_t flags)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);
	int err = zrndv_tx_flags(ep, kind_of(form), &flags);

	return err ? zrndv_post_refuse(ep, err) : begin(ep, form, msg, compare, result, flags);
}

/* A call with one range, which is as long as its operands or its results. */
static ssize_t begin_vector(struct fid_ep *fid, enum form form, struct fi_msg_atomic msg,
			    struct fi_rma_ioc range, struct elements compare,
			    struct elements result)
{
	struct elements sized =
		msg.op == FI_ATOMIC_READ ? result : (struct elements){ msg.msg_iov, msg.iov_count };

	for (size_t i = 0; sized.ioc && i < zrndv_min(sized.count, ZRNDV_IOV_MAX); i++)
		range.count += sized.ioc[i].count;
	msg.rma_iov = &range;
	return begin_msg(fid, form, &msg, compare, result, zrndv_ep_of(&fid->fid)->tx.ctx.op_flags);
}

#define NONE ((struct elements){ 0 })
#define ONE(buf) ((struct elements){ &(struct fi_ioc){ (void *)(buf), count }, 1 })

/* The message and the range that the arguments of a call stand for. */
#define RANGE(elements) ((struct fi_rma_ioc){ addr, (elements), key })
#define MESSAGE(iov, iovs, range, context) \
	((struct fi_msg_atomic){ (iov), NULL, (iovs), dest, (range), 1, datatype, op, (context), \
				 0 })

static ssize_t call_plain(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			  fi_addr_t dest, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			  enum fi_op op, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return begin(ep, PLAIN, &MESSAGE(ONE(buf).ioc, 1, &RANGE(count), context), NONE, NONE,
		     ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS);
}

static ssize_t call_plain_inject(struct fid_ep *fid, const void *buf, size_t count, fi_addr_t dest,
				 uint64_t addr, uint64_t key, enum fi_datatype datatype,
				 enum fi_op op)
{
	return begin(zrndv_ep_of(&fid->fid), PLAIN, &MESSAGE(ONE(buf).ioc, 1, &RANGE(count), NULL),
		     NONE, NONE, 0);
}

static ssize_t call_plain_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
				 size_t count, fi_addr_t dest, uint64_t addr, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return begin_vector(fid, PLAIN, MESSAGE(iov, count, NULL, context), RANGE(0), NONE, NONE);
}

static ssize_t call_plain_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return begin_msg(fid, PLAIN, msg, NONE, NONE, flags);
}

static ssize_t call_fetch(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			  void *result, void *result_desc, fi_addr_t dest, uint64_t addr,
			  uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return begin(ep, FETCH, &MESSAGE(ONE(buf).ioc, 1, &RANGE(count), context), NONE,
		     ONE(result), ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS);
}

static ssize_t call_fetch_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
				 size_t count, struct fi_ioc *result, void **result_desc,
				 size_t results, fi_addr_t dest, uint64_t addr, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return begin_vector(fid, FETCH, MESSAGE(iov, count, NULL, context), RANGE(0), NONE,
			    (struct elements){ result, results });
}

static ssize_t call_fetch_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			      struct fi_ioc *result, void **result_desc, size_t results,
			      uint64_t flags)
{
	return begin_msg(fid, FETCH, msg, NONE, (struct elements){ result, results }, flags);
}

static ssize_t call_compare(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			    const void *compare, void *compare_desc, void *result,
			    void *result_desc, fi_addr_t dest, uint64_t addr, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return begin(ep, COMPARE, &MESSAGE(ONE(buf).ioc, 1, &RANGE(count), context), ONE(compare),
		     ONE(result), ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS);
}

static ssize_t call_compare_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
				   size_t count, const struct fi_ioc *compare, void **compare_desc,
				   size_t compares, struct fi_ioc *result, void **result_desc,
				   size_t results, fi_addr_t dest, uint64_t addr, uint64_t key,
				   enum fi_datatype datatype, enum fi_op op, void *context)
{
	return begin_vector(fid, COMPARE, MESSAGE(iov, count, NULL, context), RANGE(0),
			    (struct elements){ compare, compares },
			    (struct elements){ result, results });
}

static ssize_t call_compare_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
				const struct fi_ioc *compare, void **compare_desc, size_t compares,
				struct fi_ioc *result, void **result_desc, size_t results,
				uint64_t flags)
{
	return begin_msg(fid, COMPARE, msg, (struct elements){ compare, compares },
			 (struct elements){ result, results }, flags);
}

/* "No" is an answer and not a refusal, so it is logged only as information. */
static int valid(enum form form, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	size_t most = most_elements(form, datatype, op);

	if (most && count)
		*count = most;
	if (!most)
		zrndv_info("atomic op %d is not offered for datatype %d in this form", op,
			   datatype);
	return most ? 0 : -FI_EOPNOTSUPP;
}

static int write_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(PLAIN, datatype, op, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(FETCH, datatype, op, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
			 size_t *count)
{
	return valid(COMPARE, datatype, op, count);
}

int zrndv_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		       struct fi_atomic_attr *attr, uint64_t flags)
{
	enum form form = flags == FI_COMPARE_ATOMIC ? COMPARE : flags ? FETCH : PLAIN;
	int err;

	if (flags & FI_TAGGED)
		return zrndv_refuse(-FI_EOPNOTSUPP,
				    "fi_query_atomic: tagged atomics are not offered");
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_query_atomic: flags %#" PRIx64, flags);
	err = valid(form, datatype, op, attr ? &attr->count : NULL);
	if (!err && attr)
		attr->size = zrndv_arithmetic_size(datatype);
	return err;
}

struct fi_ops_atomic zrndv_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = call_plain,
	.writev = call_plain_vector,
	.writemsg = call_plain_msg,
	.inject = call_plain_inject,
	.readwrite = call_fetch,
	.readwritev = call_fetch_vector,
	.readwritemsg = call_fetch_msg,
	.compwrite = call_compare,
	.compwritev = call_compare_vector,
	.compwritemsg = call_compare_msg,
	.writevalid = write_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
