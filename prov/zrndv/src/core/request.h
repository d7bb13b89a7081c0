/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A request: the state of an operation that outlasts the call, or the frame, that began it.
 *
 * It has a common part, and one further part that depends on its `kind`:
 *
 *	ZRNDV_REQUEST_OP       a send, RMA or atomic of ours  ---.
 *	ZRNDV_REQUEST_RECV     a receive                      ---+--> ZRNDV_REQUEST_UNREAD
 *	ZRNDV_REQUEST_TARGET   our part in a peer's RMA       ---'    a completion that waits on
 *	                                                              a CQ's overflow list
 *
 * The bytes of a long operation are moved by a separate object, a transfer (core/transfer.h).
 */
#ifndef ZRNDV_CORE_REQUEST_H
#define ZRNDV_CORE_REQUEST_H

#include <rdma/fi_eq.h>

#include "base/pool.h"
#include "cm/name.h"
#include "core/index.h"
#include "core/op.h"
#include "nic/nic.h"

enum zrndv_request_kind {
	ZRNDV_REQUEST_OP = 1,
	ZRNDV_REQUEST_RECV,
	ZRNDV_REQUEST_TARGET,
	ZRNDV_REQUEST_UNREAD,
};

/* Each state is also one of the VC's lists. See core/vc.h. */
enum zrndv_op_state {
	ZRNDV_OP_QUEUED,	/* in `send_queue`: nothing of it has been sent */
	ZRNDV_OP_SENDING_EAGER, /* first in `send_queue`: its eager fragments are going out */
	ZRNDV_OP_TRANSFERRING,	/* in `transferring`: a long one, until its transfer ends */
	ZRNDV_OP_UNACKED,	/* in `unacked`: a short one, until the peer has answered */
	ZRNDV_OP_IN_FLIGHT,	/* in `direct.in_flight`: the NIC is moving a piece of it */
};

/* For a read or a write that goes directly. See proto/direct.h. */
struct zrndv_direct_part {
	struct zrndv_nic_work work;
	size_t len;		   /* of the piece that has `work` */
	struct zrndv_link *link;   /* that was given that piece */
	struct zrndv_share *share; /* its last bytes, while the target is to move them; or NULL */
	bool begun;		   /* some of it has been moved */
	bool failed;		   /* the rest must go in frames */
	bool small;		   /* its whole length is below the threshold for rendezvous */
	bool awaited;		   /* it is in flight, and counted in the VC's field of that name */
	bool returned;		   /* it has been in flight, and is back in `send_queue` */
};

struct zrndv_op_part {
	enum zrndv_op_state state;
	uint64_t number; /* in the connection's order of operations, once it has been sent */

	/* The rest is not set if the operation took the short cut. */
	struct zrndv_vc *vc;
	struct zrndv_transfer *transfer; /* NULL if it is short */
	struct zrndv_op args;		 /* its arrays are those of this request */
	struct fi_rma_iov range[ZRNDV_IOV_MAX];
	struct iovec injected;	    /* our copy of the bytes, under FI_INJECT */
	uint64_t injected_words[4]; /* holds them if they fit; otherwise they are from malloc */
	struct zrndv_direct_part direct;
};

struct zrndv_recv_part {
	/* What it matches. These hold while it is posted. */
	struct zrndv_vc *from; /* with a reference; NULL for any source */
	uint64_t tag, ignore;
	/* Its entry in the posted queue's hash index. `class` is NULL if it has none. */
	struct zrndv_class *class;
	uint64_t posted_order;
	TAILQ_ENTRY(zrndv_request) bucket_entry;
	struct zrndv_index_entry by_source; /* set only below the queue's `by_source_end` */

	/*
	 * Each message in a multi-receive buffer has a request of its own, a child of the buffer's.
	 */
	struct zrndv_request *parent;
	size_t children; /* that have not completed */
	bool closed;	 /* this buffer takes no more messages */
};

struct zrndv_target_part {
	struct zrndv_region *region[ZRNDV_IOV_MAX]; /* one for each iovec of the buffer */
};

struct zrndv_unread_part {
	struct zrndv_pool *pool;      /* that it returns to; NULL if it is a copy from malloc */
	struct zrndv_cq_block *block; /* its own entry and those of later successes; or NULL */
	struct zrndv_name peer_name;  /* these two are for an error's text */
	const char *why;
};

/* The memory that an operation reads or writes here. */
struct zrndv_buffer {
	size_t count, len;
	struct iovec iov[ZRNDV_IOV_MAX];
	void *desc[ZRNDV_IOV_MAX]; /* the program's memory descriptors, or NULL for each */
};

struct zrndv_request {
	struct zrndv_pool_item item;
	TAILQ_ENTRY(zrndv_request) entry; /* in the one queue where it waits */
	enum zrndv_request_kind kind;
	int err;
	uint64_t flags; /* those of the call; FI_DISCARD means that it completes in silence */

	/* What its completion will say. */
	struct fi_cq_tagged_entry result;
	fi_addr_t source;
	size_t overflow_len; /* with FI_ETRUNC, the bytes that did not fit */

	struct zrndv_index_entry by_context;
	struct zrndv_buffer buffer;
	union {
		struct zrndv_op_part op;
		struct zrndv_recv_part recv;
		struct zrndv_target_part target;
		struct zrndv_unread_part unread;
	};
};

TAILQ_HEAD(zrndv_requests, zrndv_request);

/* NULL if there is no memory. The caller sets every field that it needs, but for `err`. */
ZRNDV_INLINE struct zrndv_request *zrndv_request_get(struct zrndv_pool *pool,
						     enum zrndv_request_kind kind)
{
	struct zrndv_request *request = zrndv_pool_get(pool);

	if (zrndv_unlikely(!request))
		return NULL;
	assert(!request->kind && !request->by_context.key);
	request->kind = kind;
	request->err = 0;
	return request;
}

ZRNDV_INLINE void zrndv_request_put(struct zrndv_pool *pool, struct zrndv_request *request)
{
	assert(request->kind && !request->by_context.key);
#ifndef NDEBUG
	/* So that the assertions catch a request that is used, or returned, once it is free. */
	request->kind = 0;
#endif
	zrndv_pool_put(pool, &request->item);
}

/* Copies the iovecs of a span that starts at offset 0. */
ZRNDV_INLINE void zrndv_buffer_set(struct zrndv_buffer *buffer, struct zrndv_span span)
{
	buffer->count = span.count;
	buffer->len = span.len;
	if (zrndv_likely(span.count == 1))
		buffer->iov[0] = span.iov[0];
	else if (span.count)
		memcpy(buffer->iov, span.iov, span.count * sizeof(*span.iov));
}

/* After zrndv_buffer_set. `desc` may be NULL. */
ZRNDV_INLINE void zrndv_buffer_set_desc(struct zrndv_buffer *buffer, size_t count, void **desc)
{
	buffer->desc[0] = desc && count ? desc[0] : NULL;
	for (size_t i = 1; i < count; i++)
		buffer->desc[i] = desc ? desc[i] : NULL;
}

/* The buffer's first `len` bytes. */
ZRNDV_INLINE struct zrndv_span zrndv_buffer_span(const struct zrndv_buffer *buffer, size_t len)
{
	assert(len <= buffer->len);
	return (struct zrndv_span){ buffer->iov, buffer->count, 0, len };
}

#endif
