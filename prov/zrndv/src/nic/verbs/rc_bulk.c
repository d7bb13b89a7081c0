/* SPDX-License-Identifier: BSD-2-Clause */
/* Get and put over RC, as RDMA reads and writes. */
#include "base/log.h"
#include "nic/verbs/rc.h"

/* A request ends where a piece does, on either side; a put adds one. */
enum { REQUESTS_MAX = 2 * ZRNDV_IOV_MAX };

void zrndv_rc_end_bulk(struct zrndv_rc_link *link, const char *why)
{
	if (!link->bulk)
		return;
	zrndv_info("RDMA to a peer has ended, so transfers go by copy: %s", why);
	zrndv_verbs_qp_close(&link->bulk);
	link->base.link.can_get = link->base.link.can_put = false;
	link->bulk_news = true;
	zrndv_rc_attend(link);
}

void zrndv_rc_settle_moves(struct zrndv_rc_link *link)
{
	struct zrndv_link *base = &link->base.link;

	while (link->moves) {
		struct zrndv_rc_move move = link->move[link->first_move % ZRNDV_RC_MOVES];
		bool completed = (int32_t)(link->bulk_completed - move.end) >= 0;

		if (!completed && link->bulk)
			return;
		link->first_move++;
		link->moves--;
		if (!move.work)
			continue;
		if (completed && move.sink)
			zrndv_verbs_buffer_unpack(move.sink, move.offset, move.len);
		/* The device does not say how much of an unfinished request it has stored. */
		move.work->stored_unknown = !completed;
		move.work->pending = false;
		base->nic->env->callbacks->done(base, move.work, completed ? 0 : -FI_EIO);
	}
}

void zrndv_rc_abort(struct zrndv_link *base, struct zrndv_nic_work *work)
{
	struct zrndv_rc_move *move = work->nic_data;

	zrndv_rc_end_bulk(zrndv_rc_link_of(base), "a transfer was abandoned");
	move->work = NULL;
	work->pending = false;
}

int zrndv_rc_prepare(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *buffer, struct zrndv_rkey *remote)
{
	int err = zrndv_verbs_buffer_open(zrndv_verbs_link_of(base), span, access, true, buffer);
	const struct zrndv_verbs_buffer *made = buffer->handle;

	if (err || !(access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS)))
		return err;
	for (size_t i = 0; i < made->count; i++) {
		struct zrndv_piece piece = made->piece[i];

		piece.key = made->reg[i] ? made->reg[i]->mr->rkey : made->pack->rkey;
		memcpy(remote->bytes + i * sizeof(piece), &piece, sizeof(piece));
	}
	remote->len = made->count * sizeof(struct zrndv_piece);
	return 0;
}

/* A peer that has not said that it is done loses the keys or, if they are shared, its RDMA. */
void zrndv_rc_release(struct zrndv_link *base, struct zrndv_memh *buffer)
{
	struct zrndv_verbs_buffer *made = buffer->handle;
	bool revoke = made->access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS) && !buffer->peer_done;

	for (size_t i = 0; revoke && i < made->count; i++)
		if (!made->reg[i] || made->reg[i]->users > 1)
			zrndv_rc_end_bulk(zrndv_rc_link_of(base), "a buffer was withdrawn");
	zrndv_verbs_buffer_close(made, !revoke);
}

struct requests {
	unsigned int count;
	struct ibv_send_wr wr[REQUESTS_MAX];
	struct ibv_sge sge[REQUESTS_MAX][ZRNDV_IOV_MAX];
};

/* Cuts a span into requests, each within one of the peer's pieces. False if those fall short. */
static bool cut(struct requests *out, const struct zrndv_verbs_buffer *buffer,
		struct zrndv_span span, const struct zrndv_rkey *remote, enum ibv_wr_opcode opcode)
{
	const struct ibv_device_attr *limits = &buffer->link->port->limits;
	size_t pieces = zrndv_min(remote->len / sizeof(struct zrndv_piece), ZRNDV_IOV_MAX);
	int sge_max = zrndv_min(limits->max_sge, ZRNDV_IOV_MAX);
	uint64_t skip = span.offset;

	if (opcode == IBV_WR_RDMA_READ)
		sge_max = zrndv_min(sge_max, zrndv_max(limits->max_sge_rd, 1));
	for (size_t i = 0; i < pieces && span.len; i++) {
		struct zrndv_piece piece;

		memcpy(&piece, remote->bytes + i * sizeof(piece), sizeof(piece));
		while (skip < piece.len && span.len && out->count < REQUESTS_MAX - 1) {
			struct ibv_send_wr *wr = &out->wr[out->count];
			size_t len = zrndv_min(piece.len - skip, span.len);

			*wr = (struct ibv_send_wr){ .sg_list = out->sge[out->count++],
						    .opcode = opcode,
						    .wr.rdma = { piece.address + skip,
								 piece.key } };
			wr->num_sge = zrndv_verbs_buffer_sges(buffer, span.offset, &len,
							      wr->sg_list, sge_max);
			skip += len;
			span.offset += len;
			span.len -= len;
		}
		skip -= zrndv_min(skip, piece.len);
	}
	return out->count && !span.len;
}

static int move(struct zrndv_rc_link *link, struct zrndv_verbs_buffer *buffer,
		const struct zrndv_span *span, const struct zrndv_rkey *remote,
		struct zrndv_nic_work *work, enum ibv_wr_opcode opcode)
{
	bool reads = opcode == IBV_WR_RDMA_READ;
	struct zrndv_rc_move *slot;
	struct requests requests;
	struct ibv_send_wr *bad, *last;
	int err;

	if (!link->bulk)
		return -FI_EIO;
	requests.count = 0;
	if (!cut(&requests, buffer, *span, remote, opcode))
		return -FI_EINVAL;
	last = &requests.wr[requests.count - 1];
	/*
	 * A write completes when the peer's device has it, and the frame that then announces
	 * it takes another queue pair. A read, even of nothing, waits until it is in memory.
	 */
	if (!reads) {
		last[1] = (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ, .wr = last->wr };
		last++;
		requests.count++;
	}
	if (link->moves == ZRNDV_RC_MOVES ||
	    link->bulk_posted + requests.count - link->bulk_completed > ZRNDV_RC_BULK_DEPTH)
		return -FI_EAGAIN;

	for (struct ibv_send_wr *wr = requests.wr; wr <= last; wr++) {
		wr->wr_id = zrndv_rc_id(link, ZRNDV_RC_BULK, ++link->bulk_posted);
		wr->next = wr < last ? wr + 1 : NULL;
	}
	last->send_flags = IBV_SEND_SIGNALED;
	err = ibv_post_send(link->bulk, requests.wr, &bad);
	if (err) {
		zrndv_rc_end_bulk(link, strerror(err));
		return -FI_EIO;
	}
	slot = &link->move[(link->first_move + link->moves++) % ZRNDV_RC_MOVES];
	*slot = (struct zrndv_rc_move){ work, reads ? buffer : NULL, span->offset, span->len,
					link->bulk_posted };
	work->pending = true;
	work->nic_data = slot;
	link->base.port->event[reads ? ZRNDV_EV_RDMA_READ : ZRNDV_EV_RDMA_WRITE]++;
	return 0;
}

int zrndv_rc_get(struct zrndv_link *base, struct zrndv_memh *buffer, const struct zrndv_span *span,
		 const struct zrndv_rkey *remote, struct zrndv_nic_work *work)
{
	return move(zrndv_rc_link_of(base), buffer->handle, span, remote, work, IBV_WR_RDMA_READ);
}

int zrndv_rc_put(struct zrndv_link *base, struct zrndv_memh *buffer, const struct zrndv_span *span,
		 const struct zrndv_rkey *remote, struct zrndv_nic_work *work)
{
	return move(zrndv_rc_link_of(base), buffer->handle, span, remote, work, IBV_WR_RDMA_WRITE);
}
