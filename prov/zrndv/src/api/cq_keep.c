/* SPDX-License-Identifier: BSD-2-Clause */
/* Counting a CQ's keepers, and emptying a kept CQ in place of freeing it. */
#include "api/cq_keep.h"

void zrndv_cq_keep(struct zrndv_cq **kept, struct zrndv_cq *cq)
{
	struct zrndv_cq *old = *kept;
	struct zrndv_domain *domain;
	bool frees;

	if (old == cq)
		return;
	domain = (cq ? cq : old)->wait.domain;
	zrndv_domain_lock(domain);
	if (cq)
		cq->keepers++;
	*kept = cq;
	frees = old && !--old->keepers && old->closed;
	zrndv_domain_unlock(domain);
	if (frees)
		fi_close(&old->fid.fid);
}

/* It keeps its lock, since another thread may be reading it even now. */
static void empty(struct zrndv_cq *cq)
{
	struct zrndv_wait *wait = &cq->wait;

	zrndv_cq_clear(cq);
	cq->read = cq->written = 0;
	while (wait->worker_count)
		zrndv_wait_remove(wait, wait->worker[0]);
	/* The program's own epoll set must lose the descriptor, as with any other CQ. */
	zrndv_fd_close(&wait->epoll);
	zrndv_fd_close(&wait->event);
	wait->kind = FI_WAIT_NONE;
	cq->closed = true;
}

bool zrndv_cq_close_if_kept(struct zrndv_cq *cq)
{
	struct zrndv_domain *domain = cq->wait.domain;
	bool kept;

	if (zrndv_domain_is_inherited(domain))
		return false;
	zrndv_domain_lock(domain);
	kept = cq->keepers && !cq->users;
	if (kept)
		empty(cq);
	zrndv_domain_unlock(domain);
	return kept;
}
