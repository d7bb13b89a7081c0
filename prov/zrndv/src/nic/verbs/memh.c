/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Builds a memory handle from a transfer's IOVs, by registering or packing each one, and turns
 * parts of it into scatter/gather entries (SGEs).
 */
#include "nic/verbs/memh.h"

#include <stdlib.h>

#include "base/copy.h"

/*
 * On an adapter, making and ending a registration takes some 100 microseconds, which is about what
 * zero copy saves on this many bytes. So a shorter buffer is registered only to be cached.
 */
#define ONE_USE_MIN ZRNDV_MIB
/* With no cache, a rendezvous of this size goes by copy anyway, and would only add a round trip. */
#define UNCACHED_THRESHOLD (256 * ZRNDV_KIB)

size_t zrndv_verbs_threshold(const struct zrndv_verbs_port *port, size_t usual)
{
	if (zrndv_mr_cache_works(&port->cache) || port->params->mover != ZRNDV_MOVER_AUTO)
		return usual;
	return zrndv_max(usual, UNCACHED_THRESHOLD);
}

static unsigned int device_access(unsigned int access, bool remote_keys)
{
	unsigned int flags = 0;

	if (access & (ZRNDV_LOCAL_GETS | ZRNDV_PEER_PUTS))
		flags |= IBV_ACCESS_LOCAL_WRITE;
	if (remote_keys && access & ZRNDV_PEER_GETS)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (remote_keys && access & ZRNDV_PEER_PUTS)
		flags |= IBV_ACCESS_REMOTE_WRITE;
	return flags;
}

/*
 * Gives an IOV the bytes at offset *used of the pack buffer, and fills them if the buffer is to be
 * sent. Consecutive packed IOVs make one extent.
 */
static int add_packed(struct zrndv_verbs_memh *memh, struct iovec iov, size_t *used)
{
	struct zrndv_verbs_port *port = memh->link->port;
	char *at;

	if (!memh->pack) {
		memh->pack = zrndv_verbs_buf_get(&port->pack_pool);
		port->event[memh->pack ? ZRNDV_VERBS_EV_PACKED : ZRNDV_VERBS_EV_PACK_FAILED]++;
		if (!memh->pack)
			return -FI_ENOMEM;
	}
	assert(*used + iov.iov_len <= ZRNDV_PACK_SIZE);
	at = memh->pack->bytes + *used;
	*used += iov.iov_len;
	if (memh->access & (ZRNDV_LOCAL_PUTS | ZRNDV_PEER_GETS))
		memcpy(at, iov.iov_base, iov.iov_len);
	if (memh->count && !memh->mr_entry[memh->count - 1])
		memh->extent[memh->count - 1].len += iov.iov_len;
	else
		memh->extent[memh->count++] =
			(struct zrndv_verbs_extent){ (uintptr_t)at, iov.iov_len, memh->pack->lkey,
						     0 };
	return 0;
}

static int add_registered(struct zrndv_verbs_memh *memh, struct iovec iov,
			  struct zrndv_mr_request request, const struct zrndv_nic_region *region)
{
	struct zrndv_verbs_port *port = memh->link->port;
	struct zrndv_mr_entry *mr_entry;

	if (iov.iov_len > port->limits.max_mr_size) {
		port->event[ZRNDV_VERBS_EV_REG_FAILED]++;
		return -FI_ENOMEM;
	}
	request.range.from = (uintptr_t)iov.iov_base;
	request.range.to = request.range.from + iov.iov_len;
	request.region = region;
	mr_entry = zrndv_mr_cache_get(&port->cache, &request);
	if (!mr_entry)
		return -FI_ENOMEM;
	memh->mr_entry[memh->count] = mr_entry;
	memh->extent[memh->count++] =
		(struct zrndv_verbs_extent){ (uintptr_t)iov.iov_base, iov.iov_len,
					     mr_entry->mr->lkey, 0 };
	return 0;
}

int zrndv_verbs_mem_reg(struct zrndv_verbs_link *link, const struct zrndv_span *span,
			unsigned int access, bool remote_keys, struct zrndv_memh *nic_memh)
{
	struct zrndv_verbs_memh *memh = calloc(1, sizeof(*memh));
	/* A peer's put gives us no completion, so we would not know when or what to unpack. */
	bool may_pack = span->count > 1 && !(access & ZRNDV_PEER_PUTS);
	/* UD receives a watched buffer's bytes in a staging buffer, so it registers none of it. */
	size_t left = access & ZRNDV_WATCHED && !remote_keys ? 0 : span->len, packed = 0;
	struct zrndv_mr_request request = {
		.access = device_access(access, remote_keys),
		.for_target = nic_memh->for_target,
		.for_peer = remote_keys && nic_memh->for_target,
		.only_to_keep = span->len < ONE_USE_MIN && !(access & ZRNDV_VERBS_ALWAYS) &&
				link->port->params->mover == ZRNDV_MOVER_AUTO,
	};
	int err = 0;

	if (!memh)
		return -FI_ENOMEM;
	assert(!span->offset && span->count <= ZRNDV_IOV_MAX);
	memh->link = link;
	link->memhs++;
	zrndv_verbs_count_traffic(link, span->len / ZRNDV_VERBS_BYTES_PER_UNIT);
	memh->span = *span;
	memh->access = access;
	for (size_t i = 0; left && !err; i++) {
		struct iovec iov = { span->iov[i].iov_base, zrndv_min(span->iov[i].iov_len, left) };

		left -= iov.iov_len;
		if (!iov.iov_len)
			continue;
		if (may_pack && iov.iov_len <= ZRNDV_PACK_IOV_MAX)
			err = add_packed(memh, iov, &packed);
		else
			err = add_registered(memh, iov, request, nic_memh->regions[i]);
	}
	if (err)
		zrndv_verbs_mem_dereg(memh, true);
	else
		nic_memh->handle = memh;
	return err;
}

void zrndv_verbs_mem_dereg(struct zrndv_verbs_memh *memh, bool may_keep)
{
	for (size_t i = 0; i < memh->count; i++)
		if (memh->mr_entry[i])
			zrndv_mr_cache_put(memh->mr_entry[i], may_keep);
	zrndv_verbs_buf_put(&memh->link->port->pack_pool, memh->pack);
	memh->link->memhs--;
	free(memh);
}

int zrndv_verbs_memh_sges(const struct zrndv_verbs_memh *memh, size_t offset, size_t *len,
			  struct ibv_sge *sge, int max)
{
	size_t left = *len;
	int count = 0;

	for (size_t i = 0; i < memh->count && left && count < max; i++) {
		const struct zrndv_verbs_extent *extent = &memh->extent[i];

		if (offset >= extent->len) {
			offset -= extent->len;
			continue;
		}
		sge[count] = (struct ibv_sge){ extent->address + offset,
					       zrndv_min(extent->len - offset, left), extent->key };
		left -= sge[count++].length;
		offset = 0;
	}
	*len -= left;
	return count;
}

void zrndv_verbs_memh_unpack(const struct zrndv_verbs_memh *memh, size_t offset, size_t len)
{
	size_t start = 0;

	for (size_t i = 0; memh->pack && i < memh->count; start += memh->extent[i++].len) {
		const struct zrndv_verbs_extent *extent = &memh->extent[i];
		size_t from = zrndv_max(start, offset);
		size_t to = zrndv_min(start + extent->len, offset + len);
		size_t in_pack = extent->address - (uintptr_t)memh->pack->bytes + from - start;

		if (!memh->mr_entry[i] && from < to)
			zrndv_copy_out_once(&(struct zrndv_span){ memh->span.iov, memh->span.count,
								  from, to - from },
					    memh->pack->bytes + in_pack);
	}
}
