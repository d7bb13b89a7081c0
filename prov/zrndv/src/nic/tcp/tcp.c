/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The TCP transport's descriptor, the opening and closing of its NIC and links, and its progress:
 * which sockets a poll reads, and when the frames that were allowed to wait are written.
 */
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "nic/tcp/resume.h"

/* After this long without traffic the NIC ceases to be busy, and is only glanced at. */
#define IDLE_AFTER (2 * ZRNDV_MS)
/*
 * The time between glances. One takes about 0.2 us, which is 5% of a wait for another NIC's frame,
 * and 1% of the time in which such frames keep coming.
 */
#define GLANCE_GAP_WAITING (4 * ZRNDV_US)
#define GLANCE_GAP (20 * ZRNDV_US)
/* With several links, one poll in EPOLL_EVERY asks epoll, for up to EVENTS sockets. */
enum { EPOLL_EVERY = 4, EVENTS = 32 };

static bool read_link(struct zrndv_tcp *tcp, struct zrndv_tcp_link *link)
{
	if (!zrndv_tcp_receive(link))
		return false;
	tcp->last_rx = link;
	return true;
}

static bool poll_sockets(struct zrndv_tcp *tcp)
{
	struct epoll_event events[EVENTS];
	int count = epoll_wait(tcp->nic.fd, events, EVENTS, 0);

	for (int i = 0; i < count; i++) {
		struct zrndv_tcp_link *link = events[i].data.ptr;

		if (link->tx_blocked && events[i].events & ~(uint32_t)EPOLLIN) {
			zrndv_tcp_set_blocked(link, false);
			zrndv_tcp_flush_link(link, true);
		}
		if (events[i].events & ~(uint32_t)EPOLLOUT)
			read_link(tcp, link);
	}
	return count > 0;
}

static bool tcp_poll(struct zrndv_nic *nic)
{
	struct zrndv_tcp *tcp = zrndv_tcp_of(nic);
	struct zrndv_tcp_link *link;
	bool any = false;

	/* The program is polling, so it may be waiting for an answer to what we have held back. */
	TAILQ_FOREACH(link, &tcp->active_links, entry) {
		zrndv_tcp_flush_link(link, true);
		zrndv_tcp_end_burst(link);
		if (link->rx_stalled)
			any |= read_link(tcp, link);
	}
	/* Asking epoll first would add a system call to the latency of the busiest link. */
	if (!any && tcp->last_rx)
		any = read_link(tcp, tcp->last_rx);
	if (!tcp->last_rx || tcp->blocked_links ||
	    (tcp->links > 1 && !(++tcp->polls % EPOLL_EVERY)))
		any |= poll_sockets(tcp);
	tcp->used |= any;
	return any;
}

static void tcp_flush(struct zrndv_nic *nic)
{
	struct zrndv_tcp_link *link;

	ZRNDV_FOREACH_SAFE(link, &zrndv_tcp_of(nic)->active_links, entry) {
		if (link->urgent_pending)
			zrndv_tcp_flush_urgent(link);
		if (link->switch_pending && zrndv_tcp_send_marker(link, ZRNDV_TCP_SWITCH)) {
			link->switch_pending = false;
			link->switching = true;
		}
		/* These frames lack ZRNDV_TCP_ACK_SOON, so Nagle's algorithm must not hold them. */
		if (link->out) {
			zrndv_tcp_flush_link(link, false);
			zrndv_tcp_end_burst(link);
		}
		if (!link->rx_stalled && !link->switch_pending && !link->ack_pending &&
		    !link->burst && !link->urgent_pending)
			zrndv_tcp_deactivate(link);
	}
}

static void send_acks(struct zrndv_tcp *tcp)
{
	struct zrndv_tcp_link *link;

	TAILQ_FOREACH(link, &tcp->active_links, entry)
		zrndv_tcp_send_ack(link);
}

static bool has_events(const struct zrndv_nic *nic)
{
	return epoll_wait(nic->fd, &(struct epoll_event){ 0 }, 1, 0) != 0;
}

static void tcp_glance(struct zrndv_nic *nic, uint64_t now, bool waiting)
{
	struct zrndv_tcp *tcp = zrndv_tcp_of(nic);

	if (!tcp->links_with_frames ||
	    now - tcp->glanced_at < (waiting ? GLANCE_GAP_WAITING : GLANCE_GAP))
		return;
	tcp->glanced_at = now;
	nic->busy = has_events(nic);
}

static void tcp_tick(struct zrndv_nic *nic, uint64_t now)
{
	struct zrndv_tcp *tcp = zrndv_tcp_of(nic);

	send_acks(tcp);
	/* Check the fd before going idle: there may be input that no poll has looked at yet. */
	if (tcp->used)
		tcp->used_at = now;
	else if (nic->busy && now - tcp->used_at > IDLE_AFTER && TAILQ_EMPTY(&tcp->active_links))
		nic->busy = has_events(nic);
	tcp->used = false;
}

static bool tcp_arm(struct zrndv_nic *nic, uint64_t *wake_at)
{
	struct zrndv_tcp_link *link;

	send_acks(zrndv_tcp_of(nic));
	TAILQ_FOREACH(link, &zrndv_tcp_of(nic)->active_links, entry)
		zrndv_tcp_end_burst(link);
	tcp_flush(nic);
	if (zrndv_tcp_of(nic)->out_of_memory) {
		zrndv_tcp_of(nic)->out_of_memory = false;
		return false;
	}
	TAILQ_FOREACH(link, &zrndv_tcp_of(nic)->active_links, entry)
		if (link->rx_stalled)
			return false;
	return true;
}

static void tcp_close(struct zrndv_link *base)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);
	struct zrndv_tcp *tcp = zrndv_tcp_of(base->nic);

	assert(!link->tx_work);
	base->err = -FI_ESHUTDOWN; /* so that nothing below calls the failed callback */
	zrndv_tcp_set_blocked(link, false);
	zrndv_tcp_set_rx_sock(link, -1);
	zrndv_tcp_set_carries_frames(link, false);
	zrndv_tcp_deactivate(link);
	if (tcp->last_rx == link)
		tcp->last_rx = NULL;
	tcp->links--;
	zrndv_tcp_resume_free(link);
	free(link->tx_rest_copy.iov_base);
	free(link->in);
	free(link->out);
	free(link);
}

static void tcp_destroy(struct zrndv_nic *nic)
{
	struct zrndv_tcp *tcp = zrndv_tcp_of(nic);

	assert(!tcp->links && !tcp->blocked_links && TAILQ_EMPTY(&tcp->active_links));
	zrndv_fd_close(&nic->fd);
	free(tcp->spare[0]);
	free(tcp->spare[1]);
	free(tcp);
}

static const struct zrndv_nic_ops tcp_ops = {
	.poll = tcp_poll,
	.flush = tcp_flush,
	.tick = tcp_tick,
	.glance = tcp_glance,
	.arm = tcp_arm,
	.destroy = tcp_destroy,
	.send = zrndv_tcp_send,
	.drain = zrndv_tcp_drain,
	.finish = zrndv_tcp_finish,
	.close = tcp_close,
	.abort = zrndv_tcp_abort,
};

static struct zrndv_nic *tcp_open(const struct zrndv_nic_env *env, zrndv_control_fn *control)
{
	struct zrndv_tcp *tcp = calloc(1, sizeof(*tcp));

	if (!tcp)
		return NULL;
	tcp->nic = (struct zrndv_nic){ .ops = &tcp_ops,
				       .env = env,
				       .fd = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC)) };
	if (tcp->nic.fd < 0) {
		free(tcp);
		return NULL;
	}
	tcp->control = control;
	TAILQ_INIT(&tcp->active_links);
	return &tcp->nic;
}

static struct zrndv_link *tcp_create_link(struct zrndv_nic *nic, int sock)
{
	struct zrndv_tcp_link *link = calloc(1, sizeof(*link));

	if (!link)
		return NULL;
	link->link = (struct zrndv_link){
		.ops = &tcp_ops,
		.nic = nic,
		.transport = ZRNDV_TCP,
		/*
		 * These are large because a sender that pauses for a CTS loses its sending rate,
		 * above all under BBR congestion control.
		 */
		.threshold = ZRNDV_TCP_FRAME_MAX,
		.rts_eager_len = ZRNDV_TCP_FRAME_MAX,
		.segment = ZRNDV_TCP_FRAME_MIN,
		.mover = ZRNDV_MOVER_COPY,
	};
	link->tx_sock = sock;
	link->old_tx_sock = link->rx_sock = -1;
	zrndv_tcp_of(nic)->links++;
	return &link->link;
}

static int tcp_accept(struct zrndv_link *base, int sock, size_t frame_max)
{
	if (frame_max < ZRNDV_TCP_FRAME_MIN)
		return -EPROTO;
	base->segment = zrndv_min(frame_max, ZRNDV_TCP_FRAME_MAX);
	base->nic->busy = true;
	zrndv_tcp_set_carries_frames(zrndv_tcp_link_of(base), true);
	zrndv_tcp_set_rx_sock(zrndv_tcp_link_of(base), sock);
	return 0;
}

static void tcp_merge_sockets(struct zrndv_link *base, bool yields)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);

	/* The peer's ZRNDV_TCP_SWITCH may have come before our own handshakes were over. */
	if (link->peer_switched)
		zrndv_tcp_set_rx_sock(link, link->tx_sock);
	else
		link->switch_pending = yields;
	link->peer_may_switch = !yields;
	zrndv_tcp_activate(link);
}

const struct zrndv_transport_desc zrndv_tcp_transport = {
	.open = tcp_open,
	.reach = ZRNDV_REACH_TCP,
	.tcp = {
		.frame_max = ZRNDV_TCP_FRAME_MAX,
		.create_link = tcp_create_link,
		.accept = tcp_accept,
		.merge_sockets = tcp_merge_sockets,
		.send_control = zrndv_tcp_send_control,
		.send_urgent_control = zrndv_tcp_send_urgent_control,
		.queue_frame = zrndv_tcp_queue_frame,
		.resume = &zrndv_tcp_resume_ops,
	},
};
