/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding every receive that a lost connection might have served. */
#include "proto/lost_source.h"

#include "proto/shared_rx.h"

/* Whether it is yet to be disconnected, and so may still deliver messages that it has left. */
static bool fails_later(const struct zrndv_peer *peer, const struct zrndv_peer *lost)
{
	return peer != lost && peer->err && peer->state == ZRNDV_PEER_CONNECTED;
}

static void fail_from(struct zrndv_peer *peer, int err)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);

	/* So that a later receive tries to connect, and fails if the endpoint is still gone. */
	if (peer->state == ZRNDV_PEER_IDLE && !peer->lost)
		peer->lost = -FI_ECONNRESET;
	zrndv_receives_fail_from(vc->rx, vc, err);
}

/*
 * A peer that has only sent to us has no reference from the AV, even if its address is there. It
 * gets one, so that it stays to tell later operations of the loss. See also cm/departed.h.
 */
static void keep_if_in_av(struct zrndv_vc *vc)
{
	struct zrndv_worker *worker = vc->worker;
	fi_addr_t addr;

	if (vc->addresses || !worker->av || worker->closing)
		return;
	addr = zrndv_av_find(worker->av, &vc->peer.named.name);
	if (addr != FI_ADDR_NOTAVAIL)
		zrndv_vc_resolve(worker, addr, &vc);
}

void zrndv_lost_source_fail(struct zrndv_vc *vc, int err)
{
	struct zrndv_peer *lost = &vc->peer, *context, *next;
	struct zrndv_peer *endpoint = lost->endpoint ? lost->endpoint : lost;
	bool later = fails_later(endpoint, lost);

	/* An address that names a context which was never there says nothing of the others. */
	if (lost->endpoint && !lost->lost) {
		zrndv_receives_fail_from(vc->rx, vc, err);
		return;
	}
	LIST_FOREACH(context, &endpoint->contexts, context_entry)
		later |= fails_later(context, lost);
	if (later)
		return;
	keep_if_in_av(zrndv_vc_of(endpoint));
	fail_from(endpoint, err);
	for (context = LIST_FIRST(&endpoint->contexts); context; context = next) {
		zrndv_peer_hold(context);
		fail_from(context, err);
		next = LIST_NEXT(context, context_entry);
		zrndv_peer_put(context);
	}
	if (vc->rx->shared)
		zrndv_shared_rx_fail_from(vc, err);
}
