/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker's table of virtual connections, each VC's short cut, and its priority queue. */
#include "core/vc.h"

#include "core/context.h"
#include "core/context_vcs.h"

struct zrndv_vc *zrndv_vc_new(struct zrndv_worker *worker)
{
	struct zrndv_vc *vc = malloc(sizeof(*vc));

	if (!vc)
		return NULL;
	*vc = (struct zrndv_vc){
		.worker = worker, .tx = worker->tx, .rx = worker->rx, .addr = FI_ADDR_NOTAVAIL
	};
	TAILQ_INIT(&vc->unacked);
	TAILQ_INIT(&vc->send_queue);
	STAILQ_INIT(&vc->priority_queue);
	TAILQ_INIT(&vc->transferring);
	TAILQ_INIT(&vc->peer_transfers);
	TAILQ_INIT(&vc->senders);
	TAILQ_INIT(&vc->receivers);
	TAILQ_INIT(&vc->direct.in_flight);
	return vc;
}

static bool grow_table(struct zrndv_worker *worker, size_t count)
{
	struct zrndv_vc **grown = reallocarray(worker->vc, count, sizeof(struct zrndv_vc *));

	if (!grown)
		return false;
	memset(grown + worker->vc_count, 0, (count - worker->vc_count) * sizeof(struct zrndv_vc *));
	worker->vc = grown;
	worker->vc_count = count;
	return true;
}

int zrndv_vc_resolve(struct zrndv_worker *worker, fi_addr_t addr, struct zrndv_vc **vc)
{
	const struct zrndv_name *name;
	struct zrndv_peer *peer;

	*vc = zrndv_vc_known(worker, addr);
	if (*vc)
		return 0;
	if (!worker->av)
		return -FI_ENOTCONN;
	if (zrndv_names_context(worker->av, addr))
		return zrndv_context_vc_make(worker, addr, vc);
	name = zrndv_av_name(worker->av, addr);
	if (!name)
		return -FI_EINVAL;
	if (addr >= worker->vc_count && !grow_table(worker, worker->av->capacity))
		return -FI_ENOMEM;
	peer = zrndv_peer_get(&worker->cm, name);
	if (!peer)
		return -FI_ENOMEM;
	*vc = worker->vc[addr] = zrndv_vc_of(peer);
	(*vc)->addresses++;
	return 0;
}

void zrndv_vc_forget(struct zrndv_worker *worker, fi_addr_t addr)
{
	struct zrndv_vc *vc = zrndv_vc_known(worker, addr);

	assert(zrndv_worker_is_locked(worker));
	zrndv_context_vcs_forget(worker, addr);
	if (!vc)
		return;
	worker->vc[addr] = NULL;
	vc->addresses--;
	zrndv_peer_forget(&vc->peer);
}

/* The program may have inserted another address of the same endpoint. */
static fi_addr_t find_by_alias(struct zrndv_vc *vc)
{
	struct zrndv_worker *worker = vc->worker;
	fi_addr_t addr = FI_ADDR_NOTAVAIL;
	struct zrndv_peer *peer;

	TAILQ_FOREACH(peer, &worker->cm.peers, entry)
		if (peer->canonical == vc->peer.canonical && addr == FI_ADDR_NOTAVAIL)
			addr = zrndv_av_find(worker->av, &peer->named.name);
	return addr;
}

fi_addr_t zrndv_vc_address(struct zrndv_vc *vc)
{
	struct zrndv_worker *worker = vc->worker;
	/* Both terms only grow. The 1 keeps the stamp of a new VC, which is 0, from being valid. */
	uint64_t stamp = zrndv_av_version(worker->av) + worker->alias_changes + 1;

	if (zrndv_likely(vc->addr_stamp == stamp))
		return vc->source;
	vc->addr_stamp = stamp;
	vc->addr = zrndv_av_find(worker->av, &vc->peer.named.name);
	if (vc->addr == FI_ADDR_NOTAVAIL && worker->alias_changes)
		vc->addr = find_by_alias(vc);
	vc->source = zrndv_av_source(worker->av, vc->addr);
	return vc->source;
}

bool zrndv_vc_awaits_rma(const struct zrndv_vc *vc)
{
	return vc->streams.unordered_rma && vc->tx->orders_rma;
}

void zrndv_vc_review_short_cut(struct zrndv_vc *vc)
{
	bool open = vc->peer.tx && !vc->peer.err && TAILQ_EMPTY(&vc->send_queue) &&
		    STAILQ_EMPTY(&vc->priority_queue) && !zrndv_vc_awaits_rma(vc) &&
		    !vc->direct.awaited && !zrndv_cq_is_full(vc->tx->ctx.cq);

	vc->short_cut_limit = open ? vc->credit.send_limit : 0;
}

void zrndv_vc_resume(struct zrndv_vc *vc)
{
	if (TAILQ_EMPTY(&vc->send_queue))
		zrndv_vc_review_short_cut(vc);
	else
		zrndv_vc_schedule(vc);
}

void zrndv_vc_send_priority(struct zrndv_vc *vc, const void *header, size_t header_len,
			    const struct zrndv_span *payload)
{
	static const struct zrndv_span nothing;
	struct zrndv_link *link = vc->peer.tx;
	struct zrndv_priority_frame *frame;

	payload = payload ? payload : &nothing;
	assert(payload->len <= ZRNDV_SHORT_MAX);
	if (vc->peer.err)
		return;
	if (link && STAILQ_EMPTY(&vc->priority_queue) &&
	    zrndv_vc_send_on(vc, link, header, header_len, payload, NULL) >= 0)
		return;
	frame = malloc(sizeof(*frame) + header_len + payload->len);
	if (!frame) {
		zrndv_peer_fail(&vc->peer, -FI_ENOMEM, NULL);
		return;
	}
	frame->header_len = header_len;
	frame->len = payload->len;
	zrndv_span_gather(mempcpy(frame->bytes, header, header_len), *payload);
	STAILQ_INSERT_TAIL(&vc->priority_queue, frame, entry);
	zrndv_vc_review_short_cut(vc);
	zrndv_vc_schedule(vc);
}

static void drop_first_priority(struct zrndv_vc *vc)
{
	struct zrndv_priority_frame *frame = STAILQ_FIRST(&vc->priority_queue);

	STAILQ_REMOVE_HEAD(&vc->priority_queue, entry);
	free(frame);
}

bool zrndv_vc_flush_priority(struct zrndv_vc *vc)
{
	while (!STAILQ_EMPTY(&vc->priority_queue)) {
		struct zrndv_priority_frame *frame = STAILQ_FIRST(&vc->priority_queue);
		struct iovec iov = { frame->bytes + frame->header_len, frame->len };
		struct zrndv_span payload = { &iov, 1, 0, frame->len };

		if (zrndv_vc_send_on(vc, vc->peer.tx, frame->bytes, frame->header_len, &payload,
				     NULL) < 0)
			return false;
		drop_first_priority(vc);
	}
	return true;
}

void zrndv_vc_drop_priority(struct zrndv_vc *vc)
{
	while (!STAILQ_EMPTY(&vc->priority_queue))
		drop_first_priority(vc);
}
