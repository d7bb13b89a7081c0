/* SPDX-License-Identifier: BSD-2-Clause */
/* The inboxes by which a scalable endpoint's workers pass accepted sockets to each other. */
#include "cm/siblings.h"

#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "cm/listen.h"
#include "cm/pending.h"

/*
 * The kernel keeps a TCP socket from accept until its message has come, for up to so long. Without
 * that, a worker could take a sibling's socket, find it empty, and never be polled again.
 */
enum { DEFER_ACCEPT_SECONDS = 120 };

struct passed {
	STAILQ_ENTRY(passed) entry;
	int fd;
	bool local;
	struct zrndv_handshake msg;
	int fds[ZRNDV_LOCAL_FDS];
};

struct inbox {
	STAILQ_HEAD(, passed) sockets;
	int event; /* an eventfd in its worker's epoll set */
};

struct zrndv_siblings {
	pthread_mutex_t mutex; /* guards the lists */
	unsigned int count;
	unsigned int receivers; /* the first so many workers have a receive context */
	struct inbox inbox[];
};

struct zrndv_siblings *zrndv_siblings_new(unsigned int count, unsigned int receivers)
{
	struct zrndv_siblings *siblings = malloc(sizeof(*siblings) + count * sizeof(struct inbox));

	if (!siblings)
		return NULL;
	*siblings = (struct zrndv_siblings){ PTHREAD_MUTEX_INITIALIZER, count, receivers };
	for (unsigned int i = 0; i < count; i++) {
		STAILQ_INIT(&siblings->inbox[i].sockets);
		siblings->inbox[i].event = -1;
	}
	return siblings;
}

/* NULL if the inbox is empty. */
static struct passed *take_first(struct zrndv_siblings *siblings, struct inbox *inbox)
{
	struct passed *passed;

	pthread_mutex_lock(&siblings->mutex);
	passed = STAILQ_FIRST(&inbox->sockets);
	if (passed)
		STAILQ_REMOVE_HEAD(&inbox->sockets, entry);
	pthread_mutex_unlock(&siblings->mutex);
	return passed;
}

static void discard(struct passed *passed)
{
	zrndv_fd_close(&passed->fd);
	for (size_t i = 0; i < ZRNDV_LOCAL_FDS; i++)
		zrndv_fd_close(&passed->fds[i]);
	free(passed);
}

void zrndv_siblings_free(struct zrndv_siblings *siblings)
{
	struct passed *passed;

	for (unsigned int i = 0; i < siblings->count; i++) {
		while ((passed = take_first(siblings, &siblings->inbox[i])))
			discard(passed);
		zrndv_fd_close(&siblings->inbox[i].event);
	}
	free(siblings);
}

static void defer_accepts(const struct zrndv_cm *cm)
{
	for (size_t i = ZRNDV_LISTEN_TCP; i < ZRNDV_COUNT(cm->listener); i++)
		if (cm->listener[i].fd >= 0)
			setsockopt(cm->listener[i].fd, IPPROTO_TCP, TCP_DEFER_ACCEPT,
				   &(int){ DEFER_ACCEPT_SECONDS }, sizeof(int));
}

int zrndv_siblings_join(struct zrndv_siblings *siblings, struct zrndv_cm *cm,
			const struct zrndv_cm *first, unsigned int context)
{
	struct inbox *inbox = &siblings->inbox[context];
	int err = 0;

	if (context)
		err = zrndv_listen_as_sibling(cm, first, context);
	else
		defer_accepts(cm);
	if (err || cm->siblings)
		return err;
	inbox->event = cm->inbox.fd = ZRNDV_FD_OPEN(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	if (inbox->event < 0)
		return inbox->event;
	cm->siblings = siblings;
	return zrndv_watch_set(cm, &cm->inbox, ZRNDV_ROLE_INBOX, EPOLLIN);
}

static void pass(struct zrndv_cm *cm, struct zrndv_sock *sock, struct inbox *inbox)
{
	struct passed *passed = malloc(sizeof(*passed));

	if (!passed) {
		zrndv_pending_reject(cm, sock, ZRNDV_REJECT_NO_RESOURCES);
		return;
	}
	*passed = (struct passed){ .fd = sock->watch.fd, .local = sock->local, .msg = sock->msg };
	for (size_t i = 0; i < ZRNDV_LOCAL_FDS; i++) {
		passed->fds[i] = sock->fds[i];
		sock->fds[i] = -1;
	}
	zrndv_watch_remove(cm, &sock->watch);
	sock->watch.fd = -1;
	zrndv_pending_drop(cm, sock);

	pthread_mutex_lock(&cm->siblings->mutex);
	STAILQ_INSERT_TAIL(&inbox->sockets, passed, entry);
	pthread_mutex_unlock(&cm->siblings->mutex);
	eventfd_write(inbox->event, 1);
}

bool zrndv_siblings_divert(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	struct zrndv_siblings *siblings = cm->siblings;
	const struct zrndv_handshake *msg = &sock->msg;
	/* A worker with no receive context is dialled only to keep up a connection that it made. */
	bool is_new = msg->prefix.kind == ZRNDV_CONN_REQ && !msg->continues;
	unsigned int limit = !siblings ? 1 : is_new ? siblings->receivers : siblings->count;

	if (msg->to.context >= limit)
		zrndv_pending_reject(cm, sock, ZRNDV_REJECT_NO_CONTEXT);
	else if (siblings && msg->to.context != cm->name.context)
		pass(cm, sock, &siblings->inbox[msg->to.context]);
	else
		return false;
	return true;
}

void zrndv_siblings_collect(struct zrndv_cm *cm)
{
	struct passed *passed;

	if (!cm->siblings || eventfd_read(cm->inbox.fd, &(eventfd_t){ 0 }))
		return;
	while ((passed = take_first(cm->siblings, &cm->siblings->inbox[cm->name.context]))) {
		struct zrndv_sock *sock = zrndv_sock_open(cm, passed->fd, passed->local);

		passed->fd = -1;
		if (!sock) {
			discard(passed);
			continue;
		}
		sock->msg = passed->msg;
		sock->have = sizeof(sock->msg) + sock->msg.extra_len;
		memcpy(sock->fds, passed->fds, sizeof(sock->fds));
		free(passed);
		zrndv_pending_add(cm, sock);
		zrndv_pending_defer(cm, sock, 0);
	}
}
