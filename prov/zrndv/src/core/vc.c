/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/vc.h"

#include "core/ep.h"

struct zrndv_vc *zrndv_vc_new(struct zrndv_ep *ep)
{
	struct zrndv_vc *vc = malloc(sizeof(*vc));

	if (!vc)
		return NULL;
	*vc = (struct zrndv_vc){ .ep = ep, .addr = FI_ADDR_NOTAVAIL };
	TAILQ_INIT(&vc->unacked);
	TAILQ_INIT(&vc->ordered);
	STAILQ_INIT(&vc->replies);
	TAILQ_INIT(&vc->transfers);
	TAILQ_INIT(&vc->sources);
	TAILQ_INIT(&vc->sinks);
	return vc;
}

int zrndv_vc_resolve(struct zrndv_ep *ep, fi_addr_t addr, struct zrndv_vc **vc)
{
	const struct zrndv_name *name;
	struct zrndv_peer *peer;

	*vc = zrndv_vc_known(ep, addr);
	if (*vc)
		return 0;
	name = zrndv_av_name(ep->av, addr);
	if (!name)
		return -FI_EINVAL;
	if (addr >= ep->vc_count) {
		size_t count = ep->av->capacity;
		struct zrndv_vc **grown = reallocarray(ep->vc, count, sizeof(struct zrndv_vc *));

		if (!grown)
			return -FI_ENOMEM;
		memset(grown + ep->vc_count, 0, (count - ep->vc_count) * sizeof(struct zrndv_vc *));
		ep->vc = grown;
		ep->vc_count = count;
	}
	peer = zrndv_peer_get(&ep->cm, name);
	if (!peer)
		return -FI_ENOMEM;
	*vc = ep->vc[addr] = zrndv_vc_of(peer);
	return 0;
}

void zrndv_vc_forget(struct zrndv_ep *ep, fi_addr_t addr)
{
	struct zrndv_vc *vc = zrndv_vc_known(ep, addr);

	if (!vc)
		return;
	ep->vc[addr] = NULL;
	zrndv_peer_forget(&vc->peer);
}

static fi_addr_t find_by_alias(struct zrndv_vc *vc)
{
	struct zrndv_ep *ep = vc->ep;
	fi_addr_t addr = FI_ADDR_NOTAVAIL;
	struct zrndv_peer *peer;

	TAILQ_FOREACH(peer, &ep->cm.peers, entry)
		if (peer->source == vc->peer.source && addr == FI_ADDR_NOTAVAIL)
			addr = zrndv_av_find(ep->av, &peer->named.name);
	return addr;
}

fi_addr_t zrndv_vc_address(struct zrndv_vc *vc)
{
	struct zrndv_ep *ep = vc->ep;

	if (zrndv_likely(vc->av_version == ep->av->version + ep->renames + 1))
		return vc->addr;
	vc->av_version = ep->av->version + ep->renames + 1;
	vc->addr = zrndv_av_find(ep->av, &vc->peer.named.name);
	if (vc->addr == FI_ADDR_NOTAVAIL && ep->renames)
		vc->addr = find_by_alias(vc);
	return vc->addr;
}

bool zrndv_vc_keeps_order(const struct zrndv_vc *vc)
{
	return vc->flow.long_rma && vc->ep->orders_rma;
}

void zrndv_vc_gate(struct zrndv_vc *vc)
{
	bool open = vc->peer.tx && TAILQ_EMPTY(&vc->ordered) && STAILQ_EMPTY(&vc->replies) &&
		    !zrndv_vc_keeps_order(vc) && !zrndv_cq_is_full(vc->ep->tx_cq);

	vc->short_limit = open ? vc->credit.send_limit : 0;
}

void zrndv_vc_reply(struct zrndv_vc *vc, const void *header, size_t header_len,
		    const struct zrndv_span *payload)
{
	static const struct zrndv_span nothing;
	struct zrndv_link *link = vc->peer.tx;
	struct zrndv_reply *reply;

	payload = payload ? payload : &nothing;
	if (vc->peer.err ||
	    (link && STAILQ_EMPTY(&vc->replies) &&
	     link->ops->send(link, header, header_len, payload, vc->ep->send_flags, NULL) >= 0))
		return;
	reply = malloc(sizeof(*reply) + header_len + payload->len);
	if (!reply) {
		zrndv_peer_fail(&vc->peer, -FI_ENOMEM, NULL);
		return;
	}
	reply->header_len = header_len;
	reply->len = payload->len;
	zrndv_span_gather(mempcpy(reply->bytes, header, header_len), *payload);
	STAILQ_INSERT_TAIL(&vc->replies, reply, entry);
	vc->short_limit = 0;
	zrndv_arbiter_add(&vc->ep->arbiter, vc);
}

static void drop_first_reply(struct zrndv_vc *vc)
{
	struct zrndv_reply *reply = STAILQ_FIRST(&vc->replies);

	STAILQ_REMOVE_HEAD(&vc->replies, entry);
	free(reply);
}

bool zrndv_vc_send_replies(struct zrndv_vc *vc)
{
	struct zrndv_link *link = vc->peer.tx;

	while (!STAILQ_EMPTY(&vc->replies)) {
		struct zrndv_reply *reply = STAILQ_FIRST(&vc->replies);
		struct iovec iov = { reply->bytes + reply->header_len, reply->len };
		struct zrndv_span payload = { &iov, 1, 0, reply->len };

		if (link->ops->send(link, reply->bytes, reply->header_len, &payload,
				    vc->ep->send_flags, NULL) < 0)
			return false;
		drop_first_reply(vc);
	}
	return true;
}

void zrndv_vc_drop_replies(struct zrndv_vc *vc)
{
	while (!STAILQ_EMPTY(&vc->replies))
		drop_first_reply(vc);
}
