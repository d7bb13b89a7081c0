/* SPDX-License-Identifier: BSD-2-Clause */
/* Counts the system calls that the data path makes, by redirecting the plug-in's calls to libc. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "harness/hook.h"
#include "harness/xfer.h"

static size_t writes, reads, polls;
/* The bytes that a socket took straight from, or put straight into, this transfer's buffer. */
static const struct xfer *watched;
static size_t direct;

static ssize_t tally(const struct msghdr *msg, ssize_t moved)
{
	ssize_t left = moved;

	for (size_t i = 0; watched && i < msg->msg_iovlen && left > 0; i++) {
		const struct iovec *iov = &msg->msg_iov[i];

		if ((uintptr_t)iov->iov_base - (uintptr_t)watched->vec.block <
		    watched->vec.block_len)
			direct += (size_t)left < iov->iov_len ? (size_t)left : iov->iov_len;
		left -= (ssize_t)iov->iov_len;
	}
	return moved;
}

static ssize_t counted_send(int sock, const void *bytes, size_t len, int flags)
{
	writes++;
	return send(sock, bytes, len, flags);
}

static ssize_t counted_sendmsg(int sock, const struct msghdr *msg, int flags)
{
	writes++;
	return tally(msg, sendmsg(sock, msg, flags));
}

static ssize_t counted_recv(int sock, void *bytes, size_t len, int flags)
{
	ssize_t got = recv(sock, bytes, len, flags);

	reads += got > 0;
	polls++;
	return got;
}

static ssize_t counted_recvmsg(int sock, struct msghdr *msg, int flags)
{
	ssize_t got = recvmsg(sock, msg, flags);

	reads += got > 0;
	polls++;
	return tally(msg, got);
}

static int counted_epoll_wait(int epoll, struct epoll_event *events, int count, int timeout)
{
	polls++;
	return epoll_wait(epoll, events, count, timeout);
}

static void start_counting(void)
{
	ft_barrier();
	FT_TRUE(ft_hook("send", counted_send) && ft_hook("sendmsg", counted_sendmsg));
	FT_TRUE(ft_hook("recv", counted_recv) && ft_hook("recvmsg", counted_recvmsg));
	FT_TRUE(ft_hook("epoll_wait", counted_epoll_wait));
	ft_barrier_idle();
}

FT_TEST(calls, a_batch_shares_them, .on = FT_TCP)
{
	enum { COUNT = 20 };
	struct ft_node *node = ft_start(NULL);
	struct xfer *send[COUNT];

	USABLE(node);
	start_counting();
	for (int i = 0; i < COUNT; i++)
		send[i] = SEND(node, .len = SMALL, .flags = i < COUNT - 1 ? FI_MORE : 0);
	FT_EQ(writes, ft_is(0));
	ft_barrier_idle();
	for (int i = 0; i < COUNT; i++)
		DELIVERED(send[i], RECV(node, .len = SMALL));
	FT_TRUE(reads <= 2);
}

/* Only what arrives in one read with a header may be copied again. */
FT_TEST(calls, rendezvous_is_not_staged, .on = FT_TCP)
{
	const size_t len = 16 * FT_MIB;
	struct ft_node *node = ft_start(NULL);
	struct xfer *recv = RECV(node, .len = len, .form = VECTOR, .tagged = true);
	struct xfer *send = XFER(node, XFER_SEND, .len = len, .form = VECTOR, .tagged = true);

	USABLE(node);
	start_counting();
	watched = ft_is(0) ? send : recv;
	xfer_post(send);
	ft_done(ft_is(0) ? &send->op : &recv->op);
	watched = NULL;
	FT_CHECK(direct >= len - len / 50, "only %zu bytes went straight", direct);
	DELIVERED(send, recv);
	ft_expect_rendezvous(node);
}

/* Rank 0 has a peer by shared memory, and one by TCP that has been silent for long. */
static struct ft_node *start_with_an_idle_socket(void)
{
	struct ft_node *node;

	setenv("FI_ZRNDV_TRANSPORTS", ft_is(2) ? "tcp" : "shm,tcp", true);
	node = ft_start(&(struct ft_setup){ .any_path = true });
	for (int to = 1; to <= 2; to++) {
		struct xfer *send = SEND(node, .to = to, .len = SMALL);

		DELIVERED(send, RECV(node, .to = to, .len = SMALL));
	}
	ft_drive_for(0.1);
	return node;
}

FT_TEST(calls, none_for_an_idle_socket, .ranks = 3, .on = FT_SHM)
{
	enum { READS = 100000 };
	struct ft_node *node = start_with_an_idle_socket();

	start_counting();
	if (ft_is(0)) {
		FT_TRUE(ft_path_ops(node, "shm", NULL) && ft_path_ops(node, "tcp", NULL));
		for (int i = 0; i < READS; i++)
			ft_poll(node);
		FT_CHECK(polls && polls < READS / 20, "%zu calls in %d reads", polls, READS);
	}
	ft_barrier_idle();
}

/* The connection manager, whose turns are 100 us apart, is what asks for the most events. */
static int epoll_wait_but_for_the_cm(int epoll, struct epoll_event *events, int count, int timeout)
{
	return count >= 64 ? !++polls : epoll_wait(epoll, events, count, timeout);
}

FT_TEST(calls, an_idle_socket_does_not_wait_for_the_cm, .ranks = 3, .on = FT_SHM)
{
	struct ft_node *node = start_with_an_idle_socket();
	uint64_t before = ft_path_ops(node, "tcp", NULL);
	struct xfer *send;

	FT_TRUE(ft_hook("epoll_wait", epoll_wait_but_for_the_cm));
	FT_UNTIL(polls);
	ft_barrier();
	send = SEND(node, .from = 2, .to = 0, .len = SMALL);
	DELIVERED(send, RECV(node, .from = 2, .to = 0, .len = SMALL));
	ft_hook("epoll_wait", epoll_wait);
	FT_EQ(ft_path_ops(node, "tcp", NULL) - before, !ft_is(1));
}

/* The receiver could sleep, but in the first round it does not. */
FT_TEST(calls, one_wake_up_and_only_for_a_sleeper, .on = FT_SHM)
{
	enum { COUNT = 20 };
	struct ft_node *node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_FD });
	struct xfer *send[COUNT];

	USABLE(node);
	start_counting();
	for (int asleep = 0; asleep < 2; asleep++) {
		while (ft_is(1) && asleep &&
		       fi_trywait(node->fabric, &(struct fid *){ &node->cq->fid }, 1))
			ft_poll(node);
		ft_barrier_idle();
		for (int i = 0; i < COUNT; i++)
			send[i] = SEND(node, .len = SMALL, .form = INJECT);
		FT_EQ(writes, ft_is(0) && asleep);
		ft_barrier_idle();
		for (int i = 0; i < COUNT; i++)
			DELIVERED(send[i], RECV(node, .len = SMALL));
	}
}
