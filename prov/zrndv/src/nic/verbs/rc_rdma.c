/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Get and put over RC, as RDMA reads and writes on the link's rdma_qp. This file also builds the
 * rkey that lets a peer reach a buffer, and revokes it.
 */
#include "base/log.h"
#include "nic/verbs/rc.h"

/* A work request ends where an extent does, on either side. A put adds one request. */
enum { REQUESTS_MAX = 2 * ZRNDV_IOV_MAX };

void zrndv_rc_stop_rdma(struct zrndv_rc_link *link, const char *why)
{
	if (!link->rdma_qp)
		return;
	zrndv_info("RDMA to a peer has ended, so transfers go by copy: %s", why);
	zrndv_verbs_qp_close(&link->rdma_qp);
	link->base.link.can_get = link->base.link.can_put = false;
	link->must_report_rdma_stop = true;
	zrndv_rc_schedule(link);
}

void zrndv_rc_complete_segments(struct zrndv_rc_link *link)
{
	struct zrndv_link *base = &link->base.link;

	while (link->segment_count) {
		struct zrndv_rc_segment segment =
			link->segments[link->first_segment % ZRNDV_RC_SEGMENTS];
		bool completed = (int32_t)(link->rdma_completed - segment.end) >= 0;

		if (!completed && link->rdma_qp)
			return;
		link->first_segment++;
		link->segment_count--;
		if (!segment.work)
			continue;
		if (completed && segment.dest)
			zrndv_verbs_memh_unpack(segment.dest, segment.offset, segment.len);
		/* The device does not say how much of an unfinished request it has stored. */
		segment.work->stored_unknown = !completed;
		segment.work->pending = false;
		base->nic->env->callbacks->done(base, segment.work, completed ? 0 : -FI_EIO);
	}
}

/* Verbs cannot cancel one work request, so the whole QP has to go. */
void zrndv_rc_abort(struct zrndv_link *base, struct zrndv_nic_work *work)
{
	struct zrndv_rc_segment *segment = work->nic_data;

	assert(work->pending && segment->work == work);
	zrndv_rc_stop_rdma(zrndv_rc_link_of(base), "a transfer was abandoned");
	segment->work = NULL;
	work->pending = false;
}

int zrndv_rc_mem_reg(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *nic_memh, struct zrndv_rkey *rkey)
{
	int err = zrndv_verbs_mem_reg(zrndv_verbs_link_of(base), span, access, true, nic_memh);
	const struct zrndv_verbs_memh *memh = nic_memh->handle;

	if (err || !(access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS)))
		return err;
	for (size_t i = 0; i < memh->count; i++) {
		struct zrndv_verbs_extent extent = memh->extent[i];

		extent.key = memh->mr_entry[i] ? memh->mr_entry[i]->mr->rkey : memh->pack->rkey;
		memcpy(rkey->bytes + i * sizeof(extent), &extent, sizeof(extent));
	}
	rkey->len = memh->count * sizeof(struct zrndv_verbs_extent);
	return 0;
}

/*
 * A peer that has not said that it is done may still read or write the buffer. Deregistering stops
 * that. If other transfers share the registration, or it is a pack buffer's, it has to stay, and
 * the link's RDMA is stopped instead.
 */
void zrndv_rc_mem_dereg(struct zrndv_link *base, struct zrndv_memh *nic_memh)
{
	struct zrndv_verbs_memh *memh = nic_memh->handle;
	bool revoke = memh->access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS) && !nic_memh->peer_done;

	for (size_t i = 0; revoke && i < memh->count; i++)
		if (!memh->mr_entry[i] || memh->mr_entry[i]->users > 1)
			zrndv_rc_stop_rdma(zrndv_rc_link_of(base), "a buffer was withdrawn");
	zrndv_verbs_mem_dereg(memh, !revoke);
}

struct requests {
	unsigned int count;
	struct ibv_send_wr wr[REQUESTS_MAX];
	struct ibv_sge sge[REQUESTS_MAX][ZRNDV_IOV_MAX];
};

/*
 * Cuts a span into work requests, each within one extent of the peer's rkey. False if those extents
 * do not cover the span.
 */
static bool build_requests(struct requests *out, const struct zrndv_verbs_memh *memh,
			   struct zrndv_span span, const struct zrndv_rkey *rkey,
			   enum ibv_wr_opcode opcode)
{
	const struct ibv_device_attr *limits = &memh->link->port->limits;
	size_t extents = zrndv_min(rkey->len / sizeof(struct zrndv_verbs_extent), ZRNDV_IOV_MAX);
	int sge_max = zrndv_min(limits->max_sge, ZRNDV_IOV_MAX);
	uint64_t skip = span.offset;

	if (opcode == IBV_WR_RDMA_READ)
		sge_max = zrndv_min(sge_max, zrndv_max(limits->max_sge_rd, 1));
	for (size_t i = 0; i < extents && span.len; i++) {
		struct zrndv_verbs_extent extent;

		memcpy(&extent, rkey->bytes + i * sizeof(extent), sizeof(extent));
		while (skip < extent.len && span.len && out->count < REQUESTS_MAX - 1) {
			struct ibv_send_wr *wr = &out->wr[out->count];
			size_t len = zrndv_min(extent.len - skip, span.len);

			*wr = (struct ibv_send_wr){ .sg_list = out->sge[out->count++],
						    .opcode = opcode,
						    .wr.rdma = { extent.address + skip,
								 extent.key } };
			wr->num_sge = zrndv_verbs_memh_sges(memh, span.offset, &len, wr->sg_list,
							    sge_max);
			skip += len;
			span.offset += len;
			span.len -= len;
		}
		skip -= zrndv_min(skip, extent.len);
	}
	return out->count && !span.len;
}

static int post_segment(struct zrndv_rc_link *link, struct zrndv_verbs_memh *memh,
			const struct zrndv_span *span, const struct zrndv_rkey *rkey,
			struct zrndv_nic_work *work, enum ibv_wr_opcode opcode)
{
	bool reads = opcode == IBV_WR_RDMA_READ;
	struct zrndv_rc_segment *segment;
	struct requests requests;
	struct ibv_send_wr *bad, *last;
	int err;

	assert(!work->pending && memh->link == &link->base);
	if (!link->rdma_qp)
		return -FI_EIO;
	requests.count = 0;
	if (!build_requests(&requests, memh, *span, rkey, opcode))
		return -FI_EINVAL;
	last = &requests.wr[requests.count - 1];
	/*
	 * A write completes when the peer's device has the bytes, which may be before they are in
	 * memory. The frame that then announces the put takes the other QP, and could overtake
	 * them. A read, even of no bytes, completes only after earlier writes are in memory.
	 */
	if (!reads) {
		last[1] = (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ, .wr = last->wr };
		last++;
		requests.count++;
	}
	if (link->segment_count == ZRNDV_RC_SEGMENTS ||
	    link->rdma_posted + requests.count - link->rdma_completed > ZRNDV_RC_RDMA_DEPTH)
		return -FI_EAGAIN;

	for (struct ibv_send_wr *wr = requests.wr; wr <= last; wr++) {
		wr->wr_id = zrndv_rc_wr_id(link, ZRNDV_RC_WR_RDMA, ++link->rdma_posted);
		wr->next = wr < last ? wr + 1 : NULL;
	}
	last->send_flags = IBV_SEND_SIGNALED;
	err = ibv_post_send(link->rdma_qp, requests.wr, &bad);
	if (err) {
		zrndv_rc_stop_rdma(link, strerror(err));
		return -FI_EIO;
	}
	segment =
		&link->segments[(link->first_segment + link->segment_count++) % ZRNDV_RC_SEGMENTS];
	*segment = (struct zrndv_rc_segment){ work, reads ? memh : NULL, span->offset, span->len,
					      link->rdma_posted };
	work->pending = true;
	work->nic_data = segment;
	link->base.port->event[reads ? ZRNDV_VERBS_EV_RDMA_READ : ZRNDV_VERBS_EV_RDMA_WRITE]++;
	return 0;
}

int zrndv_rc_get(struct zrndv_link *base, struct zrndv_memh *nic_memh,
		 const struct zrndv_span *span, const struct zrndv_rkey *rkey,
		 struct zrndv_nic_work *work)
{
	return post_segment(zrndv_rc_link_of(base), nic_memh->handle, span, rkey, work,
			    IBV_WR_RDMA_READ);
}

int zrndv_rc_put(struct zrndv_link *base, struct zrndv_memh *nic_memh,
		 const struct zrndv_span *span, const struct zrndv_rkey *rkey,
		 struct zrndv_nic_work *work)
{
	return post_segment(zrndv_rc_link_of(base), nic_memh->handle, span, rkey, work,
			    IBV_WR_RDMA_WRITE);
}
