/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls by which the fuzzers stand between two nodes that use real sockets. */
#include "cm/handshake.h"
#include "fuzz/fuzz.h"

enum { CROSSES = 128 };
#define CROSSING_TIME (300 * ZRNDV_US)

int __real_connect(int sock, const struct sockaddr *addr, socklen_t len);

ssize_t (*sockets_on_write)(int sock, const struct msghdr *msg, int flags);
static struct stage *confined;

void sockets_confine(struct stage *stage)
{
	confined = stage;
	/* Two calls by TCP cross only if neither node is quick to accept. */
	for (int node = 0; node < 2 && stage->cast.medium[0] & CROSSES; node++) {
		zrndv_listen_pause(&stage->node[node]->inner->cm, true);
		stage->node[node]->inner->cm.listen_at = zrndv_now() + CROSSING_TIME;
	}
}

static bool listens_on(const struct node *node, const struct sockaddr *addr, socklen_t len)
{
	union zrndv_sockaddr tcp;
	struct sockaddr_un local;

	if (!node || !node->ep)
		return false;
	if (addr->sa_family == AF_UNIX)
		return len == zrndv_local_address(&node->inner->cm.name, &local) &&
		       !memcmp(addr, &local, len);
	return len == zrndv_name_sockaddr(&node->inner->cm.name, &tcp) && !memcmp(addr, &tcp, len);
}

/* No input can name another program's socket, nor reach one that took a closed node's port. */
int __wrap_connect(int sock, const struct sockaddr *addr, socklen_t len)
{
	if (confined &&
	    (listens_on(confined->node[0], addr, len) || listens_on(confined->node[1], addr, len)))
		return __real_connect(sock, addr, len);
	errno = ECONNREFUSED;
	return -1;
}

ssize_t __wrap_sendmsg(int sock, const struct msghdr *msg, int flags)
{
	return (sockets_on_write ? sockets_on_write : __real_sendmsg)(sock, msg, flags);
}

ssize_t __wrap_send(int sock, const void *bytes, size_t len, int flags)
{
	struct iovec iov = { (void *)bytes, len };

	return __wrap_sendmsg(sock, &(struct msghdr){ .msg_iov = &iov, .msg_iovlen = 1 }, flags);
}

struct zrndv_peer *sockets_peer(struct stage *stage, int node)
{
	struct zrndv_named *named = zrndv_directory_find(stage->node[node]->inner->cm.by_name,
							 &stage->node[!node]->inner->cm.name);

	return named ? zrndv_container(named, struct zrndv_peer, named) : NULL;
}

int sockets_pick(struct stage *stage, int node, bool accepted)
{
	const struct zrndv_peer *peer = sockets_peer(stage, node);
	const struct zrndv_channel *channel;

	if (!peer || !peer->bootstrap)
		return -1;
	channel = peer->accepted && (accepted || !peer->dialled) ? peer->accepted : peer->dialled;
	return channel ? channel->watch.fd : -1;
}

void sockets_cut(struct stage *stage, struct command command)
{
	shutdown(sockets_pick(stage, command.node, command.a % 2), command.b % 3);
	job_trust = zrndv_max(job_trust, TRUST_FAULTY);
}
