/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A datagram endpoint is an ordinary one (api/endpoint.c) that never waits for a peer. Its messages
 * are short operations. proto/post_op.c drops those for which a peer's send queue has no room, and
 * proto/message.c those for which the unexpected queue has none. This file keeps a send from asking
 * for an acknowledgement, and a lost connection from counting as a gap.
 */
#include "api/datagram.h"

#include "api/calls.h"
#include "api/endpoint.h"
#include "api/hints.h"
#include "api/object.h"
#include "proto/connection.h"

/* A close gives the datagrams that are still queued a chance to leave, and no more. */
#define LINGER_MAX (100 * ZRNDV_MS)

static struct fi_ops_msg msg_ops;
static struct fi_ops_tagged tagged_ops[2]; /* without and with FI_TAGGED_MULTI_RECV */
static struct zrndv_cm_callbacks callbacks;

static ssize_t datagram_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return zrndv_msg_ops.sendmsg(fid, msg, flags & ~ZRNDV_COMPLETION_LEVELS);
}

static ssize_t datagram_tsendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg,
				 uint64_t flags)
{
	return zrndv_tagged_ops.sendmsg(fid, msg, flags & ~ZRNDV_COMPLETION_LEVELS);
}

/* No send has promised delivery, so the next handshake has nothing to check (cm/resync.h). */
static struct zrndv_op_counts count_ops(struct zrndv_peer *peer)
{
	struct zrndv_op_counts counts = zrndv_connection_callbacks.count_ops(peer);

	counts.completed = 0;
	return counts;
}

static void make_tables(void)
{
	msg_ops = zrndv_msg_ops;
	msg_ops.sendmsg = datagram_sendmsg;
	tagged_ops[false] = zrndv_tagged_ops;
	tagged_ops[true] = zrndv_tagged_multi_ops;
	tagged_ops[false].sendmsg = tagged_ops[true].sendmsg = datagram_tsendmsg;
	callbacks = zrndv_connection_callbacks;
	callbacks.count_ops = count_ops;
}

int zrndv_datagram_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
			void *context)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int err = zrndv_ep_open(domain, info, fid, context);
	struct zrndv_ep *ep;

	if (err)
		return err;
	pthread_once(&once, make_tables);
	ep = zrndv_ep_of(&(*fid)->fid);
	ep->fid.msg = &msg_ops;
	ep->fid.tagged = &tagged_ops[ep->fid.tagged == &zrndv_tagged_multi_ops];
	ep->tx.short_max = ZRNDV_DATAGRAM_MAX;
	ep->worker.cm.datagram = true;
	ep->worker.cm.callbacks = &callbacks;
	ep->worker.params.linger = zrndv_min(ep->worker.params.linger, LINGER_MAX);
	return 0;
}
