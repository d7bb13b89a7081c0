/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of fi_atomic(3). They count in elements; this file checks them, converts them to bytes,
 * and describes each as a struct zrndv_op for api/data.h to post. The target does the arithmetic
 * (proto/arithmetic.c). Every atomic fits one frame and is posted with FI_INJECT, so the program
 * may reuse its operands as soon as the call returns. A triggered one reads them when it starts.
 */
#include "api/data.h"
#include "proto/arithmetic.h"

/* The three families of calls: fi_atomic, fi_fetch_atomic and fi_compare_atomic. */
enum form { BASE, FETCH, COMPARE };

/* One of a call's vectors: its operands, its compare values or its results. */
struct elements {
	const struct fi_ioc *ioc;
	size_t count;
};

/*
 * The most elements that one operation may have, or 0 if zrndv does not offer it. A compare atomic
 * sends two values for each element, and so has room for half as many.
 */
ZRNDV_INLINE size_t max_elements(enum form form, unsigned int datatype, unsigned int op)
{
	if (!zrndv_arithmetic_has(datatype, op) ||
	    (zrndv_arithmetic_operands(op) == 2) != (form == COMPARE) ||
	    (op == FI_ATOMIC_READ && form != FETCH))
		return 0;
	return (ZRNDV_INJECT_MAX >> (form == COMPARE)) / zrndv_arithmetic_size(datatype);
}

/* The flags of the operation's completion, which are also the caps that it needs. */
ZRNDV_INLINE uint64_t kind_of(enum form form)
{
	return FI_ATOMIC | (form == BASE ? FI_WRITE : FI_READ);
}

ZRNDV_INLINE int refuse_count(uint64_t kind, size_t count)
{
	return zrndv_refuse_data(-FI_EMSGSIZE, kind,
				 "%zu elements are more than fi_query_atomic allows", count);
}

/* Describes a vector of elements of `size` bytes as a span, whose iovecs it writes to `iov`. */
ZRNDV_INLINE int elements_to_span(uint64_t kind, struct elements elements, size_t size,
				  struct iovec *iov, struct zrndv_span *span)
{
	int err = zrndv_check_count(kind, elements.ioc, elements.count);

	if (err)
		return err;
	*span = (struct zrndv_span){ iov, elements.count, 0, 0 };
	for (size_t i = 0; i < elements.count; i++) {
		if (elements.ioc[i].count > ZRNDV_INJECT_MAX)
			return refuse_count(kind, elements.ioc[i].count);
		iov[i] = (struct iovec){ elements.ioc[i].addr, elements.ioc[i].count * size };
		span->len += iov[i].iov_len;
	}
	return 0;
}

/* Writes the remote ranges to `range` in bytes, and checks that they add up to `len`. */
ZRNDV_INLINE int ranges_to_bytes(uint64_t kind, const struct fi_msg_atomic *msg, size_t size,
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

/* Every call ends here. It is inlined so that those with one buffer lose the loops and tests. */
ZRNDV_INLINE ssize_t post_atomic(struct zrndv_ep *ep, enum form form,
				 const struct fi_msg_atomic *msg, struct elements compare,
				 struct elements result, uint64_t flags)
{
	struct iovec out_iov[2 * ZRNDV_IOV_MAX], compare_iov[ZRNDV_IOV_MAX], in_iov[ZRNDV_IOV_MAX];
	struct zrndv_span out = { 0 }, compared = { 0 }, in = { 0 };
	struct fi_rma_iov range[ZRNDV_IOV_MAX];
	char both[ZRNDV_INJECT_MAX];
	uint64_t kind = kind_of(form);
	size_t size, len;
	int err = 0;

	if (!max_elements(form, msg->datatype, msg->op))
		return zrndv_post_refuse(ep,
					 zrndv_refuse_data(-FI_EOPNOTSUPP, kind,
							   "op %d is not offered for datatype %d",
							   msg->op, msg->datatype));
	size = zrndv_arithmetic_size(msg->datatype);
	if (msg->op != FI_ATOMIC_READ)
		err = elements_to_span(kind, (struct elements){ msg->msg_iov, msg->iov_count },
				       size, out_iov, &out);
	if (!err && form == COMPARE)
		err = elements_to_span(kind, compare, size, compare_iov, &compared);
	if (!err && form != BASE)
		err = elements_to_span(kind, result, size, in_iov, &in);
	len = msg->op == FI_ATOMIC_READ ? in.len : out.len;
	if (!err && len > ZRNDV_INJECT_MAX >> (form == COMPARE))
		err = refuse_count(kind, len / size);
	if (!err && ((form != BASE && in.len != len) || (form == COMPARE && compared.len != len)))
		err = zrndv_refuse_data(-FI_EINVAL, kind, "not all arrays have %zu elements",
					len / size);
	err = err ? err : ranges_to_bytes(kind, msg, size, range, len);
	if (err)
		return zrndv_post_refuse(ep, err);
	/* On the wire, all the operands come first and then all the compare values. */
	if (form == COMPARE && flags & FI_TRIGGER) {
		memcpy(out_iov + out.count, compare_iov, compared.count * sizeof(*compare_iov));
		out = (struct zrndv_span){ out_iov, out.count + compared.count, 0, 2 * len };
	} else if (form == COMPARE) {
		zrndv_span_gather(both, out);
		zrndv_span_gather(both + len, compared);
		out_iov[0] = (struct iovec){ both, 2 * len };
		out = (struct zrndv_span){ out_iov, 1, 0, 2 * len };
	}
	return zrndv_submit(ep, &(struct zrndv_op){
					.kind = kind,
					.flags = flags & FI_TRIGGER ? flags : flags | FI_INJECT,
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

/* The vector and msg calls share this one inlined copy of post_atomic. */
static ssize_t post_msg(struct fid_ep *fid, enum form form, const struct fi_msg_atomic *msg,
			struct elements compare, struct elements result, uint64_t flags)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);
	int err = zrndv_tx_flags(ep, kind_of(form), &flags);

	return err ? zrndv_post_refuse(ep, err) :
		     post_atomic(ep, form, msg, compare, result, flags);
}

/* For the vector calls, whose one remote range is as long as their operands or their results. */
static ssize_t post_vector(struct fid_ep *fid, enum form form, struct fi_msg_atomic msg,
			   struct fi_rma_ioc range, struct elements compare, struct elements result)
{
	struct elements sized =
		msg.op == FI_ATOMIC_READ ? result : (struct elements){ msg.msg_iov, msg.iov_count };

	for (size_t i = 0; sized.ioc && i < zrndv_min(sized.count, ZRNDV_IOV_MAX); i++)
		range.count += sized.ioc[i].count;
	msg.rma_iov = &range;
	return post_msg(fid, form, &msg, compare, result, zrndv_ep_of(&fid->fid)->tx.ctx.op_flags);
}

/* These macros use the parameters of the calls below by name: count, dest, addr, key and so on. */
#define NONE ((struct elements){ 0 })
#define ONE(buf) ((struct elements){ &(struct fi_ioc){ (void *)(buf), count }, 1 })

/* The fi_rma_ioc and the fi_msg_atomic that a call's arguments stand for. */
#define RANGE(elements) ((struct fi_rma_ioc){ addr, (elements), key })
#define MESSAGE(iov, iovs, range, context) \
	((struct fi_msg_atomic){ (iov), NULL, (iovs), dest, (range), 1, datatype, op, (context), \
				 0 })

static ssize_t call_base(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			 fi_addr_t dest, uint64_t addr, uint64_t key, enum fi_datatype datatype,
			 enum fi_op op, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return post_atomic(ep, BASE, &MESSAGE(ONE(buf).ioc, 1, &RANGE(count), context), NONE, NONE,
			   ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS);
}

static ssize_t call_base_inject(struct fid_ep *fid, const void *buf, size_t count, fi_addr_t dest,
				uint64_t addr, uint64_t key, enum fi_datatype datatype,
				enum fi_op op)
{
	return post_atomic(zrndv_ep_of(&fid->fid), BASE,
			   &MESSAGE(ONE(buf).ioc, 1, &RANGE(count), NULL), NONE, NONE, 0);
}

static ssize_t call_base_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
				size_t count, fi_addr_t dest, uint64_t addr, uint64_t key,
				enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_vector(fid, BASE, MESSAGE(iov, count, NULL, context), RANGE(0), NONE, NONE);
}

static ssize_t call_base_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post_msg(fid, BASE, msg, NONE, NONE, flags);
}

static ssize_t call_fetch(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			  void *result, void *result_desc, fi_addr_t dest, uint64_t addr,
			  uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return post_atomic(ep, FETCH, &MESSAGE(ONE(buf).ioc, 1, &RANGE(count), context), NONE,
			   ONE(result), ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS);
}

static ssize_t call_fetch_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
				 size_t count, struct fi_ioc *result, void **result_desc,
				 size_t results, fi_addr_t dest, uint64_t addr, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_vector(fid, FETCH, MESSAGE(iov, count, NULL, context), RANGE(0), NONE,
			   (struct elements){ result, results });
}

static ssize_t call_fetch_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			      struct fi_ioc *result, void **result_desc, size_t results,
			      uint64_t flags)
{
	return post_msg(fid, FETCH, msg, NONE, (struct elements){ result, results }, flags);
}

static ssize_t call_compare(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			    const void *compare, void *compare_desc, void *result,
			    void *result_desc, fi_addr_t dest, uint64_t addr, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	return post_atomic(ep, COMPARE, &MESSAGE(ONE(buf).ioc, 1, &RANGE(count), context),
			   ONE(compare), ONE(result), ep->tx.ctx.op_flags & ZRNDV_TX_DEFAULTS);
}

static ssize_t call_compare_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
				   size_t count, const struct fi_ioc *compare, void **compare_desc,
				   size_t compares, struct fi_ioc *result, void **result_desc,
				   size_t results, fi_addr_t dest, uint64_t addr, uint64_t key,
				   enum fi_datatype datatype, enum fi_op op, void *context)
{
	return post_vector(fid, COMPARE, MESSAGE(iov, count, NULL, context), RANGE(0),
			   (struct elements){ compare, compares },
			   (struct elements){ result, results });
}

static ssize_t call_compare_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
				const struct fi_ioc *compare, void **compare_desc, size_t compares,
				struct fi_ioc *result, void **result_desc, size_t results,
				uint64_t flags)
{
	return post_msg(fid, COMPARE, msg, (struct elements){ compare, compares },
			(struct elements){ result, results }, flags);
}

/*
 * Answers fi_atomicvalid and the like. "No" is a normal answer, so it is not logged as a warning.
 */
static int valid(enum form form, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	size_t limit = max_elements(form, datatype, op);

	if (limit && count)
		*count = limit;
	if (!limit)
		zrndv_info("atomic op %d is not offered for datatype %d in this form", op,
			   datatype);
	return limit ? 0 : -FI_EOPNOTSUPP;
}

static int write_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(BASE, datatype, op, count);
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
	enum form form = flags == FI_COMPARE_ATOMIC ? COMPARE : flags ? FETCH : BASE;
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
	.write = call_base,
	.writev = call_base_vector,
	.writemsg = call_base_msg,
	.inject = call_base_inject,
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
