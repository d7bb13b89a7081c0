/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Gives the worker its name, by opening its TCP listener and the local listener that is named after
 * it.
 */
#include "cm/listen.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"

/* The local name for a port that the kernel chose may be taken. We then ask for another port. */
enum { PORT_TRIES = 16 };

void zrndv_listen_close(struct zrndv_cm *cm)
{
	for (size_t i = 0; i < ZRNDV_COUNT(cm->listener); i++) {
		zrndv_watch_remove(cm, &cm->listener[i]);
		zrndv_fd_close(&cm->listener[i].fd);
	}
}

void zrndv_listen_pause(struct zrndv_cm *cm, bool pause)
{
	for (size_t i = 0; i < ZRNDV_COUNT(cm->listener); i++)
		if (cm->listener[i].added)
			zrndv_watch_set(cm, &cm->listener[i], ZRNDV_ROLE_LISTENER,
					pause ? 0 : EPOLLIN);
}

static int start(struct zrndv_cm *cm, struct zrndv_watch *listener)
{
	/* The kernel cuts the backlog to net.core.somaxconn. SOMAXCONN is 128 in older headers. */
	if (listen(listener->fd, INT_MAX))
		return -errno;
	return zrndv_watch_set(cm, listener, ZRNDV_ROLE_LISTENER, EPOLLIN);
}

static int listen_locally(struct zrndv_cm *cm, struct zrndv_watch *listener,
			  const struct zrndv_name *name)
{
	struct sockaddr_un addr;
	socklen_t len = zrndv_local_sockaddr(name, &addr);

	listener->fd = zrndv_socket(AF_UNIX);
	if (listener->fd < 0)
		return listener->fd;
	return bind(listener->fd, (struct sockaddr *)&addr, len) ? -errno : start(cm, listener);
}

/*
 * If no local link can be made, the absence of a listener sends local peers straight to TCP.
 * But if there is no network either, we listen, since a rejection tells them what is wrong.
 */
static bool wants_local_listener(const struct zrndv_cm *cm)
{
	return zrndv_cm_allows(cm, ZRNDV_REACH_LOCAL) &&
	       (!zrndv_cm_allows_network(cm) || zrndv_ops_for_local()->possible());
}

/* TCP listens last, so that a local peer cannot find it before the local listener exists. */
static int listen_both(struct zrndv_cm *cm, struct zrndv_name *name)
{
	struct zrndv_watch *tcp = &cm->listener[ZRNDV_LISTEN_TCP];
	union zrndv_sockaddr addr;
	socklen_t len = zrndv_name_sockaddr(name, &addr);
	int err = 0;

	tcp->fd = zrndv_socket(addr.any.sa_family);
	if (tcp->fd < 0)
		return tcp->fd;
	setsockopt(tcp->fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	/* The port is part of our name, so local peers need it even while loopback is down. */
	if (zrndv_ip_is_loopback(&name->ip))
		setsockopt(tcp->fd, IPPROTO_IP, IP_FREEBIND, &(int){ 1 }, sizeof(int));
	if (bind(tcp->fd, &addr.any, len) || getsockname(tcp->fd, &addr.any, &len))
		return -errno;
	name->port = addr.in.sin_port;
	if (wants_local_listener(cm))
		err = listen_locally(cm, &cm->listener[ZRNDV_LISTEN_LOCAL], name);
	return err ? err : start(cm, tcp);
}

int zrndv_cm_listen(struct zrndv_cm *cm, const struct zrndv_name *wanted,
		    const struct in6_addr *shown, bool with_token)
{
	char text[ZRNDV_NAME_TEXT_MAX];
	struct zrndv_name name;
	int tries = wanted->port ? 1 : PORT_TRIES;
	int err;

	do {
		zrndv_listen_close(cm);
		name = *wanted;
		err = listen_both(cm, &name);
	} while (err == -FI_EADDRINUSE && --tries);
	if (!err && with_token && !wanted->port &&
	    TEMP_FAILURE_RETRY(getrandom(name.token, sizeof(name.token), 0)) < 0)
		err = -errno;
	if (err) {
		zrndv_warn("cannot listen on %s: %s", zrndv_name_text(wanted, text),
			   fi_strerror(-err));
		zrndv_listen_close(cm);
		return err;
	}
	cm->wildcard = zrndv_ip_is_wildcard(&name.ip);
	cm->name = name;
	cm->name.ip = *shown;
	zrndv_name_set_host(&cm->name);
	return 0;
}

int zrndv_listen_as_sibling(struct zrndv_cm *cm, const struct zrndv_cm *first, unsigned int context)
{
	union zrndv_sockaddr addr;
	socklen_t len = sizeof(addr);
	struct zrndv_name bound;
	int err = 0;

	cm->wildcard = first->wildcard;
	cm->name = first->name;
	cm->name.context = (uint8_t)context;
	for (size_t i = ZRNDV_LISTEN_TCP; !err && i < ZRNDV_COUNT(cm->listener); i++) {
		struct zrndv_watch *listener = &cm->listener[i];

		if (first->listener[i].fd < 0)
			continue;
		listener->fd = ZRNDV_FD_OPEN(fcntl(first->listener[i].fd, F_DUPFD_CLOEXEC, 0));
		err = listener->fd < 0 ? listener->fd : start(cm, listener);
	}
	if (err || first->listener[ZRNDV_LISTEN_LOCAL].fd < 0)
		return err;
	if (getsockname(cm->listener[ZRNDV_LISTEN_TCP].fd, &addr.any, &len))
		return -errno;
	zrndv_name_read(FI_SOCKADDR, &addr, len, &bound);
	bound.context = cm->name.context;
	return listen_locally(cm, &cm->listener[ZRNDV_LISTEN_LOCAL], &bound);
}
