/* SPDX-License-Identifier: BSD-2-Clause */
/* Receives: posting one, matching it with a message, and its completion. */
#ifndef ZRNDV_PROTO_RECEIVE_H
#define ZRNDV_PROTO_RECEIVE_H

#include "core/complete.h"
#include "proto/wire.h"

/* A receive as the program asks for it. Its span has been checked. */
struct zrndv_recv {
	uint64_t kind; /* FI_RECV, with FI_MSG or FI_TAGGED */
	uint64_t flags;
	fi_addr_t from;
	void *context;
	uint64_t tag, ignore;
	struct zrndv_span in;
	void **desc;
};

ZRNDV_INLINE struct zrndv_inbox *zrndv_inbox(struct zrndv_ep *ep, bool tagged)
{
	return &ep->inbox[tagged];
}

ZRNDV_INLINE void zrndv_receive_fill(struct zrndv_request *request, const struct zrndv_recv *recv)
{
	request->result.op_context = recv->context;
	request->result.flags = recv->kind;
	request->result.buf = NULL;
	request->result.tag = recv->tag;
	request->flags = recv->flags;
	request->ignore = recv->ignore;
	zrndv_request_set_iov(request, recv->in);
	request->desc[0] = recv->desc && recv->in.count ? recv->desc[0] : NULL;
	for (size_t i = 1; i < recv->in.count; i++)
		request->desc[i] = recv->desc ? recv->desc[i] : NULL;
}

/* `from` is NULL for any source. */
ZRNDV_INLINE void zrndv_receive_wait(struct zrndv_inbox *inbox, struct zrndv_request *request,
				     struct zrndv_vc *from)
{
	request->vc = from;
	if (from)
		zrndv_peer_hold(&from->peer);
	zrndv_posted_add(&inbox->posted, request);
}

ZRNDV_INLINE void zrndv_receive_unpost(struct zrndv_inbox *inbox, struct zrndv_request *request)
{
	zrndv_index_remove(request);
	zrndv_posted_remove(&inbox->posted, request);
	if (request->vc)
		zrndv_peer_put(&request->vc->peer);
}

/*
 * A receive from this peer has completed, and the program may well answer with another. So for
 * two more polls, a message that has none stays in the NIC. Buffering it would make the receiver
 * slower still than a sender that is ahead, and MPI libraries poll once more before they return.
 */
ZRNDV_INLINE void zrndv_receive_expect_more(struct zrndv_vc *vc)
{
	vc->patient_until = vc->ep->polls + 2;
}

/* Posts any receive, peek or claim. */
int zrndv_receive_post(struct zrndv_ep *ep, const struct zrndv_recv *recv);

/* Posts a plain receive that no message waits for. False if it needs zrndv_receive_post. */
ZRNDV_INLINE bool zrndv_receive_post_inline(struct zrndv_ep *ep, const struct zrndv_recv *recv)
{
	struct zrndv_inbox *inbox = zrndv_inbox(ep, recv->kind & FI_TAGGED);
	bool directed = recv->from != FI_ADDR_UNSPEC && ep->quick & FI_DIRECTED_RECV;
	struct zrndv_request *request;
	struct zrndv_vc *from;

	if (zrndv_unlikely(inbox->backlog.live || ep->rx_cq_was_full ||
			   recv->flags & (FI_PEEK | FI_CLAIM | FI_MULTI_RECV) ||
			   !ep->domain->requests.free))
		return false;
	from = directed ? zrndv_vc_known(ep, recv->from) : NULL;
	if (zrndv_unlikely(directed && (!from || from->peer.lost)))
		return false;
	request = zrndv_request_get(&ep->domain->requests);
	zrndv_receive_fill(request, recv);
	zrndv_receive_wait(inbox, request, from);
	return true;
}

/* What a message says of itself. */
struct zrndv_envelope {
	uint64_t tag, data;
	bool has_data;
	size_t len;
};

/*
 * Gives a posted receive its message, and returns the request that is to take
 * it: itself, or a part of a multi-receive buffer. NULL if there is no memory.
 */
struct zrndv_request *zrndv_receive_match(struct zrndv_ep *ep, struct zrndv_request *posted,
					  const struct zrndv_envelope *envelope);
/* The same for one that is not posted, and is no multi-receive. */
void zrndv_receive_address(struct zrndv_request *request, const struct zrndv_envelope *envelope);

/* A matched receive has its message of `total` bytes, or has `err` set. */
void zrndv_receive_complete(struct zrndv_ep *ep, struct zrndv_request *request, struct zrndv_vc *vc,
			    size_t total);

/* Ends a posted receive with an error. `vc` is the peer to blame, or NULL. */
void zrndv_receive_fail(struct zrndv_ep *ep, struct zrndv_request *request, int err,
			struct zrndv_vc *vc);
/* Does that to each that names this source; with none, to all. */
void zrndv_receives_fail(struct zrndv_ep *ep, struct zrndv_vc *from, int err);
/* The same for each that takes any source. */
void zrndv_receives_fail_undirected(struct zrndv_ep *ep, int err);

/* Two peers have turned out to be one, so receives may match messages that they did not. */
void zrndv_receives_rematch(struct zrndv_ep *ep);

#endif
