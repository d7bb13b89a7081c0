/* SPDX-License-Identifier: BSD-2-Clause */
/* A fabric request: any operation, ours or a peer's, that outlasts the call which began it. */
#ifndef ZRNDV_CORE_REQUEST_H
#define ZRNDV_CORE_REQUEST_H

#include <rdma/fi_eq.h>

#include "cm/name.h"
#include "nic/nic.h"

/* The longest header of an operation, before any description of a transfer. */
enum { ZRNDV_OP_WORDS = 2 + 3 * ZRNDV_IOV_MAX };

enum zrndv_end { ZRNDV_NO_END, ZRNDV_SOURCE, ZRNDV_SINK };

/*
 * One end of a transfer. The source streams from the front, and the sink
 * may get from the back; the transfer is over when the two meet.
 *
 *	0       head         front      limit      back      wanted    total
 *	|--------|-- streamed --|- - - - -|- - - - - |-- got ---|- cut off -|
 */
struct zrndv_transfer {
	uint64_t peer_id;
	size_t total, wanted;
	size_t head, front, limit, back;
	size_t put_limit;
	size_t put, got; /* the bytes that went by single copy */
	size_t step;	 /* those of the get or put under way */

	enum zrndv_transport transport;
	bool rendezvous, coop;
	bool wants_done;  /* the source completes only when the sink says so */
	bool wants_match; /* which it does only once it has a receive */
	bool unmatched;	  /* the sink is a buffer of ours, until a receive is posted */
	bool takeover;	  /* the sink gets only while the source is silent */
	bool in_order;	  /* its head is still going through the ordered queue */
	bool running;	  /* it is in its connection's list of sources or of sinks */
	bool over;

	struct zrndv_nic_remote *remote;
	struct zrndv_link *prepared_on, *working_on;
	struct zrndv_nic_work work;
};

struct zrndv_request {
	TAILQ_ENTRY(zrndv_request) entry; /* in the one queue where it waits */
	struct fi_cq_tagged_entry result;

	uint64_t flags;	     /* the operation's */
	struct zrndv_vc *vc; /* NULL in a receive from any source, and in the `unacked` list */
	uint64_t ignore;
	struct zrndv_class *class; /* while it is in the index of posted receives */
	uint64_t seq; /* a number in order; in the ordered queue, the size that statistics count */
	size_t count, len;
	int err;
	enum zrndv_end end;		       /* none, unless the peer may name it by its id */
	struct zrndv_index_key *indexed_under; /* NULL unless it is in an index (core/index.h) */
	struct iovec iov[ZRNDV_IOV_MAX];
	void *desc[ZRNDV_IOV_MAX];

	TAILQ_ENTRY(zrndv_request) second_entry; /* in a hash bucket, or running */
	TAILQ_ENTRY(zrndv_request) transfer_entry;
	TAILQ_ENTRY(zrndv_request) index_entry;
	uint64_t id;
	fi_addr_t source;
	void *copy; /* a buffer of ours that iov[0] points to */

	/* A multi-receive buffer, and each message in it. */
	struct zrndv_request *parent;
	size_t children;
	bool retired;

	struct zrndv_unexpected *unexpected;
	struct zrndv_transfer transfer;
	struct zrndv_nic_buffer buffer;

	union {
		/* Ours, until it has been sent. */
		struct {
			uint64_t header[ZRNDV_OP_WORDS];
			size_t header_len;
			struct iovec operand; /* of a fetch, whose iovecs take the result */
			uint64_t short_copy[4];
		};
		/* A peer's RMA: one for each iovec. */
		struct zrndv_region *region[ZRNDV_IOV_MAX];
		/* On a CQ's overflow list, until the program has read it. */
		struct {
			struct zrndv_name peer_name;
			const char *why;
			size_t olen;
			struct zrndv_cq_block *block; /* its own entry and later ones; or NULL */
		};
	};
};

TAILQ_HEAD(zrndv_requests, zrndv_request);

/* It belongs to the domain, since a request may wait in a CQ after its endpoint has closed. */
struct zrndv_request_pool {
	struct zrndv_request *free;
	struct zrndv_request *idle;  /* free too, and not needed since the pool last shrank */
	struct zrndv_request **slab; /* NULL where one has been freed */
	size_t slabs, table_size;
	size_t first_gap; /* the table has no NULL below it */
	uint32_t ids_made;
	uint64_t shrunk_at;
};

enum { ZRNDV_SLAB_REQUESTS = 64 };

bool zrndv_request_pool_grow(struct zrndv_request_pool *pool);
/* Frees the slabs of which no request has been needed since the last call. */
void zrndv_request_pool_shrink(struct zrndv_request_pool *pool);
void zrndv_request_pool_free(struct zrndv_request_pool *pool);

static inline size_t zrndv_request_pool_bytes(const struct zrndv_request_pool *pool)
{
	return pool->slabs * ZRNDV_SLAB_REQUESTS * sizeof(struct zrndv_request);
}

/* Only `id`, `end`, `indexed_under` and `err` are set. */
ZRNDV_INLINE struct zrndv_request *zrndv_request_get(struct zrndv_request_pool *pool)
{
	struct zrndv_request *request;

	if (zrndv_unlikely(!pool->free) && !zrndv_request_pool_grow(pool))
		return NULL;
	request = pool->free;
	pool->free = TAILQ_NEXT(request, entry);
	request->err = 0;
	return request;
}

ZRNDV_INLINE void zrndv_request_put(struct zrndv_request_pool *pool, struct zrndv_request *request)
{
	TAILQ_NEXT(request, entry) = pool->free;
	pool->free = request;
}

/* An id holds a slot of the pool, counted from 1, below a serial number that outlasts the slab. */
static inline void zrndv_request_renew_id(struct zrndv_request_pool *pool,
					  struct zrndv_request *request)
{
	request->id = (uint64_t)++pool->ids_made << 32 | (uint32_t)request->id;
}

/* NULL if the id, which is a peer's word, is out of date or was never given to that peer. */
static inline struct zrndv_request *zrndv_request_find(const struct zrndv_request_pool *pool,
						       const struct zrndv_vc *vc, uint64_t id)
{
	uint32_t place = (uint32_t)id - 1;
	struct zrndv_request *request;

	if (place / ZRNDV_SLAB_REQUESTS >= pool->table_size ||
	    !pool->slab[place / ZRNDV_SLAB_REQUESTS])
		return NULL;
	request = &pool->slab[place / ZRNDV_SLAB_REQUESTS][place % ZRNDV_SLAB_REQUESTS];
	return request->id == id && request->end && request->vc == vc ? request : NULL;
}

ZRNDV_INLINE void zrndv_request_set_iov(struct zrndv_request *request, struct zrndv_span span)
{
	request->count = span.count;
	request->len = span.len;
	if (zrndv_likely(span.count == 1))
		request->iov[0] = span.iov[0];
	else if (span.count)
		memcpy(request->iov, span.iov, span.count * sizeof(*span.iov));
}

ZRNDV_INLINE struct zrndv_span zrndv_request_span(const struct zrndv_request *request, size_t from,
						  size_t to)
{
	return (struct zrndv_span){ request->iov, request->count, from, to - from };
}

#endif
