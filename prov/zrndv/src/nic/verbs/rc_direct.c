/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Direct reads and writes over RC. The target grants a whole region, and each operation is then one
 * RDMA read or write, of which the target's processor sees nothing.
 */
#include "nic/verbs/rc.h"

int zrndv_rc_grant(struct zrndv_link *base, const struct zrndv_nic_region *region,
		   struct zrndv_rkey *rkey)
{
	struct zrndv_verbs_port *port = zrndv_verbs_link_of(base)->port;
	const struct ibv_mr *mr = zrndv_mr_cache_grant(&port->cache, region);
	struct zrndv_rc_extent extent = { region->base, region->len, mr ? mr->rkey : 0, 0 };

	if (!mr)
		return -FI_ENOMEM;
	memcpy(rkey->bytes, &extent, sizeof(extent));
	rkey->len = sizeof(extent);
	return 0;
}

/* Bytes that fit into a frame's buffer are copied, which is cheaper than even a cache hit. */
static int prepare(struct zrndv_rc_link *link, const struct zrndv_direct_io *io,
		   struct zrndv_rc_segment *segment)
{
	struct zrndv_memh memh = { 0 };
	int err;

	if (io->local.len <= ZRNDV_RC_BUF_SIZE) {
		segment->pool = &link->base.port->rc->tx;
		segment->bounce = zrndv_verbs_buf_get(segment->pool);
		if (segment->bounce && io->write)
			zrndv_span_gather(segment->bounce->bytes, io->local);
		return segment->bounce ? 0 : -FI_ENOMEM;
	}
	memcpy(memh.regions, io->regions, io->local.count * sizeof(memh.regions[0]));
	err = zrndv_verbs_mem_reg(&link->base, &io->local,
				  ZRNDV_VERBS_ALWAYS |
					  (io->write ? ZRNDV_LOCAL_PUTS : ZRNDV_LOCAL_GETS),
				  true, &memh);
	segment->memh = memh.handle;
	return err;
}

int zrndv_rc_direct(struct zrndv_link *base, const struct zrndv_direct_io *io,
		    struct zrndv_nic_work *work)
{
	struct zrndv_rc_link *link = zrndv_rc_link_of(base);
	struct zrndv_rc_segment segment = {
		.work = work, .local = io->local, .reads = !io->write, .direct = true
	};
	/* A later frame goes on the other QP, and could pass a write that is not yet in memory. */
	struct zrndv_rc_remote remote = { .extent_count = 1,
					  .offset = io->offset,
					  .fence = io->write && io->after_reads,
					  .flush = io->write };
	int err;

	/* A rebuild needs the peer to poll, so there is nothing to gain by waiting for it. */
	if (link->rdma_state != ZRNDV_RC_RDMA_UP || base->err)
		return -FI_EIO;
	if (io->rkey->len != sizeof(remote.extent[0]) || !io->local.len)
		return -FI_EINVAL;
	if (!zrndv_rc_rdma_has_room(link, 1 + remote.flush))
		return -FI_EAGAIN;
	memcpy(remote.extent, io->rkey->bytes, sizeof(remote.extent[0]));
	err = prepare(link, io, &segment);
	return err ? err : zrndv_rc_post_segment(link, &segment, &remote);
}
