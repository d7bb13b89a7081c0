/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Transient failures, which must lose nothing: socket calls that are interrupted or move only part
 * of their bytes, and a period in which malloc fails.
 */
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "fault/traffic.h"
#include "harness/hook.h"

static uint64_t random_state;
static unsigned int interruptions, partial_calls;

/* Interrupts a call, or lets it move only part of a stream's bytes. */
static ssize_t disturb(int sock, struct msghdr *msg, int flags, bool sending)
{
	struct iovec *whole = msg->msg_iov, part = *whole;
	size_t count = msg->msg_iovlen;
	int domain = 0;
	ssize_t done;

	if (!ft_below(&random_state, 4)) {
		interruptions++;
		errno = EINTR;
		return -1;
	}
	getsockopt(sock, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){ sizeof(domain) });
	if (domain != AF_UNIX && part.iov_len && ft_below(&random_state, 2)) {
		size_t most = (size_t)1 << ft_below(&random_state, 16);

		part.iov_len = 1 + ft_below(&random_state, MIN(part.iov_len, most));
		msg->msg_iov = &part;
		msg->msg_iovlen = 1;
		partial_calls += part.iov_len < whole->iov_len;
	}
	done = sending ? sendmsg(sock, msg, flags) : recvmsg(sock, msg, flags);
	msg->msg_iov = whole;
	msg->msg_iovlen = count;
	return done;
}

static ssize_t disturbed_sendmsg(int sock, struct msghdr *msg, int flags)
{
	return disturb(sock, msg, flags, true);
}

static ssize_t disturbed_recvmsg(int sock, struct msghdr *msg, int flags)
{
	return disturb(sock, msg, flags, false);
}

static ssize_t disturbed_send(int sock, void *buf, size_t len, int flags)
{
	struct msghdr msg = { .msg_iov = &(struct iovec){ buf, len }, .msg_iovlen = 1 };

	return disturb(sock, &msg, flags, true);
}

static ssize_t disturbed_recv(int sock, void *buf, size_t len, int flags)
{
	struct msghdr msg = { .msg_iov = &(struct iovec){ buf, len }, .msg_iovlen = 1 };

	return disturb(sock, &msg, flags, false);
}

FT_TEST(inject, interrupted_and_partial_transfers)
{
	random_state = ft_opt.seed + ft_rank;
	ft_hook("sendmsg", disturbed_sendmsg);
	ft_hook("recvmsg", disturbed_recvmsg);
	ft_hook("send", disturbed_send);
	ft_hook("recv", disturbed_recv);
	for (uint64_t number = 0; number < 20; number++) {
		struct ft_node *node = fault_start(NULL);

		fault_exchange(node, node->peer[!ft_rank], number);
		fault_expect_paths(node);
		ft_barrier();
		ft_close(node);
	}
	FT_TRUE(interruptions);
	FT_TRUE(partial_calls || ft_opt.transport == FT_SHM);
}

static unsigned int denials;

/* Large allocations fail for 0.3 s from the first of them. */
static void *failing_malloc(size_t size)
{
	static double memory_returns_at;

	if (size < 32 * FT_KIB || (denials && ft_now() >= memory_returns_at))
		return malloc(size);
	if (!denials++)
		memory_returns_at = ft_now() + 0.3;
	return NULL;
}

/*
 * The first message needs a TCP link's large buffers. No event announces that malloc works again,
 * so a blocked fi_cq_sread must retry by itself.
 */
FT_TEST(inject, no_memory_for_a_while, .on = FT_TCP)
{
	struct ft_node *node;

	setenv("FI_ZRNDV_PEER_TIMEOUT", "30min", true);
	node = fault_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC, .waiting = FT_IN_SREAD });
	if (ft_rank == 0)
		FT_TRUE(ft_hook("malloc", failing_malloc));
	(ft_rank ? fault_receive : fault_send)(node, node->peer[!ft_rank], 8, 1);
	FT_CHECK(denials || ft_rank, "no allocation was denied");
	ft_expect_path(node, "eager");
}
