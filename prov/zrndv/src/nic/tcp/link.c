/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What sending and receiving share on a TCP link: its buffers, its membership of the NIC's list of
 * active links, and its sockets' entries in the NIC's epoll set.
 */
#include <stdlib.h>
#include <sys/epoll.h>

#include "nic/tcp/state.h"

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
		zrndv_tcp_of(link->link.nic)->out_of_memory = true;
	return *buffer;
}

void zrndv_tcp_buffer_put_if_empty(struct zrndv_tcp_link *link, struct zrndv_tcp_buffer **buffer)
{
	struct zrndv_tcp_buffer **spare = &zrndv_tcp_of(link->link.nic)->spare[buffer == &link->in];

	assert(buffer == &link->in || buffer == &link->out);
	assert((*buffer)->from <= (*buffer)->to && (*buffer)->to <= sizeof((*buffer)->bytes));
	if ((*buffer)->from < (*buffer)->to)
		return;
	if (*spare)
		free(*buffer);
	else
		*spare = *buffer;
	*buffer = NULL;
}

void zrndv_tcp_activate(struct zrndv_tcp_link *link)
{
	struct zrndv_tcp *tcp = zrndv_tcp_of(link->link.nic);

	if (!link->active)
		TAILQ_INSERT_TAIL(&tcp->active_links, link, entry);
	link->active = tcp->nic.busy = tcp->used = true;
}

void zrndv_tcp_deactivate(struct zrndv_tcp_link *link)
{
	if (link->active)
		TAILQ_REMOVE(&zrndv_tcp_of(link->link.nic)->active_links, link, entry);
	link->active = false;
}

void zrndv_tcp_fail(struct zrndv_tcp_link *link, int err)
{
	zrndv_link_fail(&link->link, err == -EPIPE ? -FI_ECONNRESET : err, NULL);
}

static uint32_t wanted_events(const struct zrndv_tcp_link *link, int sock)
{
	return (sock == link->rx_sock ? EPOLLIN : 0) |
	       (sock == link->tx_sock && link->tx_blocked ? EPOLLOUT : 0);
}

/* Brings the epoll set up to date for a socket whose events were `before`. */
static void watch(struct zrndv_tcp_link *link, int sock, uint32_t before)
{
	struct epoll_event event = { wanted_events(link, sock), { .ptr = link } };
	int op = !before ? EPOLL_CTL_ADD : event.events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;

	if (sock >= 0 && event.events != before && epoll_ctl(link->link.nic->fd, op, sock, &event))
		zrndv_link_fail(&link->link, -errno, NULL);
}

void zrndv_tcp_set_blocked(struct zrndv_tcp_link *link, bool tx_blocked)
{
	uint32_t before = wanted_events(link, link->tx_sock);

	zrndv_tcp_of(link->link.nic)->blocked_links += (size_t)tx_blocked - link->tx_blocked;
	link->tx_blocked = tx_blocked;
	watch(link, link->tx_sock, before);
}

void zrndv_tcp_set_rx_sock(struct zrndv_tcp_link *link, int sock)
{
	int old = link->rx_sock;
	uint32_t old_before = wanted_events(link, old), before = wanted_events(link, sock);

	link->rx_sock = sock;
	watch(link, old, old_before);
	watch(link, sock, before);
}
