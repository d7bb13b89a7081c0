/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of the TCP NIC and its links, and which sockets a poll looks at. */
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "nic/tcp/state.h"

/* After this long without traffic, polls make no system call until the NIC's fd is readable. */
#define IDLE_AFTER (2 * ZRNDV_MS)
enum { EPOLL_EVERY = 4, EVENTS = 32 };

bool zrndv_tcp_buffer_get(struct zrndv_tcp_link *link, struct zrndv_tcp_buffer **buffer)
{
	struct zrndv_tcp_buffer **spare = &zrndv_tcp_of(link->link.nic)->spare[buffer == &link->in];

	if (*buffer)
		return true;
	*buffer = *spare ? *spare : malloc(sizeof(**buffer));
	*spare = NULL;
	if (*buffer)
		(*buffer)->from = (*buffer)->to = 0;
	else
		zrndv_tcp_of(link->link.nic)->starved = true;
	return *buffer;
}

void zrndv_tcp_buffer_put_if_empty(struct zrndv_tcp_link *link, struct zrndv_tcp_buffer **buffer)
{
	struct zrndv_tcp_buffer **spare = &zrndv_tcp_of(link->link.nic)->spare[buffer == &link->in];

	if ((*buffer)->from < (*buffer)->to)
		return;
	if (*spare)
		free(*buffer);
	else
		*spare = *buffer;
	*buffer = NULL;
}

void zrndv_tcp_attend(struct zrndv_tcp_link *link)
{
	struct zrndv_tcp *tcp = zrndv_tcp_of(link->link.nic);

	if (!link->listed)
		TAILQ_INSERT_TAIL(&tcp->attend, link, entry);
	link->listed = tcp->nic.busy = tcp->used = true;
}

static void unlist(struct zrndv_tcp_link *link)
{
	if (link->listed)
		TAILQ_REMOVE(&zrndv_tcp_of(link->link.nic)->attend, link, entry);
	link->listed = false;
}

void zrndv_tcp_broken(struct zrndv_tcp_link *link, int err)
{
	zrndv_link_fail(&link->link, err == -EPIPE ? -FI_ECONNRESET : err, NULL);
}

static uint32_t wanted_events(const struct zrndv_tcp_link *link, int sock)
{
	return (sock == link->rx_sock ? EPOLLIN : 0) |
	       (sock == link->tx_sock && link->full ? EPOLLOUT : 0);
}

/* Brings the epoll set up to date for a socket whose events were `before`. */
static void watch(struct zrndv_tcp_link *link, int sock, uint32_t before)
{
	struct epoll_event event = { wanted_events(link, sock), { .ptr = link } };
	int op = !before ? EPOLL_CTL_ADD : event.events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;

	if (sock >= 0 && event.events != before && epoll_ctl(link->link.nic->fd, op, sock, &event))
		zrndv_link_fail(&link->link, -errno, NULL);
}

void zrndv_tcp_set_full(struct zrndv_tcp_link *link, bool full)
{
	uint32_t before = wanted_events(link, link->tx_sock);

	zrndv_tcp_of(link->link.nic)->full_links += (size_t)full - link->full;
	link->full = full;
	watch(link, link->tx_sock, before);
}

void zrndv_tcp_set_rx(struct zrndv_tcp_link *link, int sock)
{
	int old = link->rx_sock;
	uint32_t old_before = wanted_events(link, old), before = wanted_events(link, sock);

	link->rx_sock = sock;
	watch(link, old, old_before);
	watch(link, sock, before);
}

static bool read_link(struct zrndv_tcp *tcp, struct zrndv_tcp_link *link)
{
	if (!zrndv_tcp_receive(link))
		return false;
	tcp->hot = link;
	return true;
}

static bool poll_sockets(struct zrndv_tcp *tcp)
{
	struct epoll_event events[EVENTS];
	int count = epoll_wait(tcp->nic.fd, events, EVENTS, 0);

	for (int i = 0; i < count; i++) {
		struct zrndv_tcp_link *link = events[i].data.ptr;

		if (link->full && events[i].events & ~(uint32_t)EPOLLIN) {
			zrndv_tcp_set_full(link, false);
			zrndv_tcp_push(link, true);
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

	/* What was allowed to wait has waited long enough. */
	TAILQ_FOREACH(link, &tcp->attend, entry) {
		zrndv_tcp_push(link, true);
		zrndv_tcp_end_burst(link);
		if (link->stalled)
			any |= read_link(tcp, link);
	}
	/* Asking epoll first would add a system call to the latency of the busiest link. */
	if (!any && tcp->hot)
		any = read_link(tcp, tcp->hot);
	if (!tcp->hot || tcp->full_links || (tcp->links > 1 && !(++tcp->polls % EPOLL_EVERY)))
		any |= poll_sockets(tcp);
	tcp->used |= any;
	return any;
}

static void tcp_flush(struct zrndv_nic *nic)
{
	struct zrndv_tcp_link *link;

	ZRNDV_FOREACH_SAFE(link, &zrndv_tcp_of(nic)->attend, entry) {
		if (link->owes_notice)
			zrndv_tcp_send_notice(link);
		if (link->wants_move && zrndv_tcp_send_marker(link, ZRNDV_TCP_MOVE)) {
			link->wants_move = false;
			link->moving = true;
		}
		/* These frames ask for no early acknowledgement, so none may wait for one. */
		if (link->out) {
			zrndv_tcp_push(link, false);
			zrndv_tcp_end_burst(link);
		}
		if (!link->stalled && !link->wants_move && !link->owes_ack && !link->burst &&
		    !link->owes_notice)
			unlist(link);
	}
}

static void pay_acks(struct zrndv_tcp *tcp)
{
	struct zrndv_tcp_link *link;

	TAILQ_FOREACH(link, &tcp->attend, entry)
		zrndv_tcp_pay_ack(link);
}

static void tcp_tick(struct zrndv_nic *nic, uint64_t now)
{
	struct zrndv_tcp *tcp = zrndv_tcp_of(nic);

	pay_acks(tcp);
	/* The NIC may have been made busy just now, for input that no poll has yet looked at. */
	if (tcp->used)
		tcp->used_at = now;
	else if (nic->busy && now - tcp->used_at > IDLE_AFTER && TAILQ_EMPTY(&tcp->attend))
		nic->busy = poll(&(struct pollfd){ nic->fd, POLLIN, 0 }, 1, 0) != 0;
	tcp->used = false;
}

static bool tcp_arm(struct zrndv_nic *nic, uint64_t *wake_at)
{
	struct zrndv_tcp_link *link;

	pay_acks(zrndv_tcp_of(nic));
	TAILQ_FOREACH(link, &zrndv_tcp_of(nic)->attend, entry)
		zrndv_tcp_end_burst(link);
	tcp_flush(nic);
	if (zrndv_tcp_of(nic)->starved) {
		zrndv_tcp_of(nic)->starved = false;
		return false;
	}
	TAILQ_FOREACH(link, &zrndv_tcp_of(nic)->attend, entry)
		if (link->stalled)
			return false;
	return true;
}

static void tcp_close(struct zrndv_link *base)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);
	struct zrndv_tcp *tcp = zrndv_tcp_of(base->nic);

	base->err = -FI_ESHUTDOWN; /* the host wants to hear no more of it */
	zrndv_tcp_set_full(link, false);
	zrndv_tcp_set_rx(link, -1);
	unlist(link);
	if (tcp->hot == link)
		tcp->hot = NULL;
	tcp->links--;
	free(link->lent_copy.iov_base);
	free(link->in);
	free(link->out);
	free(link);
}

static void tcp_destroy(struct zrndv_nic *nic)
{
	struct zrndv_tcp *tcp = zrndv_tcp_of(nic);

	zrndv_fd_close(&nic->fd);
	free(tcp->spare[0]);
	free(tcp->spare[1]);
	free(tcp);
}

static const struct zrndv_nic_ops tcp_ops = {
	.poll = tcp_poll,
	.flush = tcp_flush,
	.tick = tcp_tick,
	.arm = tcp_arm,
	.destroy = tcp_destroy,
	.send = zrndv_tcp_send,
	.drain = zrndv_tcp_drain,
	.finish = zrndv_tcp_finish,
	.close = tcp_close,
	.abort = zrndv_tcp_abort,
};

struct zrndv_nic *zrndv_tcp_open(const struct zrndv_nic_env *env, zrndv_tcp_control_fn *control)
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
	TAILQ_INIT(&tcp->attend);
	return &tcp->nic;
}

struct zrndv_link *zrndv_tcp_link(struct zrndv_nic *nic, int sock)
{
	struct zrndv_tcp_link *link = calloc(1, sizeof(*link));

	if (!link)
		return NULL;
	link->link = (struct zrndv_link){
		.ops = &tcp_ops,
		.nic = nic,
		.transport = ZRNDV_TCP,
		/* A sender that pauses between writes loses its pace, above all under BBR. */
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

int zrndv_tcp_accept(struct zrndv_link *base, int sock, size_t frame_max)
{
	if (frame_max < ZRNDV_TCP_FRAME_MIN)
		return -EPROTO;
	base->segment = zrndv_min(frame_max, ZRNDV_TCP_FRAME_MAX);
	base->nic->busy = true;
	zrndv_tcp_set_rx(zrndv_tcp_link_of(base), sock);
	return 0;
}

void zrndv_tcp_converge(struct zrndv_link *base, bool yields)
{
	struct zrndv_tcp_link *link = zrndv_tcp_link_of(base);

	if (link->peer_moved)
		zrndv_tcp_set_rx(link, link->tx_sock);
	else
		link->wants_move = yields;
	link->may_follow = !yields;
	zrndv_tcp_attend(link);
}
