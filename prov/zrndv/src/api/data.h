/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The common body of the data calls in msg.c, tagged.c, rma.c and atomic.c: the checks on their
 * flags and arguments, and the zrndv_submit functions, which take the lock and enter proto/.
 *
 * All of it is inline, so that each entry point gets a copy in which its own arguments are
 * constants. That copy tries the inline path (no mutex, and no call), and falls back on data.c.
 */
#ifndef ZRNDV_API_DATA_H
#define ZRNDV_API_DATA_H

#include "api/calls.h"
#include "api/hints.h"
#include "api/object.h"
#include "proto/post_op.h"
#include "proto/post_recv.h"

/* Programs pass flags such as FI_SEND or FI_TAGGED to the *msg calls. They are ignored. */
#define ZRNDV_IGNORED_FLAGS (ZRNDV_KINDS | ZRNDV_DIRECTIONS)
#define ZRNDV_TX_FLAGS (ZRNDV_TX_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE | FI_TRIGGER)
#define ZRNDV_RX_FLAGS \
	(FI_COMPLETION | FI_MORE | FI_TRIGGER | FI_REMOTE_CQ_DATA | ZRNDV_COMPLETION_LEVELS)

/* One buffer as a span, which lasts as long as the block that it is written in. */
#define ZRNDV_BUFFER(buf, size) \
	((struct zrndv_span){ &(struct iovec){ (void *)(buf), (size) }, 1, 0, (size) })

/*
 * The checks below log why they refuse a call. They name it after `kind`, its completion's flags,
 * by the plain form: "fi_tsend" stands for fi_tsendv and fi_tinject too.
 */
const char *zrndv_call_name(uint64_t kind);

/* `format` is a string literal, and takes at least one argument. */
#define zrndv_refuse_data(err, kind, format, ...) \
	zrndv_refuse(err, "%s: " format, zrndv_call_name(kind), __VA_ARGS__)

ZRNDV_INLINE int zrndv_span_of(uint64_t kind, const struct iovec *iov, size_t count,
			       struct zrndv_span *span)
{
	int err;

	*span = (struct zrndv_span){ iov, count, 0, 0 };
	err = zrndv_iov_total(iov, count, &span->len);
	if (zrndv_likely(!err))
		return 0;
	return zrndv_refuse_data(err, kind, "its %zu iovecs are %s", count,
				 err == -FI_EMSGSIZE ? "too long in sum" :
						       "missing, or more than iov_limit");
}

ZRNDV_INLINE int zrndv_check_flags(uint64_t kind, uint64_t flags, uint64_t allowed)
{
	if (zrndv_likely(!(flags & ~allowed)))
		return 0;
	return zrndv_refuse_data(-FI_EBADFLAGS, kind, "flags %#" PRIx64 " are not offered",
				 flags & ~allowed);
}

/* An inject call reports no success, but is counted at the level of the endpoint's default. */
ZRNDV_INLINE uint64_t zrndv_inject_flags(const struct zrndv_ep *ep)
{
	return FI_INJECT | (ep->tx.ctx.op_flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE));
}

/* Checks the flags of a *msg call, and sets or clears FI_COMPLETION as the CQ binding says. */
ZRNDV_INLINE int zrndv_tx_flags(const struct zrndv_ep *ep, uint64_t kind, uint64_t *flags)
{
	int err = zrndv_check_flags(kind, *flags, ZRNDV_TX_FLAGS | ZRNDV_IGNORED_FLAGS);

	*flags = ep->tx.ctx.cq ? *flags | ep->tx.ctx.forced_flags : *flags & ~FI_COMPLETION;
	return err;
}

/* The same for a receive. `more` has the flags that only this kind of receive allows. */
ZRNDV_INLINE int zrndv_rx_flags(const struct zrndv_ep *ep, uint64_t kind, uint64_t *flags,
				uint64_t more)
{
	int err = zrndv_check_flags(kind, *flags, ZRNDV_RX_FLAGS | ZRNDV_IGNORED_FLAGS | more);

	*flags = ep->rx.ctx.cq ? *flags | ep->rx.ctx.forced_flags : *flags & ~FI_COMPLETION;
	return err;
}

/* For whatever the inline paths below cannot post. These take the worker's lock. */
ssize_t zrndv_submit_slow(struct zrndv_ep *ep, const struct zrndv_op *op);
ssize_t zrndv_submit_recv_slow(struct zrndv_ep *ep, const struct zrndv_recv *recv);
/* Returns `err`. A refused call ends a batch, so first it sends what FI_MORE held back. */
ssize_t zrndv_post_refuse(struct zrndv_ep *ep, ssize_t err);
/* Logs and refuses an operation of `len` bytes, which is too long. */
ssize_t zrndv_refuse_length(struct zrndv_ep *ep, uint64_t kind, size_t len) __attribute__((cold));

/* The inline paths, for a caller that holds the worker's lock. If false, they leave no trace. */
ZRNDV_INLINE bool zrndv_try_op_inline(struct zrndv_ep *ep, const struct zrndv_op *op)
{
	return zrndv_likely((ep->tx.ctx.inline_caps & op->kind) == op->kind) &&
	       zrndv_post_op_inline(&ep->worker, &ep->tx, op);
}

ZRNDV_INLINE bool zrndv_try_recv_inline(struct zrndv_ep *ep, const struct zrndv_recv *recv)
{
	return zrndv_likely((ep->rx.ctx.inline_caps & recv->kind) == recv->kind) &&
	       zrndv_post_recv_inline(&ep->worker, &ep->rx, recv);
}

/* Posts a send, an RMA or an atomic whose arguments have been checked. */
ZRNDV_INLINE ssize_t zrndv_submit(struct zrndv_ep *ep, const struct zrndv_op *op)
{
	struct zrndv_seat *seat = zrndv_gate_try(&zrndv_lock_of(&ep->worker.lock)->gate);
	struct zrndv_op stored;

	if (zrndv_likely(seat)) {
		bool posted = zrndv_try_op_inline(ep, op);

		zrndv_seat_leave(seat);
		if (zrndv_likely(posted))
			return 0;
	}
	zrndv_op_store(&stored, op);
	return zrndv_submit_slow(ep, &stored);
}

/* Posts a receive whose arguments have been checked. */
ZRNDV_INLINE ssize_t zrndv_submit_recv(struct zrndv_ep *ep, struct zrndv_recv recv)
{
	struct zrndv_seat *seat = zrndv_gate_try(&zrndv_lock_of(&ep->worker.lock)->gate);

	if (zrndv_likely(seat)) {
		bool posted = zrndv_try_recv_inline(ep, &recv);

		zrndv_seat_leave(seat);
		if (zrndv_likely(posted))
			return 0;
	}
	/* Only this copy has its address taken, so only this path has to store it. */
	struct zrndv_recv stored = recv;

	return zrndv_submit_recv_slow(ep, &stored);
}

/* zrndv_submit, unless the operation is longer than max_msg_size or inject_size allows. */
ZRNDV_INLINE ssize_t zrndv_submit_if_fits(struct zrndv_ep *ep, const struct zrndv_op *op)
{
	if (zrndv_unlikely(op->out.len + op->in.len >
			   (op->flags & FI_INJECT ? ZRNDV_INJECT_MAX : ZRNDV_MSG_MAX)))
		return zrndv_refuse_length(ep, op->kind, op->out.len + op->in.len);
	return zrndv_submit(ep, op);
}

/* Posts a send. `kind` is FI_MSG or FI_TAGGED. */
ZRNDV_INLINE ssize_t zrndv_submit_send(struct zrndv_ep *ep, uint64_t kind, uint64_t flags,
				       struct zrndv_span out, void **desc, fi_addr_t dest,
				       uint64_t tag, uint64_t data, void *context)
{
	return zrndv_submit_if_fits(ep, &(struct zrndv_op){ .kind = kind | FI_SEND,
							    .flags = flags,
							    .dest = dest,
							    .context = context,
							    .tag = tag,
							    .data = data,
							    .out = out,
							    .desc = desc });
}

ZRNDV_INLINE int zrndv_check_count(uint64_t kind, const void *array, size_t count)
{
	if (zrndv_likely(count <= ZRNDV_IOV_MAX && (array || !count)))
		return 0;
	return zrndv_refuse_data(-FI_EINVAL, kind,
				 "an array of %zu entries is missing, or longer than its limit",
				 count);
}

/* Checks that the remote ranges of an RMA or atomic call add up to `len` bytes. */
ZRNDV_INLINE int zrndv_check_ranges(uint64_t kind, const struct fi_rma_iov *range, size_t count,
				    size_t len)
{
	int err = zrndv_check_count(kind, range, count);
	bool overflow = false;
	size_t left = len;

	if (err)
		return err;
	for (size_t i = 0; i < count && !overflow; i++)
		overflow = __builtin_sub_overflow(left, range[i].len, &left);
	if (zrndv_likely(!overflow && !left))
		return 0;
	return zrndv_refuse_data(-FI_EINVAL, kind,
				 "the remote ranges do not add up to the %zu local bytes", len);
}

#endif
