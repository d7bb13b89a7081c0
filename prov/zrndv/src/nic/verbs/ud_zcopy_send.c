/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sender's side of a get over UD. It exposes buffers under rkeys, which are numbers that are
 * never used twice, and answers each GET_REQUEST by sending the bytes straight from the buffer.
 */
#include <arpa/inet.h>

#include "nic/verbs/ud.h"

int zrndv_ud_mem_reg(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *nic_memh, struct zrndv_rkey *rkey)
{
	struct zrndv_ud_link *link = zrndv_ud_link_of(base);
	struct zrndv_ud *ud = zrndv_ud_of(link);
	int err = zrndv_verbs_mem_reg(&link->base, span, access, false, nic_memh);
	struct zrndv_verbs_memh *memh = nic_memh->handle;

	if (err || !(access & ZRNDV_PEER_GETS))
		return err;
	memh->rkey = ++ud->last_rkey;
	memh->last_send = ud->completed;
	HASH_ADD(hh, ud->exposed, rkey, sizeof(memh->rkey), memh);
	if (!zrndv_hash_added(memh)) {
		zrndv_verbs_mem_dereg(memh, true);
		nic_memh->handle = NULL;
		return -FI_ENOMEM;
	}
	rkey->len = sizeof(memh->rkey);
	memcpy(rkey->bytes, &memh->rkey, rkey->len);
	return 0;
}

void zrndv_ud_mem_dereg(struct zrndv_link *base, struct zrndv_memh *nic_memh)
{
	struct zrndv_ud *ud = zrndv_ud_of(zrndv_ud_link_of(base));
	struct zrndv_verbs_memh *memh = nic_memh->handle;

	if (memh->rkey) {
		HASH_DELETE(hh, ud->exposed, memh);
		/* The device may still be reading the buffer. */
		zrndv_ud_wait_sends(ud, memh->last_send);
	}
	zrndv_verbs_mem_dereg(memh, true);
}

static size_t packets_of(const struct zrndv_ud_get_body *get)
{
	return ((size_t)get->len + get->mtu - 1) / get->mtu;
}

/*
 * Sends the data of a request, for which the send queue has room. False if the request names no
 * bytes that are exposed to this peer, or if a packet would need more SGEs than the device allows.
 */
static bool send_segment(struct zrndv_ud_link *link, const struct zrndv_ud_get_body *get)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);
	struct zrndv_verbs_memh *memh;

	HASH_FIND(hh, ud->exposed, &get->rkey, sizeof(get->rkey), memh);
	if (!memh || memh->link != &link->base || get->offset > memh->span.len ||
	    get->len > memh->span.len - get->offset)
		return false;

	for (size_t number = 0, at = 0; at < get->len; number++, at += get->mtu) {
		size_t wanted = zrndv_min(get->mtu, get->len - at), len = wanted;
		struct ibv_sge sge[ZRNDV_IOV_MAX];
		int count = zrndv_verbs_memh_sges(memh, get->offset + at, &len, sge,
						  zrndv_min(ud->sge_max, ZRNDV_IOV_MAX));
		struct ibv_send_wr *wr;

		if (len < wanted)
			return false;
		wr = zrndv_ud_add_wr(link, (struct zrndv_ud_held){ 0 });
		memcpy(wr->sg_list, sge, count * sizeof(*sge));
		wr->num_sge = count;
		wr->opcode = IBV_WR_SEND_WITH_IMM;
		wr->imm_data = htonl(get->first + number);
		wr->wr.ud.remote_qpn = get->qpn;
		wr->wr.ud.remote_qkey = get->qkey & ZRNDV_UD_QKEY_MASK;
		memh->last_send = ud->queued;
	}
	return true;
}

static void refuse(struct zrndv_ud_link *link, struct zrndv_ud_get_body get)
{
	get.len = 0;
	zrndv_ud_send_control(link, ZRNDV_UD_GET_REPLY, &get, sizeof(get));
}

void zrndv_ud_handle_get_request(struct zrndv_ud_link *link, const struct zrndv_ud_get_body *get)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);
	struct zrndv_ud_queued_get *queued = NULL;

	if (link->queued_gets < ZRNDV_UD_ZCOPY_QPS_MAX && zrndv_ud_mtu_is_valid(link, get->mtu) &&
	    packets_of(get) <= ud->depth)
		queued = zrndv_pool_get(&ud->queued_gets);
	if (!queued) {
		refuse(link, *get);
		return;
	}
	queued->link = link;
	queued->get = *get;
	link->queued_gets++;
	TAILQ_INSERT_TAIL(&ud->get_queue, queued, entry);
}

void zrndv_ud_serve_gets(struct zrndv_ud *ud)
{
	struct zrndv_ud_queued_get *queued;

	ZRNDV_FOREACH_SAFE(queued, &ud->get_queue, entry) {
		struct zrndv_ud_link *link = queued->link;

		if (!link->base.link.err) {
			if (!zrndv_ud_has_room(ud, packets_of(&queued->get)))
				continue;
			if (send_segment(link, &queued->get))
				zrndv_ud_send_control(link, ZRNDV_UD_GET_REPLY, &queued->get,
						      sizeof(queued->get));
			else
				refuse(link, queued->get);
		}
		assert(link->queued_gets);
		link->queued_gets--;
		TAILQ_REMOVE(&ud->get_queue, queued, entry);
		zrndv_pool_put(&ud->queued_gets, &queued->item);
	}
}
