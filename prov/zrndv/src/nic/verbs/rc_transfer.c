/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A transfer's gets and puts over RC. This file builds the rkey that lets a peer reach a buffer,
 * checks the peer's, and revokes ours.
 */
#include "nic/verbs/rc.h"

int zrndv_rc_mem_reg(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *nic_memh, struct zrndv_rkey *rkey)
{
	struct zrndv_rc_link *link = zrndv_rc_link_of(base);
	const struct zrndv_verbs_memh *memh;
	int err;

	if (link->rdma_state != ZRNDV_RC_RDMA_UP)
		return -FI_EIO;
	err = zrndv_verbs_mem_reg(&link->base, span, access, true, nic_memh);
	if (err || !(access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS)))
		return err;
	memh = nic_memh->handle;
	for (size_t i = 0; i < memh->count; i++) {
		struct zrndv_rc_extent extent = { memh->extent[i].address, memh->extent[i].len,
						  memh->mr_entry[i] ? memh->mr_entry[i]->mr->rkey :
								      memh->pack->rkey,
						  link->generation };

		memcpy(rkey->bytes + i * sizeof(extent), &extent, sizeof(extent));
	}
	rkey->len = memh->count * sizeof(struct zrndv_rc_extent);
	return 0;
}

/*
 * A peer that has not said that it is done may still read or write the buffer. Deregistering stops
 * that. If the registration has other users, or is a pack buffer's, it has to stay, and the link's
 * RDMA is stopped instead.
 */
void zrndv_rc_mem_dereg(struct zrndv_link *base, struct zrndv_memh *nic_memh)
{
	struct zrndv_verbs_memh *memh = nic_memh->handle;
	bool revoke = memh->access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS) && !nic_memh->peer_done;

	for (size_t i = 0; revoke && i < memh->count; i++)
		if (!memh->mr_entry[i] || zrndv_mr_entry_is_shared(memh->mr_entry[i]))
			zrndv_rc_stop_rdma(zrndv_rc_link_of(base), "a buffer was withdrawn");
	zrndv_verbs_mem_dereg(memh, !revoke);
}

/*
 * When a bulk rail dies, its segments go again by another. No byte of a watched buffer may be
 * stored twice, so a get into one lands in a staging buffer, and is copied out once it is whole.
 */
static int stage(struct zrndv_rc *rc, struct zrndv_rc_segment *segment)
{
	segment->pool = &rc->staging;
	segment->bounce = zrndv_verbs_buf_get(&rc->staging);
	if (segment->bounce)
		return 0;
	return rc->staging.slabs ? -FI_EAGAIN : -FI_ENOMEM;
}

static int move(struct zrndv_rc_link *link, struct zrndv_rc_segment *segment,
		const struct zrndv_rkey *rkey)
{
	/* The frame that announces a put takes another QP, and must not overtake its bytes. */
	struct zrndv_rc_remote remote = { .extent_count = rkey->len / sizeof(remote.extent[0]),
					  .offset = segment->local.offset,
					  .flush = !segment->reads };
	int err = 0;

	assert(segment->memh->link == &link->base);
	if (!remote.extent_count || remote.extent_count > ZRNDV_IOV_MAX)
		return -FI_EINVAL;
	memcpy(remote.extent, rkey->bytes, remote.extent_count * sizeof(remote.extent[0]));
	if (link->rdma_state != ZRNDV_RC_RDMA_UP || remote.extent[0].generation != link->generation)
		return -FI_EIO;
	if (link->base.link.stages_watched && segment->reads &&
	    segment->memh->access & ZRNDV_WATCHED)
		err = stage(link->base.port->rc, segment);
	return err ? err : zrndv_rc_post_segment(link, segment, &remote);
}

int zrndv_rc_get(struct zrndv_link *base, struct zrndv_memh *nic_memh,
		 const struct zrndv_span *span, const struct zrndv_rkey *rkey,
		 struct zrndv_nic_work *work)
{
	struct zrndv_rc_segment segment = {
		.work = work, .local = *span, .memh = nic_memh->handle, .reads = true
	};

	return move(zrndv_rc_link_of(base), &segment, rkey);
}

int zrndv_rc_put(struct zrndv_link *base, struct zrndv_memh *nic_memh,
		 const struct zrndv_span *span, const struct zrndv_rkey *rkey,
		 struct zrndv_nic_work *work)
{
	struct zrndv_rc_segment segment = { .work = work,
					    .local = *span,
					    .memh = nic_memh->handle };

	return move(zrndv_rc_link_of(base), &segment, rkey);
}
