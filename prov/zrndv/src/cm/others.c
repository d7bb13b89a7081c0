/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens the listeners on a worker's other addresses. */
#include "cm/others.h"

#include <limits.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "base/log.h"
#include "cm/inet.h"

/* The port that the kernel chose may be taken on another address. We then ask for another port. */
enum { PORT_TRIES = 16 };

struct others {
	size_t count;
	struct in6_addr ip[ZRNDV_OTHER_ADDRESSES_MAX];
};

static void add(struct others *others, const struct zrndv_name *first, const struct in6_addr *ip)
{
	for (size_t i = 0; i < others->count; i++)
		if (IN6_ARE_ADDR_EQUAL(&others->ip[i], ip))
			return;
	if (others->count < ZRNDV_COUNT(others->ip) && !IN6_ARE_ADDR_EQUAL(&first->ip, ip))
		others->ip[others->count++] = *ip;
}

static struct others others_of(const struct zrndv_cm *cm, const struct zrndv_name *wanted)
{
	struct zrndv_iface_entries entries;
	struct others others = { 0 };

	if (zrndv_ip_is_wildcard(&wanted->ip) || !zrndv_cm_allows_network(cm))
		return others;
	zrndv_iface_entries(cm->env.params->iface, zrndv_name_family(wanted), &entries);
	for (size_t i = 0; i < entries.count; i++)
		if (entries.iface[i].index)
			add(&others, wanted, &entries.iface[i].ip);
	for (size_t i = 1; i < zrndv_name_addresses(wanted); i++) {
		struct zrndv_name other = zrndv_name_at(wanted, i);

		add(&others, wanted, &other.ip);
	}
	return others;
}

static int listen_on(struct zrndv_cm *cm, struct zrndv_watch *listener,
		     const struct zrndv_name *name)
{
	union zrndv_sockaddr addr;
	socklen_t len = zrndv_name_sockaddr(name, &addr);
	int fd = zrndv_socket(addr.any.sa_family), err;

	if (fd < 0)
		return fd;
	listener->fd = fd;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	zrndv_inet_set_class(cm, fd);
	if (bind(fd, &addr.any, len) || listen(fd, INT_MAX))
		err = -errno;
	else
		err = zrndv_watch_set(cm, listener, ZRNDV_ROLE_LISTENER, EPOLLIN);
	if (err)
		zrndv_fd_close(&listener->fd);
	return err;
}

/* Keeps in the worker's name those of the wanted addresses on which it listens. */
static void list_in_name(struct zrndv_cm *cm, const struct zrndv_name *wanted,
			 const struct others *open)
{
	size_t listed = 0;

	memset(cm->name.other, 0, sizeof(cm->name.other));
	for (size_t i = 1; i < zrndv_name_addresses(wanted); i++) {
		struct zrndv_name other = zrndv_name_at(wanted, i);

		for (size_t j = 0; j < open->count; j++)
			if (IN6_ARE_ADDR_EQUAL(&open->ip[j], &other.ip))
				cm->name.other[listed++] = wanted->other[i - 1];
	}
}

/* False if the port is taken on one of them and `may_retry`. */
static bool listen_on_others(struct zrndv_cm *cm, const struct zrndv_name *wanted,
			     const struct others *others, bool may_retry)
{
	char text[ZRNDV_NAME_TEXT_MAX];
	struct others open = { 0 };

	for (size_t i = 0; i < others->count; i++) {
		struct zrndv_name name = zrndv_name_make(&others->ip[i], cm->name.port);
		int err = listen_on(cm, &cm->listener[ZRNDV_LISTEN_OTHER + i], &name);

		if (err == -FI_EADDRINUSE && may_retry)
			return false;
		if (err)
			zrndv_warn("cannot listen on %s too: %s", zrndv_name_text(&name, text),
				   fi_strerror(-err));
		else
			open.ip[open.count++] = name.ip;
	}
	list_in_name(cm, wanted, &open);
	return true;
}

int zrndv_cm_listen_all(struct zrndv_cm *cm, const struct zrndv_name *wanted,
			const struct in6_addr *shown, bool with_token)
{
	struct others others = others_of(cm, wanted);
	int tries = wanted->port ? 1 : PORT_TRIES, err;

	do
		err = zrndv_cm_listen(cm, wanted, shown, with_token);
	while (!err && !listen_on_others(cm, wanted, &others, --tries > 0));
	if (!err)
		zrndv_inet_set_class(cm, cm->listener[ZRNDV_LISTEN_TCP].fd);
	return err;
}
