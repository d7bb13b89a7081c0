/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posts segments on a link's rdma_qp as RDMA reads and writes, and ends them. A segment is a
 * transfer's get or put, or a direct operation.
 */
#include "base/copy.h"
#include "nic/verbs/rc.h"

/* A work request ends where an extent does, on either side. A flush adds one request. */
enum { REQUESTS_MAX = 2 * ZRNDV_IOV_MAX };

static struct zrndv_rc_segment *segment_at(struct zrndv_rc_link *link, unsigned int nth)
{
	return &link->segments[(link->first_segment + nth) % ZRNDV_RC_SEGMENTS];
}

/* Frees what the segment holds of its own. The device has finished with it. */
static void release(struct zrndv_rc_segment *segment)
{
	if (segment->bounce)
		zrndv_verbs_buf_put(segment->pool, segment->bounce);
	else if (segment->direct && segment->memh)
		zrndv_verbs_mem_dereg(segment->memh, true);
	segment->bounce = NULL;
	segment->memh = NULL;
}

void zrndv_rc_complete_segments(struct zrndv_rc_link *link)
{
	struct zrndv_link *base = &link->base.link;

	while (link->segment_count) {
		struct zrndv_rc_segment segment = *segment_at(link, 0);
		bool completed = (int32_t)(link->rdma_completed - segment.end) >= 0;

		if (!completed && link->rdma_state == ZRNDV_RC_RDMA_UP)
			return;
		link->first_segment++;
		link->segment_count--;
		if (!segment.work)
			continue;
		if (completed && segment.reads && segment.bounce)
			zrndv_copy_out_once(&segment.local, segment.bounce->bytes);
		else if (completed && segment.reads)
			zrndv_verbs_memh_unpack(segment.memh, segment.local.offset,
						segment.local.len);
		/* The device does not say how much of an unfinished request it has stored. */
		segment.work->stored_unknown =
			!completed && !segment.refused && !(segment.reads && segment.bounce);
		segment.work->pending = false;
		release(&segment);
		base->nic->env->callbacks->done(base, segment.work, completed ? 0 : -FI_EIO);
	}
}

/*
 * The peer's device has refused the request with this count, and so has carried out none after it.
 * The refused request itself may have stored some bytes, if its key was revoked meanwhile, so a
 * transfer's segment is not marked. A direct one is taken to have met a grant that was stale from
 * the start. It goes again in frames, and the target then says whether the region still exists.
 */
static void mark_refused(struct zrndv_rc_link *link, uint32_t count)
{
	bool behind = false;

	for (unsigned int i = 0; i < link->segment_count; i++) {
		struct zrndv_rc_segment *segment = segment_at(link, i);

		if ((int32_t)(segment->end - count) < 0)
			continue;
		segment->refused = behind || segment->direct;
		behind = true;
	}
}

void zrndv_rc_handle_rdma(struct zrndv_rc_link *link, enum ibv_wc_status status, uint32_t count)
{
	/* A QP that has been destroyed may have left completions behind. */
	if (link->rdma_state != ZRNDV_RC_RDMA_UP || (int32_t)(count - link->rdma_completed) <= 0)
		return;
	if (!status) {
		link->rdma_completed = count;
		link->failures = 0;
	} else if (status == IBV_WC_REM_ACCESS_ERR) {
		mark_refused(link, count);
		zrndv_rc_stop_rdma(link, ibv_wc_status_str(status));
	} else {
		if (link->base.port->source.rail && status == IBV_WC_RETRY_EXC_ERR)
			zrndv_verbs_fail(&link->base, -FI_ECONNRESET, ibv_wc_status_str(status));
		zrndv_rc_rdma_failed(link, ibv_wc_status_str(status));
	}
	zrndv_rc_complete_segments(link);
}

/* Verbs cannot cancel one work request, so the whole QP has to go. */
void zrndv_rc_abort(struct zrndv_link *base, struct zrndv_nic_work *work)
{
	struct zrndv_rc_segment *segment = work->nic_data;

	assert(work->pending && segment->work == work);
	zrndv_rc_stop_rdma(zrndv_rc_link_of(base), "a transfer was abandoned");
	release(segment);
	segment->work = NULL;
	work->pending = false;
}

struct requests {
	unsigned int count;
	struct ibv_send_wr wr[REQUESTS_MAX];
	struct ibv_sge sge[REQUESTS_MAX][ZRNDV_IOV_MAX];
};

/* Points a request at *len bytes from `done` bytes into the segment. It may lower *len. */
static void add_local(const struct zrndv_rc_link *link, const struct zrndv_rc_segment *segment,
		      size_t done, size_t *len, struct ibv_send_wr *wr)
{
	const struct ibv_device_attr *limits = &link->base.port->limits;
	int sge_max = zrndv_min(limits->max_sge, ZRNDV_IOV_MAX);

	if (segment->bounce) {
		wr->num_sge = 1;
		wr->sg_list[0] = zrndv_verbs_buf_sge(segment->bounce, *len);
		wr->sg_list[0].addr += done;
		if (!segment->reads && *len <= link->rdma_inline_max)
			wr->send_flags = IBV_SEND_INLINE;
		return;
	}
	if (segment->reads)
		sge_max = zrndv_min(sge_max, zrndv_max(limits->max_sge_rd, 1));
	wr->num_sge = zrndv_verbs_memh_sges(segment->memh, segment->local.offset + done, len,
					    wr->sg_list, sge_max);
}

/*
 * Cuts a segment into work requests, each within one of the peer's extents. False if those extents
 * do not cover it.
 */
static bool build_requests(struct requests *out, const struct zrndv_rc_link *link,
			   const struct zrndv_rc_segment *segment,
			   const struct zrndv_rc_remote *remote)
{
	size_t done = 0, total = segment->local.len;
	uint64_t skip = remote->offset;

	out->count = 0;
	for (size_t i = 0; i < remote->extent_count && done < total; i++) {
		const struct zrndv_rc_extent *extent = &remote->extent[i];

		while (skip < extent->len && done < total && out->count < REQUESTS_MAX - 1) {
			struct ibv_send_wr *wr = &out->wr[out->count];
			size_t len = zrndv_min(extent->len - skip, total - done);

			*wr = (struct ibv_send_wr){
				.sg_list = out->sge[out->count++],
				.opcode = segment->reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
				.wr.rdma = { extent->address + skip, extent->key }
			};
			add_local(link, segment, done, &len, wr);
			skip += len;
			done += len;
		}
		skip -= zrndv_min(skip, extent->len);
	}
	return out->count && done == total;
}

/*
 * A write completes when the peer's device has the bytes, which may be before they are in memory. A
 * read cannot pass them on the peer's bus, even if they are in relaxed order, but only a read of at
 * least a byte goes there. The written buffer may not be readable, so the peer offers another.
 */
static void add_flush(struct requests *out, const struct zrndv_rc_link *link)
{
	struct ibv_sge *sge = out->sge[out->count];

	*sge = zrndv_verbs_buf_sge(link->base.port->rc->flush_sink, 1);
	out->wr[out->count++] = (struct ibv_send_wr){ .sg_list = sge,
						      .num_sge = 1,
						      .opcode = IBV_WR_RDMA_READ,
						      .wr.rdma = { link->peer_status.flush_address,
								   link->peer_status.flush_key } };
}

/* Flushes do not count: a fence behind each would allow only one write for each round trip. */
static bool is_reading(struct zrndv_rc_link *link)
{
	for (unsigned int i = 0; i < link->segment_count; i++)
		if (segment_at(link, i)->reads)
			return true;
	return false;
}

static int post_requests(struct zrndv_rc_link *link, const struct zrndv_rc_segment *segment,
			 const struct zrndv_rc_remote *remote)
{
	struct requests requests;
	struct ibv_send_wr *bad, *last;
	int err;

	if (!build_requests(&requests, link, segment, remote))
		return -FI_EINVAL;
	if (remote->flush)
		add_flush(&requests, link);
	/* The peer's first status is its probe, which has arrived but may not have been polled. */
	if (!zrndv_rc_rdma_has_room(link, requests.count) ||
	    (remote->flush && !link->peer_status.flush_address))
		return -FI_EAGAIN;

	last = &requests.wr[requests.count - 1];
	for (struct ibv_send_wr *wr = requests.wr; wr <= last; wr++) {
		wr->wr_id = zrndv_rc_wr_id(link, ZRNDV_RC_WR_RDMA, ++link->rdma_posted);
		wr->next = wr < last ? wr + 1 : NULL;
	}
	if (remote->fence && is_reading(link))
		requests.wr[0].send_flags |= IBV_SEND_FENCE;
	last->send_flags |= IBV_SEND_SIGNALED;
	bad = NULL;
	err = ibv_post_send(link->rdma_qp, requests.wr, &bad);
	if (!err)
		return 0;
	segment->work->stored_unknown = bad != requests.wr && !(segment->reads && segment->bounce);
	zrndv_rc_rdma_failed(link, strerror(err));
	return -FI_EIO;
}

int zrndv_rc_post_segment(struct zrndv_rc_link *link, struct zrndv_rc_segment *segment,
			  const struct zrndv_rc_remote *remote)
{
	struct zrndv_nic_work *work = segment->work;
	struct zrndv_rc_segment *kept;
	int err;

	assert(!work->pending && link->rdma_state == ZRNDV_RC_RDMA_UP);
	err = post_requests(link, segment, remote);
	if (err) {
		release(segment);
		return err;
	}
	kept = segment_at(link, link->segment_count++);
	*kept = *segment;
	kept->end = link->rdma_posted;
	work->pending = true;
	work->nic_data = kept;
	zrndv_verbs_count_traffic(&link->base, 1);
	link->base.port
		->event[segment->reads ? ZRNDV_VERBS_EV_RDMA_READ : ZRNDV_VERBS_EV_RDMA_WRITE]++;
	return 0;
}
