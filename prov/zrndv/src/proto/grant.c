/* SPDX-License-Identifier: BSD-2-Clause */
/* A VC's two tables of keys: the grants that we hold, and those for which the peer has asked. */
#include "proto/grant.h"

#include "proto/header.h"

/* For each peer. Past this the oldest is dropped, and asked for again if it is needed. */
enum { GRANTS_MAX = 16384 };
enum { PAUSE_MIN = 64, PAUSE_MAX = 65536 };

struct zrndv_asked {
	uint64_t key;
	UT_hash_handle hh;
};

static struct zrndv_grant *held(struct zrndv_vc *vc, uint64_t key)
{
	struct zrndv_grant *grant;

	HASH_FIND(hh, vc->direct.grants, &key, sizeof(key), grant);
	return grant;
}

const struct zrndv_grant *zrndv_grant_find(struct zrndv_vc *vc, const struct fi_rma_iov *range,
					   bool write)
{
	const struct zrndv_grant *grant = held(vc, range->key);

	/* The grant may be stale, so a range that it refuses is left for the target to judge. */
	if (!grant || !(grant->access & (write ? ZRNDV_PEER_PUTS : ZRNDV_PEER_GETS)) ||
	    grant->transport != vc->peer.tx->transport ||
	    !zrndv_range_is_within(range->addr, range->len, grant->first, grant->len))
		return NULL;
	return grant;
}

int zrndv_grant_direct(struct zrndv_vc *vc, const struct fi_rma_iov *range,
		       struct zrndv_direct_io *io, struct zrndv_nic_work *work)
{
	struct zrndv_link *link = vc->peer.tx;
	const struct zrndv_grant *grant;

	io->key = range->key;
	io->addr = range->addr;
	io->len = range->len;
	if (link->direct == ZRNDV_DIRECT_BY_TABLE)
		return link->ops->direct(link, io, work);
	grant = link->direct ? zrndv_grant_find(vc, range, io->write) : NULL;
	if (!grant || !range->len)
		return -FI_EOPNOTSUPP;
	io->rkey = &grant->rkey;
	io->offset = range->addr - grant->first;
	return link->ops->direct(link, io, work);
}

int zrndv_grant_check(struct zrndv_vc *vc, const struct fi_rma_iov *range, size_t ranges,
		      bool write)
{
	int err = 0;

	for (size_t i = 0; !err && ranges > 1 && i < ranges; i++) {
		if (vc->peer.tx->direct == ZRNDV_DIRECT_BY_TABLE)
			err = zrndv_grant_direct(vc, &range[i],
						 &(struct zrndv_direct_io){ .write = write },
						 &(struct zrndv_nic_work){ 0 });
		else if (!zrndv_grant_find(vc, &range[i], write))
			err = -FI_EOPNOTSUPP;
	}
	return err;
}

static bool is_due(const struct zrndv_vc *vc, const struct zrndv_grant *grant)
{
	return !grant || (!grant->access && vc->streams.sent - grant->asked_at >= grant->pause);
}

bool zrndv_grant_is_wanted(struct zrndv_vc *vc, const struct zrndv_op *op)
{
	if (!(op->kind & FI_RMA) || vc->peer.tx->direct != ZRNDV_DIRECT_BY_GRANT ||
	    !zrndv_direct_is_allowed(vc->worker))
		return false;
	for (size_t i = 0; i < op->ranges; i++)
		if (is_due(vc, held(vc, op->range[i].key)))
			return true;
	return false;
}

void zrndv_grant_drop(struct zrndv_vc *vc, uint64_t key)
{
	struct zrndv_grant *grant = held(vc, key);

	if (!grant)
		return;
	HASH_DELETE(hh, vc->direct.grants, grant);
	free(grant);
}

static struct zrndv_grant *add_grant(struct zrndv_vc *vc, uint64_t key)
{
	struct zrndv_grant *grant = calloc(1, sizeof(*grant));

	if (!grant)
		return NULL;
	if (HASH_COUNT(vc->direct.grants) == GRANTS_MAX)
		zrndv_grant_drop(vc, vc->direct.grants->key);
	grant->key = key;
	HASH_ADD(hh, vc->direct.grants, key, sizeof(key), grant);
	if (zrndv_hash_added(grant))
		return grant;
	free(grant);
	return NULL;
}

void zrndv_grant_expect(struct zrndv_vc *vc, const struct zrndv_op *op)
{
	for (size_t i = 0; i < op->ranges; i++) {
		struct zrndv_grant *grant = held(vc, op->range[i].key);

		grant = grant ? grant : add_grant(vc, op->range[i].key);
		if (!grant)
			return;
		grant->asked_at = vc->streams.sent;
		grant->pause = zrndv_min(2 * grant->pause + PAUSE_MIN, PAUSE_MAX);
	}
}

int zrndv_grant_on_frame(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_grant *wire = &frame->wire.grant;
	struct zrndv_grant *grant = held(vc, wire->key);

	if (wire->header.flags & ZRNDV_REVOKED) {
		zrndv_grant_drop(vc, wire->key);
	} else if (grant) {
		vc->direct.granted = true;
		grant->first = wire->first;
		grant->len = wire->len;
		grant->access = (wire->header.flags & ZRNDV_MAY_READ ? ZRNDV_PEER_GETS : 0) |
				(wire->header.flags & ZRNDV_MAY_WRITE ? ZRNDV_PEER_PUTS : 0);
		grant->transport = wire->header.arg;
		grant->rkey.len = frame->len;
		zrndv_copy(grant->rkey.bytes, frame->payload, frame->len);
	}
	return 0;
}

/* The directions that the receive context offers, as the bits of enum zrndv_access. */
static unsigned int offered(const struct zrndv_vc *vc)
{
	uint64_t caps = vc->rx->ctx.caps;

	if (!(caps & FI_RMA) || !zrndv_direct_is_allowed(vc->worker) || vc->worker->closing)
		return 0;
	return (caps & FI_REMOTE_READ ? ZRNDV_PEER_GETS : 0) |
	       (caps & FI_REMOTE_WRITE ? ZRNDV_PEER_PUTS : 0);
}

/* Those of them that it does not count. */
static unsigned int uncounted(const struct zrndv_vc *vc)
{
	const struct zrndv_ctx *ctx = &vc->rx->ctx;

	return offered(vc) & ((zrndv_ctx_counter(ctx, FI_REMOTE_READ) ? 0 : ZRNDV_PEER_GETS) |
			      (zrndv_ctx_counter(ctx, FI_REMOTE_WRITE) ? 0 : ZRNDV_PEER_PUTS));
}

void zrndv_grant_publish(struct zrndv_vc *vc)
{
	struct zrndv_link *link = vc->peer.bootstrap;

	if (link && link->ops->publish)
		link->ops->publish(link, &vc->worker->domain->regions.table, uncounted(vc),
				   &vc->streams.received);
}

static struct zrndv_asked *asked_for(struct zrndv_vc *vc, uint64_t key)
{
	struct zrndv_asked *asked;

	HASH_FIND(hh, vc->direct.asked, &key, sizeof(key), asked);
	return asked;
}

static bool note_asked(struct zrndv_vc *vc, struct zrndv_region *region)
{
	struct zrndv_asked *asked;

	if (asked_for(vc, region->fid.key))
		return true;
	asked = malloc(sizeof(*asked));
	if (!asked)
		return false;
	asked->key = region->fid.key;
	HASH_ADD(hh, vc->direct.asked, key, sizeof(asked->key), asked);
	if (!zrndv_hash_added(asked)) {
		free(asked);
		return false;
	}
	region->asked_for = true;
	return true;
}

static void send_revoked(struct zrndv_vc *vc, uint64_t key)
{
	struct zrndv_wire_grant wire = { zrndv_header(vc, ZRNDV_FRAME_GRANT, ZRNDV_REVOKED, 0), key,
					 0, 0 };

	zrndv_vc_send_priority(vc, &wire, sizeof(wire), NULL);
}

static void send_grant(struct zrndv_vc *vc, struct zrndv_link *link,
		       const struct zrndv_region *region)
{
	unsigned int opened = region->for_nics.access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS);
	unsigned int access = opened & uncounted(vc) & (region->counter ? ZRNDV_PEER_GETS : ~0U);
	unsigned int flags = (access & ZRNDV_PEER_GETS ? ZRNDV_MAY_READ : 0) |
			     (access & ZRNDV_PEER_PUTS ? ZRNDV_MAY_WRITE : 0);
	struct zrndv_wire_grant wire = { zrndv_header(vc, ZRNDV_FRAME_GRANT, flags,
						      link->transport),
					 region->fid.key, region->first, region->len };
	struct zrndv_rkey rkey = { 0 };

	/* A remote key has all the region's rights, so the endpoint must have them too. */
	if (!access || opened & ~offered(vc) || !region->len || !link->ops->grant ||
	    link->ops->grant(link, &region->for_nics, &rkey))
		return;
	zrndv_vc_send_priority(
		vc, &wire, sizeof(wire),
		&(struct zrndv_span){ &(struct iovec){ rkey.bytes, rkey.len }, 1, 0, rkey.len });
}

void zrndv_grant_answer(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	for (size_t i = 0; i < ZRNDV_ARG_RANGES(frame->wire.header.arg); i++) {
		uint64_t key = frame->wire.rma.range[i].key;
		struct zrndv_region *region = zrndv_regions_find(&vc->worker->domain->regions, key);

		/* The key may come to name a region, so the peer must be free to ask again. */
		if (!region || !zrndv_region_is_remote(region) || !note_asked(vc, region))
			send_revoked(vc, key);
		else
			send_grant(vc, frame->link, region);
	}
}

static void revoke_key(struct zrndv_vc *vc, uint64_t key)
{
	struct zrndv_asked *asked = asked_for(vc, key);

	if (!asked)
		return;
	HASH_DELETE(hh, vc->direct.asked, asked);
	free(asked);
	if (!vc->worker->closing)
		send_revoked(vc, key);
}

void zrndv_grant_withdraw(struct zrndv_worker *worker, struct zrndv_region *region)
{
	struct zrndv_peer *peer;
	struct zrndv_nic *nic;

	assert(zrndv_domain_is_locked(worker->domain));
	if (region->asked_for)
		TAILQ_FOREACH(peer, &worker->cm.peers, entry)
			revoke_key(zrndv_vc_of(peer), region->fid.key);
	ZRNDV_FOREACH_NIC(nic, &worker->cm, ~0U)
		if (nic->ops->withdraw)
			nic->ops->withdraw(nic, &region->for_nics);
}

void zrndv_grant_review(struct zrndv_worker *worker)
{
	struct zrndv_region *region, *next;
	struct zrndv_peer *peer;

	TAILQ_FOREACH(peer, &worker->cm.peers, entry)
		zrndv_grant_publish(zrndv_vc_of(peer));
	HASH_ITER(hh, worker->domain->regions.by_key, region, next)
		if (region->asked_for)
			zrndv_grant_withdraw(worker, region);
}

void zrndv_grant_reset(struct zrndv_vc *vc)
{
	struct zrndv_grant *grant = vc->direct.grants, *next_grant;
	struct zrndv_asked *asked = vc->direct.asked, *next_asked;

	HASH_CLEAR(hh, vc->direct.grants);
	HASH_CLEAR(hh, vc->direct.asked);
	for (; grant; grant = next_grant) {
		next_grant = grant->hh.next;
		free(grant);
	}
	for (; asked; asked = next_asked) {
		next_asked = asked->hh.next;
		free(asked);
	}
}
