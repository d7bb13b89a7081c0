/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Zero copy over UD, at the receiver. Receives fill in the order of arrival, so a packet that
 * is lost, repeated or overtaken puts all later ones in the wrong place. The get then fails,
 * and the copy that follows mends the window. A fresh Q_Key keeps out a past window's packets.
 *
 * A region that the program may be watching must never show such bytes. Its windows therefore
 * land in a staging buffer, and are copied out once they are known to be whole.
 */
#include <arpa/inet.h>
#include <sys/mman.h>

#include "base/copy.h"
#include "nic/verbs/ud.h"

/* How far the packets may be behind the PULLED that was sent after them. */
#define STRAGGLE (10 * ZRNDV_MS)

static void close_stage(struct zrndv_ud_lane *lane)
{
	struct ibv_mr stage;

	if (!lane->stage)
		return;
	stage = *lane->stage;
	ibv_dereg_mr(lane->stage);
	munmap(stage.addr, stage.length);
	lane->stage = NULL;
}

static bool open_stage(struct zrndv_ud *ud, struct zrndv_ud_lane *lane, size_t len)
{
	void *at;

	if (lane->stage && lane->stage->length >= len)
		return true;
	close_stage(lane);
	at = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (at == MAP_FAILED)
		return false;
	/* After a fork, an older kernel would leave the device with the child's pages. */
	madvise(at, len, MADV_DONTFORK);
	lane->stage = zrndv_cache_pin(&ud->port->cache, at, len, IBV_ACCESS_LOCAL_WRITE);
	if (!lane->stage) {
		ud->port->event[ZRNDV_EV_REG_FAILED]++;
		munmap(at, len);
	}
	return lane->stage;
}

void zrndv_ud_close_idle_stages(struct zrndv_ud *ud)
{
	for (struct zrndv_ud_lane *lane = ud->lane; lane < ud->lane + ud->lanes; lane++)
		if (!lane->link)
			close_stage(lane);
}

static bool is_staged(const struct zrndv_ud_lane *lane)
{
	return lane->sink->access & ZRNDV_WATCHED;
}

void zrndv_ud_lane_close(struct zrndv_ud_lane *lane)
{
	zrndv_verbs_qp_close(&lane->qp);
	zrndv_verbs_cq_close(&lane->cq);
	close_stage(lane);
}

static bool open_lane(struct zrndv_ud *ud, struct zrndv_ud_lane *lane)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_UD,
					 .cap = { .max_send_wr = 1,
						  .max_send_sge = 1,
						  .max_recv_wr = ud->lane_packets,
						  .max_recv_sge = ud->sge_max } };

	if (!zrndv_verbs_cq_open(ud->port, &lane->cq, ud->lane_packets, false))
		return false;
	attr.send_cq = attr.recv_cq = lane->cq.cq;
	lane->qp = ibv_create_qp(ud->port->pd, &attr);
	if (!lane->qp)
		zrndv_ud_lane_close(lane);
	return lane->qp;
}

/* Takes back the receives, so that nothing more can land in the buffer. */
static void reset(struct zrndv_ud_lane *lane)
{
	int err = zrndv_verbs_qp_enter(lane->qp, IBV_QPS_RESET);

	zrndv_verbs_cq_clear(&lane->cq);
	if (err)
		zrndv_ud_lane_close(lane);
}

static void free_lane(struct zrndv_ud_lane *lane)
{
	reset(lane);
	zrndv_ud_of(lane->link)->busy_lanes--;
	lane->link = NULL;
	lane->work->pending = false;
}

void zrndv_ud_abort(struct zrndv_link *base, struct zrndv_nic_work *work)
{
	free_lane(work->nic_data);
}

static int post_window(struct zrndv_ud *ud, struct zrndv_ud_lane *lane, size_t mtu)
{
	for (size_t at = 0; at < lane->pull.len; at += mtu) {
		struct ibv_sge sge[1 + ZRNDV_IOV_MAX] = { zrndv_slot_sge(ud->grh, ZRNDV_UD_GRH) };
		struct ibv_recv_wr wr = { .sg_list = sge }, *bad;
		size_t wanted = zrndv_min(mtu, lane->pull.len - at), len = wanted;

		if (is_staged(lane)) {
			sge[1] = (struct ibv_sge){ (uintptr_t)lane->stage->addr + at, len,
						   lane->stage->lkey };
			wr.num_sge = 2;
		} else {
			wr.num_sge = 1 + zrndv_verbs_buffer_sges(lane->sink, lane->pull.offset + at,
								 &len, sge + 1, ud->sge_max - 1);
		}
		if (len < wanted || ibv_post_recv(lane->qp, &wr, &bad))
			return -FI_EIO;
	}
	return 0;
}

static int take_lane(struct zrndv_ud_link *link, struct zrndv_ud_lane **taken)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);
	bool has_one = false;

	for (struct zrndv_ud_lane *lane = ud->lane; lane < ud->lane + ud->lanes; lane++) {
		*taken = lane;
		if (!lane->link && (lane->qp || open_lane(ud, lane)))
			return 0;
		has_one |= lane->link == link;
	}
	/* A copy would have to wait for this same peer. */
	if (has_one)
		return -FI_EAGAIN;
	ud->port->event[ZRNDV_EV_UD_POOL_EMPTY]++;
	return -FI_ENOSPC;
}

int zrndv_ud_get(struct zrndv_link *base, struct zrndv_memh *buffer, const struct zrndv_span *span,
		 const struct zrndv_rkey *remote, struct zrndv_nic_work *work)
{
	struct zrndv_ud_link *link = zrndv_ud_link_of(base);
	struct zrndv_ud *ud = zrndv_ud_of(link);
	struct zrndv_ud_lane *lane;
	int err = remote->len == sizeof(lane->pull.ticket) ? take_lane(link, &lane) : -FI_EINVAL;

	if (err)
		return err;
	lane->sink = buffer->handle;
	if (is_staged(lane) && !open_stage(ud, lane, span->len))
		return -FI_ENOMEM;
	lane->pull = (struct zrndv_ud_pull){ .offset = span->offset,
					     .len = span->len,
					     .qpn = lane->qp->qp_num,
					     .qkey = ++ud->lane_qkey & ZRNDV_UD_QKEY_MASK };
	memcpy(&lane->pull.ticket, remote->bytes, remote->len);
	if (zrndv_ud_listen(ud, lane->qp, lane->pull.qkey) || post_window(ud, lane, link->mtu)) {
		reset(lane);
		return -FI_EIO;
	}
	lane->link = link;
	lane->work = work;
	lane->arrived = 0;
	lane->give_up_at = ZRNDV_NEVER;
	ud->busy_lanes++;
	work->pending = true;
	work->nic_data = lane;
	zrndv_ud_tell(link, ZRNDV_UD_PULL, &lane->pull);
	return 0;
}

void zrndv_ud_pulled(struct zrndv_ud_link *link, const struct zrndv_ud_pull *pull)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);

	for (struct zrndv_ud_lane *lane = ud->lane; lane < ud->lane + ud->lanes; lane++)
		if (lane->link == link && lane->pull.qkey == pull->qkey)
			lane->give_up_at = pull->len ? zrndv_now() + STRAGGLE : 0;
}

/* 0 once the window is whole, -FI_EAGAIN while it may yet be. */
static int check(struct zrndv_ud_lane *lane)
{
	bool late = lane->give_up_at != ZRNDV_NEVER && zrndv_now() >= lane->give_up_at;
	size_t mtu = lane->link->mtu;

	while (zrndv_verbs_cq_peek(&lane->cq)) {
		const struct ibv_wc *wc = &lane->cq.wc[lane->cq.next++];
		size_t left = lane->pull.len - lane->arrived * mtu;

		if (wc->status || !(wc->wc_flags & IBV_WC_WITH_IMM) ||
		    ntohl(wc->imm_data) != lane->arrived++ ||
		    wc->byte_len != ZRNDV_UD_GRH + zrndv_min(left, mtu))
			return -FI_EIO;
		if (left <= mtu)
			return 0;
	}
	return late ? -FI_EIO : -FI_EAGAIN;
}

/* The window is whole: moves whatever did not arrive in the user's buffer itself. */
static void copy_out(const struct zrndv_ud_lane *lane)
{
	struct zrndv_span to = { lane->sink->span.iov, lane->sink->span.count, lane->pull.offset,
				 lane->pull.len };

	if (is_staged(lane))
		zrndv_copy_out_once(&to, lane->stage->addr);
	else
		zrndv_verbs_buffer_unpack(lane->sink, to.offset, to.len);
}

bool zrndv_ud_poll_lanes(struct zrndv_ud *ud)
{
	bool any = false;

	for (struct zrndv_ud_lane *lane = ud->lane; lane < ud->lane + ud->lanes; lane++) {
		int err = lane->link ? check(lane) : -FI_EAGAIN;
		struct zrndv_link *base;

		if (err == -FI_EAGAIN)
			continue;
		base = &lane->link->base.link;
		if (!err)
			copy_out(lane);
		free_lane(lane);
		ud->port->event[err ? ZRNDV_EV_UD_REPAIR : ZRNDV_EV_UD_ZCOPY]++;
		base->nic->env->callbacks->done(base, lane->work, err);
		any = true;
	}
	return any;
}
