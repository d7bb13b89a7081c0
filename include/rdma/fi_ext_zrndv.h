/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * zrndv's extensions to libfabric: its protocol number, and statistics on which
 * paths carried an endpoint's data.
 *
 *	struct fi_zrndv_ops_stats *stats;
 *	struct fi_zrndv_path path[32];
 *
 *	fi_open_ops(&ep->fid, FI_ZRNDV_STATS_OPS, 0, (void **)&stats, NULL);
 *	size_t used = stats->paths(ep, path, 32);
 */
#ifndef FI_EXT_ZRNDV_H
#define FI_EXT_ZRNDV_H

#include <stddef.h>
#include <stdint.h>

#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The value of fi_ep_attr.protocol. The top bit marks a provider's own protocol. */
#define FI_PROTO_ZRNDV ((1U << 31) | 'z')

#define FI_ZRNDV_STATS_OPS "zrndv_stats_v1"

/*
 * Operations count at both of their ends. One whose bytes took two paths, as
 * when a mover falls back half-way, counts on each with that path's bytes.
 */
struct fi_zrndv_path {
	const char *transport; /* self, shm, rc, ud or tcp */
	const char *protocol;  /* eager, get, put, coop, copy or atomic */
	uint64_t ops;
	uint64_t bytes;
};

/* Something other than a transfer, such as a fallback; fi_zrndv(7) lists the names. */
struct fi_zrndv_event {
	const char *name;
	uint64_t count;
};

/*
 * Each call fills in up to `count` entries, leaving out those that are zero,
 * and returns how many there are in all. The strings are static.
 */
struct fi_zrndv_ops_stats {
	size_t size;
	size_t (*paths)(struct fid_ep *ep, struct fi_zrndv_path *paths, size_t count);
	size_t (*events)(struct fid_ep *ep, struct fi_zrndv_event *events, size_t count);
};

#ifdef __cplusplus
}
#endif

#endif
