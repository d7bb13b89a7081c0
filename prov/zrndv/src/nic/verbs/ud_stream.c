/* SPDX-License-Identifier: BSD-2-Clause */
/* Zero copy over UD, at the sender. The peer names a buffer by a ticket that no other ever gets. */
#include <arpa/inet.h>
#include <stdlib.h>

#include "nic/verbs/ud.h"

struct zrndv_ud_waiting {
	TAILQ_ENTRY(zrndv_ud_waiting) entry;
	struct zrndv_ud_link *link;
	struct zrndv_ud_pull pull;
};

int zrndv_ud_prepare(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *buffer, struct zrndv_rkey *remote)
{
	struct zrndv_ud_link *link = zrndv_ud_link_of(base);
	struct zrndv_ud *ud = zrndv_ud_of(link);
	int err = zrndv_verbs_buffer_open(&link->base, span, access, false, buffer);
	struct zrndv_verbs_buffer *made = buffer->handle;

	if (err || !(access & ZRNDV_PEER_GETS))
		return err;
	made->ticket = ++ud->tickets;
	made->last_send = ud->completed;
	HASH_ADD(hh, ud->exposed, ticket, sizeof(made->ticket), made);
	if (!zrndv_hash_added(made)) {
		zrndv_verbs_buffer_close(made, true);
		buffer->handle = NULL;
		return -FI_ENOMEM;
	}
	remote->len = sizeof(made->ticket);
	memcpy(remote->bytes, &made->ticket, remote->len);
	return 0;
}

void zrndv_ud_release(struct zrndv_link *base, struct zrndv_memh *buffer)
{
	struct zrndv_ud *ud = zrndv_ud_of(zrndv_ud_link_of(base));
	struct zrndv_verbs_buffer *made = buffer->handle;

	if (made->ticket) {
		HASH_DELETE(hh, ud->exposed, made);
		zrndv_ud_await(ud, made->last_send);
	}
	zrndv_verbs_buffer_close(made, true);
}

static size_t packets_of(const struct zrndv_ud_link *link, const struct zrndv_ud_pull *pull)
{
	return ((size_t)pull->len + link->mtu - 1) / link->mtu;
}

/* False if the buffer has been released, or a packet has too many pieces for the device. */
static bool stream(struct zrndv_ud_link *link, const struct zrndv_ud_pull *pull)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);
	struct zrndv_verbs_buffer *source;

	HASH_FIND(hh, ud->exposed, &pull->ticket, sizeof(pull->ticket), source);
	if (!source || source->link != &link->base || pull->offset > source->span.len ||
	    pull->len > source->span.len - pull->offset)
		return false;

	for (size_t number = 0, at = 0; at < pull->len; number++, at += link->mtu) {
		size_t wanted = zrndv_min(link->mtu, pull->len - at), len = wanted;
		struct ibv_sge sge[ZRNDV_IOV_MAX];
		int count = zrndv_verbs_buffer_sges(source, pull->offset + at, &len, sge,
						    zrndv_min(ud->sge_max, ZRNDV_IOV_MAX));
		struct ibv_send_wr *wr;

		if (len < wanted)
			return false;
		wr = zrndv_ud_request(link, NULL);
		memcpy(wr->sg_list, sge, count * sizeof(*sge));
		wr->num_sge = count;
		wr->opcode = IBV_WR_SEND_WITH_IMM;
		wr->imm_data = htonl(number);
		wr->wr.ud.remote_qpn = pull->qpn;
		wr->wr.ud.remote_qkey = pull->qkey & ZRNDV_UD_QKEY_MASK;
		source->last_send = ud->queued;
	}
	return true;
}

static void refuse(struct zrndv_ud_link *link, struct zrndv_ud_pull pull)
{
	pull.len = 0;
	zrndv_ud_tell(link, ZRNDV_UD_PULLED, &pull);
}

void zrndv_ud_pull(struct zrndv_ud_link *link, const struct zrndv_ud_pull *pull)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);
	struct zrndv_ud_waiting *waiting = NULL;

	/* A peer that asks and never acknowledges must not make our queue grow without end. */
	if (link->next_seq - link->acked > 16 * ZRNDV_UD_WINDOW) {
		zrndv_verbs_malformed(&link->base);
		return;
	}
	if (link->pulls < ZRNDV_UD_LANES_MAX && packets_of(link, pull) <= ud->depth)
		waiting = malloc(sizeof(*waiting));
	if (!waiting) {
		refuse(link, *pull);
		return;
	}
	waiting->link = link;
	waiting->pull = *pull;
	link->pulls++;
	TAILQ_INSERT_TAIL(&ud->waiting, waiting, entry);
}

void zrndv_ud_serve_pulls(struct zrndv_ud *ud)
{
	struct zrndv_ud_waiting *waiting;

	ZRNDV_FOREACH_SAFE(waiting, &ud->waiting, entry) {
		struct zrndv_ud_link *link = waiting->link;

		if (!link->base.link.err) {
			if (!zrndv_ud_has_room(ud, packets_of(link, &waiting->pull)))
				continue;
			if (stream(link, &waiting->pull))
				zrndv_ud_tell(link, ZRNDV_UD_PULLED, &waiting->pull);
			else
				refuse(link, waiting->pull);
		}
		link->pulls--;
		TAILQ_REMOVE(&ud->waiting, waiting, entry);
		free(waiting);
	}
}
