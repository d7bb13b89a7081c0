/* SPDX-License-Identifier: BSD-2-Clause */
/* The statistics extension of fi_ext_zrndv.h: it copies a worker's counts under its lock. */
#include "api/stats.h"

#include "nic/report.h"

static size_t stats_paths(struct fid_ep *fid, struct fi_zrndv_path *paths, size_t count)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	if (zrndv_domain_check(ep->worker.domain, "reading statistics"))
		return 0;
	zrndv_lock_acquire(&ep->worker.lock);
	count = zrndv_stats_paths(&ep->worker.stats, paths, count);
	zrndv_lock_release(&ep->worker.lock);
	return count;
}

static size_t stats_events(struct fid_ep *fid, struct fi_zrndv_event *events, size_t count)
{
	struct zrndv_ep *ep = zrndv_ep_of(&fid->fid);

	if (zrndv_domain_check(ep->worker.domain, "reading statistics"))
		return 0;
	zrndv_lock_acquire(&ep->worker.lock);
	count = zrndv_stats_events(&ep->worker.stats, events, count);
	zrndv_lock_release(&ep->worker.lock);
	return count;
}

int zrndv_ep_open_stats(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context)
{
	static struct fi_zrndv_ops_stats stats_ops = { sizeof(stats_ops), stats_paths,
						       stats_events };

	if (!name || strcmp(name, FI_ZRNDV_STATS_OPS))
		return zrndv_refuse(-FI_ENOSYS, "fi_open_ops: an endpoint has no extension \"%s\"",
				    name ? name : "");
	if (flags)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_open_ops: flags %#" PRIx64, flags);
	*ops = &stats_ops;
	return 0;
}
