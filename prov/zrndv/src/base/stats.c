/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/stats.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

const char *const zrndv_transport_names[] = { "self", "shm", "rc", "ud", "tcp", NULL };

static const char *const protocol_names[] = { "eager", "get", "put", "coop", "copy", "atomic" };

static const char *const event_names[ZRNDV_EVENTS] = {
	[ZRNDV_EV_UNEXPECTED] = "unexpected",
	[ZRNDV_EV_OVER_BUDGET] = "over_budget",
	[ZRNDV_EV_MOVER_FAILED] = "mover_failed",
	[ZRNDV_EV_TAKEOVER] = "takeover",
	[ZRNDV_EV_CMA_MOVE] = "cma_move",
	[ZRNDV_EV_KNEM_MOVE] = "knem_move",
	[ZRNDV_EV_KNEM_DMA_MOVE] = "knem_dma_move",
	[ZRNDV_EV_XPMEM_MOVE] = "xpmem_move",
	[ZRNDV_EV_XPMEM_ATTACH] = "xpmem_attach",
	[ZRNDV_EV_PEER_LOST] = "peer_lost",
	[ZRNDV_EV_PEER_REFUSED] = "peer_refused",
	[ZRNDV_EV_MESSAGES_LOST] = "messages_lost",
	[ZRNDV_EV_SHM_FALLBACK] = "shm_fallback",
	[ZRNDV_EV_TCP_FALLBACK] = "tcp_fallback",
	[ZRNDV_EV_RC_FULL] = "rc_full",
	[ZRNDV_EV_RDMA_READ] = "rdma_read",
	[ZRNDV_EV_RDMA_WRITE] = "rdma_write",
	[ZRNDV_EV_REG_HIT] = "reg_hit",
	[ZRNDV_EV_REG_HINT] = "reg_hint",
	[ZRNDV_EV_REG_MISS] = "reg_miss",
	[ZRNDV_EV_REG_FAILED] = "reg_failed",
	[ZRNDV_EV_REG_EVICTED] = "reg_evicted",
	[ZRNDV_EV_REG_STALE] = "reg_stale",
	[ZRNDV_EV_PACKED] = "packed",
	[ZRNDV_EV_PACK_FAILED] = "pack_failed",
	[ZRNDV_EV_UD_RESENT] = "ud_resent",
	[ZRNDV_EV_UD_DUPLICATE] = "ud_duplicate",
	[ZRNDV_EV_UD_ZCOPY] = "ud_zcopy",
	[ZRNDV_EV_UD_REPAIR] = "ud_repair",
	[ZRNDV_EV_UD_POOL_EMPTY] = "ud_pool_empty",
};

size_t zrndv_stats_paths(const struct zrndv_stats *stats, struct fi_zrndv_path *out, size_t count)
{
	size_t used = 0;

	for (int t = 0; t < ZRNDV_TRANSPORTS; t++) {
		for (int p = 0; p < ZRNDV_PROTOCOLS; p++) {
			const struct zrndv_path_stats *path = &stats->path[t][p];

			if (path->ops && used++ < count)
				*out++ = (struct fi_zrndv_path){ zrndv_transport_names[t],
								 protocol_names[p], path->ops,
								 path->bytes };
		}
	}
	return used;
}

size_t zrndv_stats_events(const struct zrndv_stats *stats, struct fi_zrndv_event *out, size_t count)
{
	size_t used = 0;

	for (int e = 0; e < ZRNDV_EVENTS; e++)
		if (stats->event[e] && used++ < count)
			*out++ = (struct fi_zrndv_event){ event_names[e], stats->event[e] };
	return used;
}

void zrndv_stats_print(const struct zrndv_stats *stats)
{
	struct fi_zrndv_path paths[ZRNDV_TRANSPORTS * ZRNDV_PROTOCOLS];
	struct fi_zrndv_event events[ZRNDV_EVENTS];
	size_t count = zrndv_stats_paths(stats, paths, ZRNDV_COUNT(paths));

	for (size_t i = 0; i < count; i++)
		fprintf(stderr,
			"zrndv: stats pid=%d transport=%s protocol=%s ops=%" PRIu64
			" bytes=%" PRIu64 "\n",
			getpid(), paths[i].transport, paths[i].protocol, paths[i].ops,
			paths[i].bytes);
	count = zrndv_stats_events(stats, events, ZRNDV_COUNT(events));
	for (size_t i = 0; i < count; i++)
		fprintf(stderr, "zrndv: event pid=%d name=%s count=%" PRIu64 "\n", getpid(),
			events[i].name, events[i].count);
}
