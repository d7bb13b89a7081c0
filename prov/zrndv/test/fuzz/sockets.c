/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls by which the fuzzers stand between two nodes that use real sockets. */
#include "cm/listen.h"
#include "fuzz/fuzz.h"

/* Bits of the setup. A node `PARKS` every connection as soon as it can. */
enum { PARKS = 16, CROSSES = 128 };
#define CROSSING_TIME (300 * ZRNDV_US)

int __real_connect(int sock, const struct sockaddr *addr, socklen_t len);

ssize_t (*sockets_on_write)(int sock, const struct msghdr *msg, int flags);
static struct testbed *confined;

void sockets_confine(struct testbed *testbed)
{
	confined = testbed;
	for (int node = 0; node < 2; node++)
		if (testbed->setup.medium[0] & PARKS << node)
			testbed->node[node]->inner->params.socket_limit = 0;
	/* Two connects by TCP are simultaneous only if neither node is quick to accept. */
	for (int node = 0; node < 2 && testbed->setup.medium[0] & CROSSES; node++) {
		zrndv_listen_pause(&testbed->node[node]->inner->cm, true);
		testbed->node[node]->inner->cm.listen_at = zrndv_now() + CROSSING_TIME;
	}
}

static bool listens_on(const struct node *node, const struct sockaddr *addr, socklen_t len)
{
	union zrndv_sockaddr tcp;
	struct sockaddr_un local;

	if (!node || !node->ep)
		return false;
	if (addr->sa_family == AF_UNIX)
		return len == zrndv_local_sockaddr(&node->inner->cm.name, &local) &&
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

struct zrndv_peer *sockets_peer(struct testbed *testbed, int node)
{
	struct zrndv_named *named = zrndv_directory_find(testbed->node[node]->inner->cm.by_name,
							 &testbed->node[!node]->inner->cm.name);

	return named ? zrndv_container(named, struct zrndv_peer, named) : NULL;
}

int sockets_pick(struct testbed *testbed, int node, bool incoming)
{
	const struct zrndv_peer *peer = sockets_peer(testbed, node);
	const struct zrndv_sock *sock;

	if (!peer || !peer->bootstrap)
		return -1;
	sock = peer->incoming && (incoming || !peer->outgoing) ? peer->incoming : peer->outgoing;
	return sock ? sock->watch.fd : -1;
}

void sockets_cut(struct testbed *testbed, struct command command)
{
	shutdown(sockets_pick(testbed, command.node, command.a % 2), command.b % 3);
	job_trust = zrndv_max(job_trust, TRUST_FAULTY);
}
