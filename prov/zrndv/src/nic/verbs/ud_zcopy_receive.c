/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's side of a get over UD. It takes a zero-copy QP from the port's pool, posts one
 * receive for each MTU of the destination buffer, and sends GET_REQUEST. The peer sends the data,
 * and then GET_REPLY. Those two are control messages, which UD resends until they arrive; data
 * packets are not resent.
 *
 * Receives are filled in the order of arrival. A packet that is lost, repeated or overtaken
 * therefore puts all later ones at the wrong offset. The packets' numbers reveal that; the get then
 * fails, and the protocols overwrite the segment by copy. The numbers run on from one segment to
 * the next, so they reveal a late packet of an earlier segment too.
 *
 * A segment that arrives whole has used all its receives, so the QP serves the next one as it is:
 * on an adapter, each ibv_modify_qp would take longer than the segment. After a failure the QP is
 * destroyed, which is the one way to discard receives that every device has.
 *
 * A buffer that the program may be watching (ZRNDV_WATCHED) must never show such misplaced bytes.
 * Its data land in a staging buffer, and are copied out once they are known to be whole.
 */
#include <arpa/inet.h>
#include <sys/mman.h>

#include "base/copy.h"
#include "nic/verbs/ud.h"

/* How long after GET_REPLY we wait for data packets that it may have overtaken. */
#define REORDER_GRACE (10 * ZRNDV_MS)

static void close_staging(struct zrndv_ud_zcopy_qp *zcopy)
{
	struct ibv_mr staging;

	if (!zcopy->staging)
		return;
	staging = *zcopy->staging;
	ibv_dereg_mr(zcopy->staging);
	munmap(staging.addr, staging.length);
	zcopy->staging = NULL;
}

static bool open_staging(struct zrndv_ud *ud, struct zrndv_ud_zcopy_qp *zcopy, size_t len)
{
	void *at;

	if (zcopy->staging && zcopy->staging->length >= len)
		return true;
	close_staging(zcopy);
	at = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (at == MAP_FAILED)
		return false;
	/*
	 * Keep the pages out of a forked child. Before Linux 5.12 a write after fork would give us
	 * a copy, and leave the device with the page that the child keeps.
	 */
	madvise(at, len, MADV_DONTFORK);
	zcopy->staging =
		zrndv_mr_cache_reg_uncached(&ud->port->cache, at, len, IBV_ACCESS_LOCAL_WRITE);
	if (!zcopy->staging) {
		ud->port->event[ZRNDV_VERBS_EV_REG_FAILED]++;
		munmap(at, len);
	}
	return zcopy->staging;
}

void zrndv_ud_free_idle_staging(struct zrndv_ud *ud)
{
	for (struct zrndv_ud_zcopy_qp *zcopy = ud->zcopy; zcopy < ud->zcopy + ud->zcopy_count;
	     zcopy++)
		if (!zcopy->link)
			close_staging(zcopy);
}

static bool is_staged(const struct zrndv_ud_zcopy_qp *zcopy)
{
	return zcopy->dest->access & ZRNDV_WATCHED;
}

/* Nothing more can then land in the buffers that were posted. */
static void destroy_qp(struct zrndv_ud_zcopy_qp *zcopy)
{
	zrndv_verbs_qp_close(&zcopy->qp);
	zrndv_verbs_cq_close(&zcopy->cq);
	zcopy->cq.next = zcopy->cq.count = 0;
}

void zrndv_ud_zcopy_qp_close(struct zrndv_ud_zcopy_qp *zcopy)
{
	destroy_qp(zcopy);
	close_staging(zcopy);
}

static bool open_zcopy_qp(struct zrndv_ud *ud, struct zrndv_ud_zcopy_qp *zcopy)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_UD,
					 .cap = { .max_send_wr = 1,
						  .max_send_sge = 1,
						  .max_recv_wr = ud->segment_packets,
						  .max_recv_sge = ud->sge_max } };

	if (!zrndv_verbs_cq_open(ud->port, &zcopy->cq, ud->segment_packets, false))
		return false;
	attr.send_cq = attr.recv_cq = zcopy->cq.cq;
	zcopy->qp = ibv_create_qp(ud->port->pd, &attr);
	/* It may have the number of a QP that we destroyed, to which a peer is still sending. */
	zcopy->qkey = ++ud->last_zcopy_qkey & ZRNDV_UD_QKEY_MASK;
	if (!zcopy->qp || zrndv_ud_qp_start(ud, zcopy->qp, zcopy->qkey))
		destroy_qp(zcopy);
	return zcopy->qp;
}

static void release_zcopy_qp(struct zrndv_ud_zcopy_qp *zcopy, bool whole)
{
	assert(zcopy->link && zcopy->work->pending && zrndv_ud_of(zcopy->link)->zcopy_busy);
	if (!whole)
		destroy_qp(zcopy);
	zrndv_ud_of(zcopy->link)->zcopy_busy--;
	zcopy->link = NULL;
	zcopy->work->pending = false;
}

void zrndv_ud_abort(struct zrndv_link *base, struct zrndv_nic_work *work)
{
	release_zcopy_qp(work->nic_data, false);
}

/* Every receive begins with the same scratch buffer, for the header that UD puts before a packet.
 */
static int post_receives(struct zrndv_ud *ud, struct zrndv_ud_zcopy_qp *zcopy)
{
	size_t mtu = zcopy->get.mtu;

	for (size_t at = 0; at < zcopy->get.len; at += mtu) {
		struct ibv_sge sge[1 + ZRNDV_IOV_MAX] = { zrndv_verbs_buf_sge(ud->grh,
									      ZRNDV_UD_GRH) };
		struct ibv_recv_wr wr = { .sg_list = sge }, *bad;
		size_t wanted = zrndv_min(mtu, zcopy->get.len - at), len = wanted;

		if (is_staged(zcopy)) {
			sge[1] = (struct ibv_sge){ (uintptr_t)zcopy->staging->addr + at, len,
						   zcopy->staging->lkey };
			wr.num_sge = 2;
		} else {
			wr.num_sge = 1 + zrndv_verbs_memh_sges(zcopy->dest, zcopy->get.offset + at,
							       &len, sge + 1, ud->sge_max - 1);
		}
		/* `len` has been reduced if the packet needs more SGEs than a receive has. */
		if (len < wanted || ibv_post_recv(zcopy->qp, &wr, &bad))
			return -FI_EIO;
	}
	return 0;
}

static int acquire_zcopy_qp(struct zrndv_ud_link *link, struct zrndv_ud_zcopy_qp **taken)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);
	bool has_one = false;

	for (struct zrndv_ud_zcopy_qp *zcopy = ud->zcopy; zcopy < ud->zcopy + ud->zcopy_count;
	     zcopy++) {
		*taken = zcopy;
		if (!zcopy->link && (zcopy->qp || open_zcopy_qp(ud, zcopy)))
			return 0;
		has_one |= zcopy->link == link;
	}
	/*
	 * If this peer holds a QP, wait for it: a copy would have to wait for the same peer. If
	 * only others do, they may not be polling and could hold theirs for long, so fail and let
	 * the transfer go by copy.
	 */
	if (has_one)
		return -FI_EAGAIN;
	ud->port->event[ZRNDV_VERBS_EV_UD_POOL_EMPTY]++;
	return -FI_ENOSPC;
}

int zrndv_ud_get(struct zrndv_link *base, struct zrndv_memh *nic_memh,
		 const struct zrndv_span *span, const struct zrndv_rkey *rkey,
		 struct zrndv_nic_work *work)
{
	struct zrndv_ud_link *link = zrndv_ud_link_of(base);
	struct zrndv_ud *ud = zrndv_ud_of(link);
	struct zrndv_ud_zcopy_qp *zcopy;
	int err;

	if (rkey->len != sizeof(zcopy->get.rkey) || !link->peer_mtu)
		return -FI_EINVAL;
	err = acquire_zcopy_qp(link, &zcopy);
	if (err)
		return err;
	assert(!work->pending && span->len <= base->segment);
	zcopy->dest = nic_memh->handle;
	if (is_staged(zcopy) && !open_staging(ud, zcopy, span->len))
		return -FI_ENOMEM;
	zcopy->get = (struct zrndv_ud_get_body){ .offset = span->offset,
						 .len = span->len,
						 .qpn = zcopy->qp->qp_num,
						 .qkey = zcopy->qkey,
						 .first = ud->next_data_number,
						 .mtu = link->peer_mtu };
	ud->next_data_number += ZRNDV_UD_SEGMENT_PACKETS;
	memcpy(&zcopy->get.rkey, rkey->bytes, rkey->len);
	if (post_receives(ud, zcopy)) {
		destroy_qp(zcopy);
		return -FI_EIO;
	}
	zcopy->link = link;
	zcopy->work = work;
	zcopy->arrived = 0;
	zcopy->deadline = ZRNDV_NEVER;
	ud->zcopy_busy++;
	work->pending = true;
	work->nic_data = zcopy;
	zrndv_ud_send_control(link, ZRNDV_UD_GET_REQUEST, &zcopy->get, sizeof(zcopy->get));
	return 0;
}

/* A reply of length 0 is a refusal: no data will come, so the next poll fails the get. */
void zrndv_ud_handle_get_reply(struct zrndv_ud_link *link, const struct zrndv_ud_get_body *get)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);

	for (struct zrndv_ud_zcopy_qp *zcopy = ud->zcopy; zcopy < ud->zcopy + ud->zcopy_count;
	     zcopy++)
		if (zcopy->link == link && zcopy->get.first == get->first)
			zcopy->deadline = get->len ? zrndv_now() + REORDER_GRACE : 0;
}

/* 0 once the segment is whole, -FI_EAGAIN while it may yet be, and -FI_EIO if it never will. */
static int poll_segment(struct zrndv_ud_zcopy_qp *zcopy)
{
	/* Before the CQ is read, so that a pause of ours cannot fail a segment that came in time.
	 */
	bool late = zcopy->deadline != ZRNDV_NEVER && zrndv_now() >= zcopy->deadline;
	size_t mtu = zcopy->get.mtu;

	while (zrndv_verbs_cq_peek(&zcopy->cq)) {
		const struct ibv_wc *wc = &zcopy->cq.wc[zcopy->cq.next++];
		size_t left = zcopy->get.len - zcopy->arrived * mtu;

		if (wc->status || !(wc->wc_flags & IBV_WC_WITH_IMM) ||
		    ntohl(wc->imm_data) != zcopy->get.first + zcopy->arrived++ ||
		    wc->byte_len != ZRNDV_UD_GRH + zrndv_min(left, mtu))
			return -FI_EIO;
		if (left <= mtu)
			return 0;
	}
	return late ? -FI_EIO : -FI_EAGAIN;
}

/* For a segment that is whole: copies out what landed in a staging buffer or a pack buffer. */
static void copy_out(const struct zrndv_ud_zcopy_qp *zcopy)
{
	struct zrndv_span to = { zcopy->dest->span.iov, zcopy->dest->span.count, zcopy->get.offset,
				 zcopy->get.len };

	if (is_staged(zcopy))
		zrndv_copy_out_once(&to, zcopy->staging->addr);
	else
		zrndv_verbs_memh_unpack(zcopy->dest, to.offset, to.len);
}

bool zrndv_ud_zcopy_poll(struct zrndv_ud *ud)
{
	bool any = false;

	for (struct zrndv_ud_zcopy_qp *zcopy = ud->zcopy; zcopy < ud->zcopy + ud->zcopy_count;
	     zcopy++) {
		int err = zcopy->link ? poll_segment(zcopy) : -FI_EAGAIN;
		struct zrndv_link *base;

		if (err == -FI_EAGAIN)
			continue;
		base = &zcopy->link->base.link;
		if (!err)
			copy_out(zcopy);
		release_zcopy_qp(zcopy, !err);
		ud->port->event[err ? ZRNDV_VERBS_EV_UD_REPAIR : ZRNDV_VERBS_EV_UD_ZCOPY]++;
		base->nic->env->callbacks->done(base, zcopy->work, err);
		any = true;
	}
	return any;
}
